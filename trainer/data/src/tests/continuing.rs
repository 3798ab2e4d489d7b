//! New training data under an earlier run's schema.

use super::*;
use crate::load_for_continuing;
use oarlock_messages::UsageError;

const FIRST_OPTIONS: &str =
    "--label y --positive a,b --sparse id --dense x --ignore z --scale standard --list-separator |";

fn first_day() -> Schema {
    Sample::new("y,id,x,z\na,1,10,0\nb,2,30,0\nc,2,,0\n").train(FIRST_OPTIONS).unwrap().schema
}

#[test]
fn columns_and_scaling_stay_and_the_weight_does_until_it_is_dropped() {
    let sample = Sample::new("X,extra,w,id,y\n40,p,3,1|2,c\n");
    let expected = row(0.0, &[2.0], &[&[key("id", "1"), key("id", "2")]]);
    let words = format!("{FIRST_OPTIONS} --ignore extra --weight w");
    let second = load_for_continuing(&sample.options(&words), first_day()).unwrap();
    assert_eq!(rows(&second.train, 1), [Row { weight: Some(3.0), ..expected.clone() }]);
    assert!(second.schema.is_consistent());
    let kept = load_for_continuing(&sample.options(""), second.schema.clone()).unwrap();
    assert_eq!(rows(&kept.train, 1), rows(&second.train, 1));
    let unweighted = Sample::new("x,id,y\n40,1|2,c\n");
    assert_says(load_for_continuing(&unweighted.options(""), kept.schema), &["\"w\"", "--no-weight"]);
    let dropped = load_for_continuing(&sample.options("--no-weight --ignore w"), second.schema).unwrap();
    assert_eq!(rows(&dropped.train, 1), [expected]);
}

#[test]
fn options_that_conflict_are_usage_errors() {
    let sample = Sample::new("y,id,x,z\na,1,10,0\n");
    let conflicts = [
        "--label z",
        "--label q",
        "--dense id",
        "--sparse z",
        "--ignore x",
        "--weight x",
        "--scale log",
        "--positive a",
        "--list-separator +",
    ];
    for words in conflicts {
        let error = load_for_continuing(&sample.options(words), first_day()).err().expect(words);
        assert!(error.is::<UsageError>(), "{words}: {error:#}");
    }
}

#[test]
fn slot_data_takes_a_new_weight_slot() {
    let schema = read("click:0 a:0\nclick:1 a:2\n", "--padding-id 0").0;
    let sample = Sample::new("click:1 a:0 a:5 w:0.5\n");
    let data = load_for_continuing(&sample.options("--weight w"), schema.clone()).unwrap();
    assert_eq!(rows(&data.train, 1), [Row { weight: Some(0.5), ..row(1.0, &[], &[&[5]]) }]);
    let kept = load_for_continuing(&sample.options(""), data.schema).unwrap();
    assert_eq!(rows(&kept.train, 1)[0].weight, Some(0.5));
    assert_says(
        load_for_continuing(&Sample::new("click:1 a:5\n").options(""), kept.schema),
        &["--no-weight"],
    );
    assert_says(load_for_continuing(&sample.options("--weight v"), schema.clone()), &["--weight"]);
    assert_says(load_for_continuing(&sample.options("--padding-id 1"), schema), &["--padding-id conflicts"]);
}

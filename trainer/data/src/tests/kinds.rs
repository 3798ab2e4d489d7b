//! Which columns are ids, which are amounts, and which is the label.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

const VALUES: usize = 60;

/// A table whose first column spells a number below [`VALUES`], which gives the label's chance.
fn table(header: &str, spell: impl Fn(usize) -> String, chance: impl Fn(usize) -> f64) -> String {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let line = |_| {
        let value = random.random_range(0..VALUES);
        format!(
            "{},{},{}\n",
            spell(value),
            random.random::<f32>(),
            u8::from(random.random_bool(chance(value)))
        )
    };
    header.to_owned() + &(0..1500).map(line).collect::<String>()
}

fn plain(value: usize) -> String {
    (100 + 3 * value).to_string()
}

fn jagged(value: usize) -> f64 {
    ChaCha8Rng::seed_from_u64(value as u64).random()
}

fn smooth(value: usize) -> f64 {
    value as f64 / VALUES as f64
}

fn is_sparse(text: String) -> bool {
    read(text, "").0.slots() == 1
}

#[test]
fn ids_are_known_by_name_spelling_or_effect() {
    let gappy = |value| if value == 7 { String::new() } else { format!("{}.0", plain(value)) };
    assert!(is_sparse(table("shopId,x,label\n", gappy, |_| 0.5)));
    assert!(is_sparse(table("c,x,label\n", |value| format!("{value:05}"), |_| 0.5)));
    assert!(is_sparse(table("c,x,label\n", |value| format!("77000000000000000{value}"), |_| 0.5)));
    for header in ["c,x,label\n", ""] {
        assert!(is_sparse(table(header, gappy, jagged)));
    }
}

#[test]
fn amounts_stay_amounts() {
    let curves: [fn(usize) -> f64; 4] =
        [smooth, |_| 0.02, |value| f64::from(value == 0), |value| 0.5 + 0.5 * (value as f64 / 3.0).sin()];
    for curve in curves {
        assert!(!is_sparse(table("paid,x,label\n", plain, curve)));
    }
    assert!(!is_sparse(table("c,x,label\n", |value| format!("{value:05}"), smooth)));
    assert!(!is_sparse(table("c,x,label\n", |value| format!("17900000000{value:08}"), smooth)));
    let fee = |value: usize| if value < 40 { "0".into() } else { plain(value) };
    assert!(!is_sparse(table("c,x,label\n", fee, smooth)));
    // Each patient comes many times, with the same traits.
    let visit = |row: usize| {
        format!("{},{}.5,{}.5,{}\n", plain(row % 90), row % 90, row % 45, jagged(row % 90).round())
    };
    assert!(!is_sparse((0..900).map(visit).collect()));
    let digits = read(include_bytes!("../../digits.csv.gz"), "").0;
    assert_eq!((digits.width(), digits.slots()), (64, 0));
}

#[test]
fn a_number_for_each_row_is_left_out() {
    let rows = |prefix: &str| {
        (0..60).map(|row| format!("{prefix}{},{}.5,{}\n", row + 1, row % 7, row / 30)).collect::<String>()
    };
    for (header, prefix) in [("Id,x,label\n", ""), ("id,x,label\n", "u"), ("index,x,label\n", "9"), ("", "")]
    {
        let schema = read(format!("{header}{}", rows(prefix)), "").0;
        assert_eq!((schema.width(), schema.slots()), (1, 0), "{header}");
    }
    assert_eq!(read(format!("t,x,label\n{}", rows("")), "").0.width(), 2);
    assert_eq!(read(format!("id,x,label\n{}", rows("")), "--dense id").0.width(), 2);
}

#[test]
fn a_model_that_is_given_reads_ids_as_numbers_and_an_mlp_refuses_those_that_matter() {
    let load = |chance: fn(usize) -> f64, wanted| {
        let sample = Sample::new(table("shop_id,x,label\n", plain, chance));
        crate::load_for_training(&sample.options(""), None, wanted).map(|data| data.schema.width() == 2)
    };
    assert!(load(jagged, Wanted::Dense).unwrap() && load(smooth, Wanted::Mlp).unwrap());
    assert_says(load(jagged, Wanted::Mlp), &["\"shop_id\"", "--model ctr"]);
}

#[test]
fn a_column_is_judged_by_more_than_its_start() {
    assert!(is_sparse(format!("size,label\n{}{}", "38,0\n".repeat(1500), "XL,1\n".repeat(500))));
}

#[test]
fn a_row_of_sums_is_refused() {
    assert_refused("shop_id,a,label\n7,1,1\n8,2,1\n7,3,0\nTotal,6,2\n", "", &["\"Total\"", "delete it"]);
}

#[test]
fn a_label_in_doubt_must_be_named() {
    assert_refused("click,a,b\n0,1,0\n1,2,1\n", "", &["\"click\"", "--label"]);
    assert_eq!(read("click,a,b\n0,1,0\n1,2,1\n", "--dense click").0.label_name(), Some("b"));
    assert_eq!(read("user:7 item:3 rating:2\nuser:8 item:4 rating:3\n", "").0.label_name(), Some("rating"));
    assert_refused("user:7 item:3 stars:2\nuser:8 item:4 stars:3\n", "", &["--label"]);
}

#[test]
fn a_slot_of_whole_amounts_is_known_by_its_name() {
    let schema = read("click:0 age:18 user:5\nclick:1 age:70 user:900\n", "").0;
    assert_eq!((schema.dense_names(), schema.slot_names()), (vec!["age".into()], vec!["user"]));
}

#[test]
fn the_label_overrules_a_misleading_name_or_range() {
    assert!(is_sparse(table("area,x,label\n", plain, jagged)));
    assert!(is_sparse(table("outlet,x,label\n", |value| (1950 + value).to_string(), jagged)));
    let line =
        |row: usize| format!("{},0.{row},{}\n", row * 7919 % 20_000, u8::from(row * 7919 % 20_000 > 9000));
    assert_eq!(read(format!("account,x,label\n{}", (1..400).map(line).collect::<String>()), "").0.width(), 2);
}

#[test]
fn codes_of_digits_and_letters_are_text() {
    let seat = |value: usize| format!("{}{}", 1 + value / 2, ["G", "K", "L", "T"][value % 4]);
    assert!(is_sparse(table("c,x,label\n", seat, jagged)));
    let diagnosis = |value: usize| if value < 50 { format!("4{value}.1") } else { format!("V{value}") };
    assert!(is_sparse(table("c,x,label\n", diagnosis, jagged)));
}

#[test]
fn ids_that_come_twice_are_kept_though_a_sample_hardly_shows_it() {
    let line = |row: usize| format!("u{},{}\n", row / 2, row % 2);
    assert!(is_sparse(format!("user_id,label\n{}", (0..600_000).map(line).collect::<String>())));
}

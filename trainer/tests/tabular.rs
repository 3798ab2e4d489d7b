//! The default model for tables.

mod common;

use common::{Scratch, number, read_weights};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// Short runs, as the tests' build is slow.
const SHORT: &str = "--data train.csv --model tabular:16 --epochs 4";

/// Customers whose `worth` follows a threshold, a category, one of many shops, and whether a value is missing.
fn customers(rows: usize, seed: u64, label: impl Fn(f64) -> String) -> String {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let row = |_| {
        let (age, plan, shop) =
            (random.random_range(18.0..80.0), random.random_range(0..4), random.random_range(0..60));
        let income = random.random_bool(0.8).then(|| random.random_range(8.0..12f64).exp());
        let worth = f64::from(age > 50.0) + [0.0, 1.0, -1.0, 0.5][plan] + f64::from(shop % 2)
            - f64::from(income.is_none());
        let (income, plan) =
            (income.map_or(String::new(), |it| format!("{it:.0}")), ["basic", "pro", "trial", ""][plan]);
        format!("{age:.1},{income},{plan},s{shop},7,{}\n", label(worth + random.random_range(-0.1..0.1)))
    };
    format!("age,income,plan,shop,version,label\n{}", (0..rows).map(row).collect::<String>())
}

fn amount(worth: f64) -> String {
    format!("{:.2}", 250_000.0 + 40_000.0 * worth)
}

fn two_classes(worth: f64) -> String {
    (if worth > 0.75 { "stays" } else { "leaves" }).into()
}

fn three_classes(worth: f64) -> String {
    ["low", "middle", "high"][usize::from(worth > 0.25) + usize::from(worth > 1.25)].into()
}

fn with_customers(label: fn(f64) -> String) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("train.csv", customers(800, 1, label));
    scratch.write("test.csv", customers(300, 2, label));
    scratch
}

fn predictions(scratch: &Scratch, run: &str, data: &str) -> Vec<f64> {
    scratch.succeeds(&format!("predict {run} --data {data} --out guess.csv"));
    let last = |line: &str| line.rsplit(',').next().unwrap().parse().unwrap();
    scratch.text("guess.csv").lines().skip(1).map(last).collect()
}

#[test]
fn it_is_the_default_and_learns_classes_and_amounts() {
    let train = "train --data train.csv --eval-data test.csv --epochs 25";
    for label in [two_classes, three_classes] {
        let summary = with_customers(label).summary(train);
        assert!(number(&summary["eval"]["accuracy"]) > 0.9, "{summary}");
        assert_eq!(summary["validation"]["rows"], 800);
    }
    let scratch = with_customers(amount);
    let said = scratch.succeeds(&format!("{train} --out run")).stderr;
    assert!(said.contains("Training tabular:") && said.contains("\"version\""), "{said}");
    let loss = number(&scratch.summary("eval run --data test.csv")["eval"]["loss"]);
    assert!(loss.sqrt() < 10_000.0, "{loss}");
}

#[test]
fn the_options_of_click_models_and_starting_weights_choose_the_other_models() {
    let scratch = with_customers(two_classes);
    for options in ["--sparse shop", "--date 2026-03-01", "--embedding-width 4", "--list-separator |"] {
        let said = scratch.succeeds(&format!("train --data train.csv --steps 1 {options}")).stderr;
        assert!(said.contains("Training ctr:"), "{options}: {said}");
    }
    scratch.fails(&format!("train {SHORT} --init w.safetensors"), 2, &["--init-from"]);
    scratch.fails(&format!("train {SHORT} --cvm"), 2, &["--cvm", "tabular"]);
    scratch.write("slots.txt", "click:1 user:4\nclick:0 user:5\n");
    scratch.fails("train --data slots.txt --model tabular", 2, &["needs a table"]);
}

#[test]
fn given_options_replace_the_recipes() {
    let scratch = with_customers(two_classes);
    scratch.succeeds(&format!("train {SHORT} --out usual"));
    let rates: Vec<_> = scratch.steps("usual").iter().map(|step| number(&step["lr"])).collect();
    assert!(rates[rates.len() - 1] < rates[rates.len() / 2] / 10.0);
    let options = "--batch 400 --optimizer sgd --lr 0.1 --lr-schedule constant --validation 0";
    let summary = scratch.summary(&format!("train {SHORT} {options} --out own"));
    assert!(summary["steps"] == 8 && summary.get("kept").is_none(), "{summary}");
    assert!(scratch.steps("own").iter().all(|step| step.get("lr").is_none()));
}

#[test]
fn places_merged_steps_and_streaming_give_one_result() {
    let scratch = with_customers(three_classes);
    let train = |run: &str, options: &str| format!("train {SHORT} --out {run} {options}");
    scratch.succeeds(&train("one", "--batch 100 --places 1"));
    scratch.succeeds(&train("three", "--batch 100 --places 3"));
    scratch.succeeds(&train("merged", "--batch 50 --merge-steps 2"));
    let mut streamed = scratch.command(&train("streamed", "--batch 100 --places 1"));
    common::finish(streamed.env("OARLOCK_DATA_BYTES", "0").env("OARLOCK_BLOCK_BYTES", "4096"), 0);
    let mut runs = vec!["three", "merged"];
    if cfg!(feature = "gloo") {
        scratch.succeeds(&format!("launch --ranks 2 -- {}", train("ranks", "--batch 100 --places 1")));
        runs.push("ranks");
    }
    let expected = predictions(&scratch, "one", "test.csv");
    assert_eq!(predictions(&scratch, "streamed", "test.csv"), expected);
    for run in runs {
        let found = predictions(&scratch, run, "test.csv");
        assert!(
            found.iter().zip(&expected).all(|(found, expected)| (found - expected).abs() < 1e-3),
            "{run}"
        );
    }
}

#[test]
fn neither_a_pause_nor_evaluation_data_changes_the_weights() {
    let scratch = with_customers(amount);
    let unbroken = scratch.trained_weights(SHORT);
    assert_eq!(scratch.trained_weights(&format!("{SHORT} --eval-data test.csv")), unbroken);
    scratch.succeeds(&format!("train {SHORT} --steps 13 --out run"));
    scratch.succeeds(&format!("train {SHORT} --resume --out run"));
    assert_eq!(scratch.bytes("run/weights.safetensors"), unbroken);
    assert_eq!(scratch.summary(&format!("train {SHORT} --resume --epochs 6 --out run"))["rows"], 6 * 800);
}

#[test]
fn a_member_never_trains_on_the_rows_that_judge_it() {
    // The label is noise, so only a member that has seen a row can know it.
    let mut random = ChaCha8Rng::seed_from_u64(3);
    let row = |_| {
        let values = [(); 12].map(|()| format!("{:.3},", random.random::<f64>()));
        format!("{}{}\n", values.concat(), u8::from(random.random_bool(0.5)))
    };
    let scratch = Scratch::new();
    scratch.write(
        "train.csv",
        format!("a,b,c,d,e,f,g,h,i,j,k,l,label\n{}", (0..200).map(row).collect::<String>()),
    );
    let summary =
        scratch.summary("train --data train.csv --model tabular:32 --epochs 40 --lr 0.02 --out run");
    assert!(scratch.losses("run").last().unwrap() < &0.2);
    assert!(number(&summary["kept"]["loss"]) > 0.65 && number(&summary["kept"]["epoch"]) < 10.0, "{summary}");
    let excess = number(&summary["validation"]["loss"]) / number(&summary["kept"]["loss"]) - 1.0;
    assert!((-1e-6..0.3 / 200f64.sqrt()).contains(&excess), "{summary}");

    scratch.succeeds("train --data train.csv --init-from run --steps 0 --out next");
    let [kept, next] =
        ["run", "next"].map(|run| read_weights(&scratch.path(&format!("{run}/weights.safetensors"))));
    assert_eq!(kept, next);
}

#[test]
fn a_trend_does_not_start_over_with_the_new_year() {
    let scratch = Scratch::new();
    let row = |day: usize| format!("2025-{:02}-{:02},{}.5\n", 1 + day / 28, 1 + day % 28, 100 + day);
    scratch.write("train.csv", format!("day,label\n{}", (0..336).map(row).collect::<String>()));
    scratch.write("new.csv", "day\n2026-01-01\n2026-01-05\n");
    scratch.succeeds("train --data train.csv --model tabular:16 --epochs 30 --out run");
    let found = predictions(&scratch, "run", "new.csv");
    assert!(found.iter().all(|amount| (420.0..455.0).contains(amount)), "{found:?}");
}

#[test]
fn a_continued_run_learns_new_categories_and_keeps_the_old_ones() {
    let scratch = Scratch::new();
    let table = |kinds: usize, shops: usize, sizes: usize| {
        let row = |row: usize| {
            let (kind, shop, size) = (row % kinds, row % shops, row * 7 % sizes);
            format!("k{kind},s{shop},{size}.5,{}.5\n", 20 * (kind % 2) + 10 * (shop % 3) + size)
        };
        format!("kind,shop,size,label\n{}", (0..900).map(row).collect::<String>())
    };
    scratch.write("first.csv", table(2, 53, 11));
    scratch.write("second.csv", table(5, 97, 31));
    scratch.succeeds("train --data first.csv --model tabular:16 --epochs 10 --out first");
    scratch.succeeds("train --data second.csv --init-from first --steps 0 --out grown");
    let [before, after] = ["first", "grown"].map(|run| predictions(&scratch, run, "first.csv"));
    assert!(before.iter().zip(after).all(|(before, after)| (before - after).abs() < 1e-3));

    let train = "train --data second.csv --eval-data second.csv --init-from first --epochs 20 --out second";
    scratch.succeeds(&format!("{train} --steps 7"));
    let summary = scratch.summary(&format!("{train} --resume"));
    assert!(number(&summary["eval"]["r2"]) > 0.98, "{summary}");
    let spoilt = scratch.summary("train --data second.csv --init-from second --epochs 1 --lr 1");
    assert_eq!(spoilt["kept"]["step"], 0);
}

#[test]
fn wild_and_unseen_values_give_ordinary_predictions() {
    let scratch = with_customers(amount);
    scratch.write("train.csv", scratch.text("train.csv") + "1e30,5,pro,s1,7,290000\n");
    let summary = scratch
        .summary("train --data train.csv --eval-data test.csv --model tabular:32 --epochs 20 --out run");
    assert!(number(&summary["eval"]["loss"]).sqrt() < 15_000.0, "{summary}");
    scratch.write(
        "new.csv",
        "age,income,plan,shop,version,label\n-3e38,1e38,gold,s99,1e9,0\n,,,,,0\n40,9000,pro,s1,7,0\n",
    );
    let found = predictions(&scratch, "run", "new.csv");
    assert!(found.iter().all(|amount| (100_000.0..400_000.0).contains(amount)), "{found:?}");
    let unknown = &scratch.summary("eval run --data new.csv")["eval"]["unknown_keys"];
    assert_eq!(*unknown, serde_json::json!({"plan": 0.5, "shop": 0.5}));
}

#[test]
fn a_long_tail_counts_only_if_the_label_follows_it() {
    let (scratch, mut random) = (Scratch::new(), ChaCha8Rng::seed_from_u64(4));
    let row = |row: usize| {
        let part = 1.0 / random.random_range(0.01..1f64);
        let extra = if row.is_multiple_of(250) { 5000 } else { row % 2 };
        format!("{part:.2},{extra},{:.2}\n", 3.0 * part + random.random_range(-8.0..8.0))
    };
    scratch.write("train.csv", format!("part,extra,label\n{}", (0..600).map(row).collect::<String>()));
    scratch.write("new.csv", "part,extra\n80,0\n2,5000\n");
    scratch.succeeds("train --data train.csv --model tabular:16 --epochs 30 --out run");
    let found = predictions(&scratch, "run", "new.csv");
    assert!((found[0] - 240.0).abs() < 20.0 && (found[1] - 6.0).abs() < 10.0, "{found:?}");
}

#[test]
fn tables_of_one_kind_of_column_or_a_few_rows_train() {
    let scratch = Scratch::new();
    let shops: String = (0..400).map(|row| format!("s{},{}\n", row % 80, row % 2)).collect();
    for table in [
        format!("shop,label\n{shops}"),
        "colour,label\nred,0\nblue,1\n".into(),
        "x,label\n1,0\n2,0\n8,1\n9,1\n".into(),
    ] {
        scratch.write("train.csv", &table);
        let summary =
            scratch.summary("train --data train.csv --eval-data train.csv --model tabular:16 --steps 60");
        assert_eq!(summary["eval"]["accuracy"], 1.0, "{table}");
    }
    scratch.write("train.csv", "x,label\n1,0\n1,1\n");
    scratch.fails("train --data train.csv", 1, &["nothing to learn", "\"x\""]);
}

/// Its arguments are runs, each with its data in `RUN.in` and its predictions in `RUN.csv`.
const COMPARE: &str = "
import csv, json, sys, numpy as np, onnx, onnxruntime
for run in sys.argv[1:]:
    onnx.checker.check_model(run + '/model.onnx', full_check=True)
    session = onnxruntime.InferenceSession(run + '/model.onnx')
    rows = list(csv.DictReader(open(run + '.in')))
    def column(node):
        cells = [row[node.name] for row in rows]
        if node.type == 'tensor(double)':
            return np.array([[float(cell or 'nan')] for cell in cells])
        return np.array([[cell] if node.shape[1] == 1 else (cell.split('|') + 3 * [''])[:3] for cell in cells], object)
    logits = session.run(None, {node.name: column(node) for node in session.get_inputs()})[0].astype('f8')
    expected = np.array([line.split(',')[-logits.shape[1]:] for line in open(run + '.csv')][1:], float)
    if json.loads(session.get_modelmeta().custom_metadata_map['oarlock.output']) == 'logits':
        odds = np.exp(logits)
        logits = odds / (odds.sum(1, keepdims=True) + (odds.shape[1] == 1))
    assert expected.std(0).min() > 1e-3, run
    np.testing.assert_allclose(logits, expected, rtol=1e-5, atol=1e-5, err_msg=run)
";

/// Adds columns of dates, times, lists, truth values and fees. `first` varies them.
fn with_more_columns(table: &str, first: usize) -> String {
    let more = |(row, line): (usize, &str)| {
        let at = first + 7 * row;
        let day = format!("{}-{:02}-{:02}", 1965 + at % 61, 1 + at % 12, 1 + at % 27);
        let clock = format!("{:02}:{:02}:{:02}", at % 24, at % 59, at % 53);
        let moment = [
            format!("{day} {clock}"),
            format!("{day}T{clock}.5Z"),
            format!("{day}T{clock}-03:30"),
            String::new(),
        ];
        let (tags, member) = (["a|b", "", "c", "b|c|d"][at % 4], ["yes", "no", "no"][at % 3]);
        let lasts = [clock.clone(), format!("{} days {clock}", at % 9)];
        format!(
            "{day},{},{clock},{},{tags},{member},{}.5,{line}\n",
            moment[at % 4],
            lasts[at % 2],
            at * at % 97
        )
    };
    let (header, rows) = table.split_once('\n').unwrap();
    format!(
        "day,moment,clock,lasts,tags,member,fee,{header}\n{}",
        rows.lines().enumerate().map(more).collect::<String>()
    )
}

#[test]
fn the_onnx_file_takes_raw_columns_and_agrees_with_predict() {
    let scratch = Scratch::new();
    let runs = [
        ("amount", amount as fn(f64) -> String, 400, "--scale log"),
        ("two", two_classes, 10_000, "--negative-rate 0.5"),
        ("three", three_classes, 400, ""),
    ];
    for (run, label, rows, options) in runs {
        scratch.write("train.csv", with_more_columns(&customers(rows, 1, label), 0));
        let new = customers(100, 2, label) + "1e9,-5,gold,s99,8,0\n1,1,PRO.,S1,8,0\n,,NA,,,0\n";
        scratch.write(&format!("{run}.in"), with_more_columns(&new, 3));
        let model = "--model tabular:16,8 --list-separator | --steps 20";
        scratch.succeeds(&format!("train --data train.csv {model} --out {run} {options}"));
        scratch.succeeds(&format!("predict {run} --data {run}.in --out {run}.csv"));
    }
    scratch.python(COMPARE, &runs.map(|run| run.0));
}

#[test]
fn a_continued_run_reads_the_columns_that_begin_to_vary() {
    let scratch = Scratch::new();
    let table = |is_later: bool| {
        let row = |row: usize| {
            let (size, shop) = (row * 7 % 11, row % 5);
            let (bonus, kind) = if is_later { (row * 5 % 13, row % 3) } else { (0, 0) };
            let [bonus_cell, size_cell] = [(bonus, is_later && row % 50 == 1), (size, row % 50 == 2)]
                .map(|(value, is_missing)| if is_missing { String::new() } else { format!("{value}.5") });
            format!("{bonus_cell},k{kind},{size_cell},s{shop},{}.5\n", size + shop + bonus + 6 * kind)
        };
        format!("bonus,kind,size,shop,label\n{}", (0..900).map(row).collect::<String>())
    };
    scratch.write("first.csv", table(false));
    scratch.write("second.csv", table(true));
    scratch.succeeds("train --data first.csv --model tabular:16 --epochs 5 --out first");
    scratch.succeeds("train --data second.csv --init-from first --steps 0 --out grown");
    let [before, after] = ["first", "grown"].map(|run| predictions(&scratch, run, "second.csv"));
    assert!(before.iter().zip(after).all(|(before, after)| (before - after).abs() < 1e-3));

    let train = "train --data second.csv --eval-data second.csv --init-from first --epochs 15 --out second";
    scratch.succeeds(&format!("{train} --steps 7"));
    let summary = scratch.summary(&format!("{train} --resume"));
    assert!(number(&summary["eval"]["r2"]) > 0.95, "{summary}");
}

#[test]
fn the_onnx_file_reads_dates_as_the_training_data_spelled_them() {
    let scratch = Scratch::new();
    let line = |at: usize| {
        let (year, month, day) = (1985 + at * 3 % 37, 1 + at * 5 % 12, 1 + at * 11 % 28);
        let name = [
            "January",
            "February",
            "March",
            "April",
            "May",
            "June",
            "July",
            "August",
            "September",
            "October",
        ];
        let (name, short, hour, minute) = (name[month % 10], year % 100, at % 24, at * 7 % 60);
        let twelve = format!("{}:{minute:02} {}", 1 + (hour + 11) % 12, ["AM", "PM"][hour / 12]);
        let zone = ["+00", "+0130", "-0800", " UTC", "-03"][at % 5];
        let cells = [
            format!("{month}/{day}/{year} {twelve}"),
            format!("{day:02}/{month:02}/{short:02}"),
            if at % 9 == 4 { "?".into() } else { format!("{day}.{month}.{year} {hour}:{minute:02}") },
            format!("{year}{month:02}{day:02}"),
            format!("{day:02}-{}-{short:02}", name[..3].to_uppercase()),
            format!("{name} {day} {year}"),
            format!("{day} {} {year} {hour:02}:{minute:02}", &name[..3]),
            format!("{year}/{month:02}/{day:02} {hour:02}:{minute:02}:07{zone}"),
            format!("{year}-{month:02}"),
            twelve,
        ];
        format!("{},{}.5\n", cells.join(","), year % 7 + month + day + hour)
    };
    let table = |rows: std::ops::Range<usize>| {
        format!(
            "us,uk,de,order_date,oracle,long,mail,zoned,month,clock,label\n{}",
            rows.map(line).collect::<String>()
        )
    };
    scratch.write("train.csv", table(0..300));
    scratch.write("run.in", table(300..500));
    scratch.succeeds("train --data train.csv --model tabular:8 --steps 20 --out run");
    scratch.succeeds("predict run --data run.in --out run.csv");
    scratch.python(COMPARE, &["run"]);
}

//! The scores, and the numbers on the page.

use crate::common::{Scratch, assert_close, number};
use crate::page::{Page, assert_shown};
use crate::{cells, customers, draw, table};

const TRAIN: &str = "train --data train.csv --eval-data test.csv --out run --overwrite";

/// A row of `test.csv`, and the last number that `predict` gives for it.
struct Row {
    weight: f64,
    label: String,
    prediction: String,
    value: f64,
}

/// The last two columns of the file are the weight and the label.
fn predicted(scratch: &Scratch) -> Vec<Row> {
    scratch.succeeds("predict run --data test.csv --out predicted.csv");
    let (given, predicted) = (scratch.text("test.csv"), scratch.text("predicted.csv"));
    let row = |(given, predicted): (Vec<&str>, Vec<&str>)| Row {
        weight: given[given.len() - 2].parse().unwrap(),
        label: given[given.len() - 1].into(),
        prediction: predicted[0].into(),
        value: predicted[predicted.len() - 1].parse().unwrap(),
    };
    cells(&given).into_iter().zip(cells(&predicted)).map(row).filter(|row| row.weight > 0.0).collect()
}

fn total(rows: &[Row], of: impl Fn(&Row) -> f64) -> f64 {
    rows.iter().map(|row| row.weight * of(row)).sum()
}

fn mean(rows: &[Row], of: impl Fn(&Row) -> f64) -> f64 {
    total(rows, of) / total(rows, |_| 1.0)
}

#[test]
fn an_amounts_scores_are_in_its_own_units_at_any_offset() {
    let scratch = Scratch::new();
    for (offset, model) in [(0.0, "mlp:8 --lr 0.03"), (1.7e12, "tabular")] {
        let prices = |rows| {
            table("x,w,price", rows, |row| {
                let price = offset + (900.0 * draw(row, 0) + 200.0 * draw(row, 1)).round();
                format!("{},{},{price}", draw(row, 0), row % 4)
            })
        };
        scratch.write("train.csv", prices(0..200));
        scratch.write("test.csv", prices(200..300));
        let summary = scratch.summary(&format!("{TRAIN} --loss mse --weight w --epochs 10 --model {model}"));

        let (rows, actual) = (predicted(&scratch), |row: &Row| row.label.parse::<f64>().unwrap() - offset);
        let centre = mean(&rows, actual);
        let errors = |guess: &dyn Fn(&Row) -> f64| {
            [1, 2].map(|power| mean(&rows, |row| (guess(row) - actual(row)).abs().powi(power)))
        };
        let ([mae, squared], [constant_mae, variance]) =
            (errors(&|row| row.value - offset), errors(&|_| centre));
        let (rmse, r2) = (squared.sqrt(), 1.0 - squared / variance);
        for scores in [&summary, &scratch.summary("eval run --data test.csv")].map(|it| &it["eval"]) {
            for (name, expected) in [("rmse", rmse), ("mae", mae), ("r2", r2)] {
                assert_close(number(&scores[name]), expected);
            }
        }
        let printed = scratch.succeeds("eval run --data test.csv").stdout;
        assert_shown(&Page(printed).numbers()[..3], &[rmse, mae, r2]);

        let page = Page::of(&scratch, "run");
        assert_shown(&page.score("R²"), &[r2, 0.0]);
        assert_shown(&page.score("Mean error (MAE)"), &[mae, constant_mae]);
        assert_shown(&page.score("Root mean square error"), &[rmse, variance.sqrt()]);
        page.says("It does better than a constant guess");
        let mut heights = page.card("Predicted against actual").all("cy=\"", "%");
        assert_eq!(heights.len(), rows.len());
        heights.dedup_by(|a, b| a.0 == b.0);
        assert!(heights.len() > rows.len() / 2, "the axis must tell the amounts apart");
        let bars = page.card("Errors").elements("title");
        assert!((bars.iter().map(|bar| bar.numbers()[0]).sum::<f64>() - 1.0).abs() < 0.01);
    }
}

#[test]
fn a_constant_amount_has_errors_but_no_r2() {
    let scratch = Scratch::new();
    scratch.write("train.csv", table("x,w,y", 0..40, |row| format!("{},1,{}", draw(row, 0), draw(row, 1))));
    scratch.write("test.csv", table("x,w,y", 0..40, |row| format!("{},{},0.3", draw(row, 2), draw(row, 3))));
    for options in ["", "--eval-data train.csv --data test.csv"] {
        let train = if options.is_empty() { TRAIN } else { "train --out run --overwrite" };
        scratch.succeeds(&format!("{train} {options} --model mlp:4 --loss mse --weight w --epochs 2"));
        let scores = &scratch.summary("eval run --data test.csv")["eval"];
        assert_close(number(&scores["mae"]), mean(&predicted(&scratch), |row| (row.value - 0.3).abs()));
        assert!(scores.get("r2").is_none(), "{scores}");
        assert_eq!(Page::of(&scratch, "run").text().contains("all have the same label"), options.is_empty());
    }
}

#[test]
fn the_page_of_two_classes_shows_what_the_predictions_give() {
    let scratch = Scratch::new();
    scratch.write("train.csv", customers(0..300));
    scratch.write("test.csv", customers(300..700));
    scratch.succeeds(&format!("{TRAIN} --weight w --epochs 6"));
    let (mut rows, page) = (predicted(&scratch), Page::of(&scratch, "run"));
    rows.sort_by(|a, b| a.value.total_cmp(&b.value));
    let is_yes = |row: &Row| f64::from(row.label == "yes");
    let rate = mean(&rows, is_yes);
    page.says("predicts whether label is no or yes");
    page.says("400 rows of evaluation data");

    let below = |row: &Row| mean(&rows, |other| (1.0 - is_yes(other)) * f64::from(other.value < row.value));
    let auc = mean(&rows, |row| is_yes(row) * below(row)) / (rate * (1.0 - rate));
    assert_shown(&page.score("AUC"), &[auc, 0.5]);
    let accuracy = mean(&rows, |row| f64::from(row.prediction == row.label));
    assert_shown(&page.score("Accuracy"), &[accuracy, rate.max(1.0 - rate)]);
    let loss = |row: &Row, yes: f64| -if row.label == "yes" { yes } else { 1.0 - yes }.ln();
    let losses = [mean(&rows, |row| loss(row, row.value)), mean(&rows, |row| loss(row, rate))];
    assert_shown(&page.score("Log loss"), &losses);

    let curve = page.card("ROC curve").shape("polyline", "model");
    let area: f64 = curve.windows(2).map(|it| (it[1][0] - it[0][0]) * (it[0][1] + it[1][1]) / 2.0).sum();
    assert_shown(&[area], &[auc]);

    let (groups, mut rest) = (page.card("Calibration").elements("title"), &rows[..]);
    for shown in groups.iter().map(Page::numbers) {
        let group = rest.split_off(..shown[0] as usize).unwrap();
        assert_shown(&shown[1..], &[mean(group, |row| row.value), mean(group, is_yes)]);
    }
    assert!(rest.is_empty() && groups.len() > 5);

    for (line, label) in page.card("Confusion matrix").elements("tr")[2..4].iter().zip(["no", "yes"]) {
        let cell = |said: &str| total(&rows, |row| f64::from(row.label == label && row.prediction == said));
        assert_shown(&line.numbers(), &[cell("no"), cell("yes"), cell(label) / (cell("no") + cell("yes"))]);
    }
}

#[test]
fn hundreds_of_classes_make_a_small_matrix_of_all_the_rows() {
    let scratch = Scratch::new();
    let line = |row| format!("{},1,c{}", (row % 300) as f64 + draw(row, 0), row % 300);
    scratch.write("train.csv", table("x,w,label", 0..900, line));
    scratch.write("test.csv", table("x,w,label", 900..1500, line));
    scratch.succeeds(&format!("{TRAIN} --model mlp:8 --weight w --lr 0.05 --epochs 3"));
    let (rows, page) = (predicted(&scratch), Page::of(&scratch, "run"));
    page.says("one of 300 classes");
    assert!(page.0.len() < 100_000);

    let matrix = &page.card("Confusion matrix").elements("table")[0];
    let names = Vec::from_iter(matrix.elements("bdi").iter().take(11).map(Page::text));
    assert_eq!(names[10], "290 others");
    let place = |class: &String| names.iter().position(|name| name == class).unwrap_or(10);
    for (actual, line) in matrix.elements("tr")[2..].iter().enumerate() {
        let cell = |said| {
            total(&rows, |row| f64::from(place(&row.label) == actual && place(&row.prediction) == said))
        };
        let shown = Vec::from_iter(line.elements("td").iter().flat_map(Page::numbers));
        assert_eq!(shown[..11], Vec::from_iter((0..11).map(cell)));
    }
    let first = page.card("Commonest mistakes").elements("tr")[1].elements("td");
    let count =
        |label: &str, said: &str| total(&rows, |row| f64::from(row.label == label && row.prediction == said));
    let mistakes = rows.iter().filter(|row| row.label != row.prediction);
    let most = mistakes.map(|row| count(&row.label, &row.prediction)).fold(0.0, f64::max);
    assert_eq!([count(&first[0].text(), &first[1].text()), first[2].numbers()[0]], [most; 2]);
}

#[test]
fn the_kept_epoch_is_marked_where_validation_was_best() {
    let scratch = Scratch::new();
    scratch.write("train.csv", customers(0..100));
    let summary = scratch.summary("train --data train.csv --ignore w --epochs 16 --lr 0.03 --out run");
    let (page, epoch) = (Page::of(&scratch, "run"), number(&summary["kept"]["epoch"]));
    page.says(&format!("kept the weights of epoch {epoch},"));
    page.says("100 rows, each by the network that had not trained on it");
    assert_shown(&page.score("Log loss")[..1], &[number(&summary["validation"]["loss"])]);

    let chart = page.card("Loss");
    let curve = chart.shape("polyline", "validation");
    let lowest = curve.iter().min_by(|a, b| a[1].total_cmp(&b[1])).unwrap();
    assert!(curve.len() == 16 && epoch < 16.0);
    let best = 16.0 - number(&summary["kept"]["evaluations_since"]);
    assert_shown(&[lowest[0], chart.shape("polyline", "guide")[0][0]], &[best / 16.0, epoch / 16.0]);
    let losses = scratch.losses("run");
    for (dot, steps) in chart.elements("title").iter().zip(losses.chunks(losses.len() / 16)) {
        assert_shown(&dot.numbers()[1..], &[steps.iter().sum::<f64>() / steps.len() as f64]);
    }
}

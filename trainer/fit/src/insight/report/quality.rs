//! The charts of the predictions: ROC and calibration for classes, and the errors of amounts.

use std::fmt::{self, Formatter};

use oarlock_data::Spread;

use super::axis::Axis;
use super::chart::{Captions, Chart, extent};
use super::text::{counted, marked, number, number_to, percent, whole_number};
use crate::insight::assessment::classes::Group;
use crate::insight::assessment::outcomes::{Outcome, Outcomes};

const MOST_DOTS: usize = 1000;
/// Fewer rows make no picture.
const FEWEST_DOTS: usize = 3;
const BARS_PER_TICK: usize = 5;

pub fn roc(f: &mut Formatter<'_>, outcomes: &Outcomes, classes: &[&str]) -> fmt::Result {
    let (points, axis) = (outcomes.roc(), Axis::of_shares(0.0, 1.0));
    let &[negative, positive] = classes else { return Ok(()) };
    if points.is_empty() {
        return Ok(());
    }
    let (mut chart, negative, positive) =
        (Chart::new(axis.clone(), axis), marked(negative), marked(positive));
    chart.key("model", "this model");
    chart.diagonal("constant guess");
    chart.area("model", points.iter().copied().chain([[1.0, 0.0]]));
    chart.line("model", points);
    let captions = Captions {
        title: "ROC curve",
        x: &format!("{negative} rows flagged by mistake"),
        y: &format!("{positive} rows found"),
        note: "Each point is one threshold for flagging a row. The nearer the top left, the better.",
    };
    chart.write(f, captions)
}

pub fn calibration(f: &mut Formatter<'_>, outcomes: &Outcomes, classes: &[&str]) -> fmt::Result {
    let groups = outcomes.calibration();
    if groups.len() < 2 {
        return Ok(());
    }
    let axis = Axis::of_shares(0.0, extent(groups.iter().flat_map(Group::rates)).1.max(1e-6));
    let mut chart = Chart::new(axis.clone(), axis);
    chart.key("model", "this model");
    chart.diagonal("perfect");
    chart.line("model", groups.iter().map(Group::rates));
    let dot = |group: &Group| {
        let ([predicted, actual], rows) = (group.rates().map(percent), counted(group.rows, "row"));
        (group.rates(), format!("{rows}: predicted {predicted}, actual {actual}"))
    };
    chart.dots("model", groups.iter().map(dot));
    let [x, y] = match classes {
        [_, positive] => {
            ["Predicted probability of", "Actual share of"].map(|it| format!("{it} {}", marked(positive)))
        }
        _ => ["Probability of the likeliest class", "How often it is right"].map(String::from),
    };
    let note = "Each point is a group of rows with similar probabilities. Near the diagonal, the probabilities can \
        be taken at their word.";
    chart.write(f, Captions { title: "Calibration", x: &x, y: &y, note })
}

/// Predicted against actual, the errors against the predictions, and how common each size of error is.
pub fn amounts(
    f: &mut Formatter<'_>,
    outcomes: &Outcomes,
    spread: Spread,
    label: Option<&str>,
) -> fmt::Result {
    let rows = Vec::from_iter(outcomes.some_rows(MOST_DOTS));
    if rows.len() < FEWEST_DOTS {
        return Ok(());
    }
    let amounts = |row: &&Outcome| [row.predicted, row.actual].map(|scaled| spread.restore(scaled));
    let (least, most) = extent(rows.iter().flat_map(amounts));
    let origin = origin(least, most);
    let points = || rows.iter().map(|row| amounts(row).map(|amount| amount - origin));
    let less = if origin == 0.0 { String::new() } else { format!(", less {}", number_to(origin, 15)) };
    let label = label.map_or("amount".into(), marked);
    let (predicted, actual) = (format!("Predicted {label}{less}"), format!("Actual {label}{less}"));
    let shown = match outcomes.rows.len() {
        all if all > rows.len() => format!("The dots are {} of the rows.", whole_number(rows.len() as u64)),
        _ => "Each dot is a row.".into(),
    };

    let axis = Axis::of_values(least - origin, most - origin, false);
    let mut chart = Chart::new(axis.clone(), axis.clone());
    chart.cloud("model", points());
    chart.diagonal("perfect");
    let note = format!("{shown} The nearer the diagonal, the better.");
    chart.write(f, Captions { title: "Predicted against actual", x: &predicted, y: &actual, note: &note })?;

    let (lowest, highest) = extent(rows.iter().map(|row| row.key).chain([0.0]));
    let mut chart = Chart::new(axis, Axis::of_values(lowest, highest, false));
    chart.cloud("model", points().zip(&rows).map(|([predicted, _], row)| [predicted, row.key]));
    chart.level(0.0, "perfect");
    let note = "A curve or a funnel shows where the model is biased, or less sure.";
    chart.write(f, Captions { title: "Residuals", x: &predicted, y: "Actual less predicted", note })?;
    errors(f, outcomes)
}

/// A round number to count from, if the amounts are too close together for an axis to tell them apart.
fn origin(least: f64, most: f64) -> f64 {
    let unit = 10f64.powf((most - least).log10().ceil() + 1.0);
    if most > least && least.abs() > 1e3 * (most - least) { (least / unit).round() * unit } else { 0.0 }
}

fn errors(f: &mut Formatter<'_>, outcomes: &Outcomes) -> fmt::Result {
    let [lowest, low, high, highest] = [0.01, 0.05, 0.95, 0.99].map(|share| outcomes.error_quantile(share));
    if lowest == highest {
        return Ok(());
    }
    let axis = Axis::of_values(lowest.min(0.0), highest.max(0.0), false);
    let shares = outcomes.error_shares([axis.low, axis.high], BARS_PER_TICK * (axis.ticks.len() - 1).max(1));
    let (start, width) = (axis.low, (axis.high - axis.low) / shares.len() as f64);
    let mut chart = Chart::new(axis, Axis::of_shares(0.0, extent(shares.iter().copied()).1));
    for (&share, bar) in shares.iter().zip(0u32..) {
        let ends = [bar, bar + 1].map(|at| start + width * f64::from(at));
        chart.bar("model", ends, share, &percent(share));
    }
    chart.upright(0.0, "perfect");
    let note = format!(
        "Nine in ten errors lie between {} and {}. The outer bars take in all that lies beyond them.",
        number(low),
        number(high)
    );
    chart.write(
        f,
        Captions { title: "Errors", x: "Actual less predicted", y: "Share of the rows", note: &note },
    )
}

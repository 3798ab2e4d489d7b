//! Which classes the training labels make, and in what order.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use oarlock_messages::{listed, note};

use crate::limits::CLASSES;
use crate::options::Loss;
use crate::rows::labels::{Label, LabelCensus, NOT_CLASSES, folded};

/// Up to this many classes, one or two rows of each is a toy data set rather than a column of ids.
pub const FEW_CLASSES: usize = 50;
/// Among up to this many classes, `Yes` beside `yes` is a slip. Among more, as in an alphabet or a
/// vocabulary, case may be meant.
const MOST_FOLDED_CLASSES: usize = 20;

/// The labels that occur, in order.
pub fn as_they_occur(labels: &LabelCensus, loss: Option<Loss>) -> Result<Vec<String>> {
    check(labels)?;
    if labels.distinct.iter().all(|label| label.class_index().is_some_and(|class| class < 2)) {
        // A day without clicks still has both classes.
        return Ok(vec!["0".into(), "1".into()]);
    }
    let mut commonest: HashMap<String, &Label> = HashMap::new();
    let mut look_alikes = None;
    for label in labels.classes() {
        let known = commonest.entry(folded(&label.text)).or_insert(label);
        if known.text != label.text {
            look_alikes.get_or_insert([*known, label]);
            // Ties go by the text, so that the order of the rows does not matter.
            *known = std::cmp::max_by_key(*known, label, |label| (label.rows, &label.text));
        }
    }
    if commonest.len() <= MOST_FOLDED_CLASSES {
        return sorted(commonest.into_values().collect(), labels, loss);
    }
    if let Some([earlier, later]) = look_alikes {
        ensure!(
            loss.is_some(),
            "{}: the labels {} look alike: spell them one way, or pass --loss cross-entropy if they are two classes",
            later.first_seen,
            listed([&earlier.text, &later.text])
        );
    }
    sorted(labels.classes().collect(), labels, loss)
}

/// Whole numbers from 0 are the classes' positions, whether or not all of them occur.
pub fn as_numbered(labels: &LabelCensus, loss: Loss) -> Result<Vec<String>> {
    check(labels)?;
    if !labels.distinct.iter().all(|label| label.class_index().is_some()) {
        return sorted(labels.classes().collect(), labels, Some(loss));
    }
    let (limit, expected) = match loss {
        Loss::Bce => (2, "0 or 1 for --loss bce (--positive can make them)".to_owned()),
        _ => (CLASSES, format!("a class below {CLASSES} (see --label and --loss mse)")),
    };
    if let Some(label) = labels.distinct.iter().find(|label| label.class_index() >= Some(limit)) {
        return Err(label.unexpected(&expected));
    }
    let count = labels.distinct.iter().filter_map(Label::class_index).fold(1, usize::max) + 1;
    Ok((0..count).map(|class| class.to_string()).collect())
}

fn check(labels: &LabelCensus) -> Result<()> {
    labels.refuse_stray_words()?;
    labels.refuse_overflow()?;
    let (distinct, rows) = (labels.distinct.len(), labels.rows);
    ensure!(
        distinct <= FEW_CLASSES || distinct * 2 <= rows,
        "{}: {distinct} different labels in {rows} rows {NOT_CLASSES}",
        labels.distinct[0].first_seen
    );
    if distinct == 1 {
        note(format_args!("warning: every training row has the label {}", listed(labels.texts())));
    }
    Ok(())
}

/// By value if all are numbers, else by text.
fn sorted(mut classes: Vec<&Label>, labels: &LabelCensus, loss: Option<Loss>) -> Result<Vec<String>> {
    ensure!(classes.len() > 1, "{}: expected at least two classes", labels.distinct[0].first_seen);
    if loss == Some(Loss::Bce) && classes.len() > 2 {
        let rarest = classes.iter().min_by_key(|label| (label.rows, std::cmp::Reverse(&label.text)));
        let expected = "two classes for --loss bce (--positive can make them)";
        return Err(rarest.unwrap_or(&classes[2]).unexpected(expected));
    }
    classes.sort_by_key(|label| &label.text);
    if classes.iter().all(|label| label.number().is_some()) {
        classes.sort_by(|a, b| a.number().unwrap_or_default().total_cmp(&b.number().unwrap_or_default()));
    }
    Ok(classes.iter().map(|label| label.text.clone()).collect())
}

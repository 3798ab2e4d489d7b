//! Which classes are taken for which.

use std::collections::BTreeMap;
use std::fmt::{self, Formatter};

use super::text::{marked, name, number, percent, whole_number};
use crate::insight::assessment::Assessment;

/// The rows and columns of the largest matrix that still reads well.
const MOST_SHOWN: usize = 12;
/// So many columns have room for their names. More have it only for very short ones, and else get letters.
const MOST_BROAD_COLUMNS: usize = 3;
const LONGEST_SHORT_NAME: usize = 3;
const LISTED_MISTAKES: usize = 10;

pub struct Confusion<'a> {
    classes: &'a [&'a str],
    pairs: BTreeMap<[usize; 2], f64>,
    /// The pairs that differ, the commonest first.
    mistakes: Vec<([usize; 2], f64)>,
    weights: Vec<f64>,
    unit: &'static str,
}

impl<'a> Confusion<'a> {
    pub fn new(Assessment { outcomes, has_weights, .. }: &Assessment, classes: &'a [&'a str]) -> Self {
        let pairs = outcomes.confusions();
        let mut mistakes = Vec::from_iter(pairs.clone().into_iter().filter(|(pair, _)| pair[0] != pair[1]));
        mistakes.sort_by(|a, b| b.1.total_cmp(&a.1));
        let unit = if *has_weights { "Weight" } else { "Rows" };
        Self { classes, pairs, mistakes, weights: outcomes.class_weights(classes.len()), unit }
    }

    /// All the classes if they fit, and else those of the commonest mistakes, and then the commonest.
    fn shown(&self) -> Vec<usize> {
        let mut all = Vec::from_iter(0..self.classes.len());
        if all.len() <= MOST_SHOWN {
            return all;
        }
        all.sort_by(|&a, &b| self.weights[b].total_cmp(&self.weights[a]));
        let mut shown = Vec::new();
        for class in self.mistakes.iter().flat_map(|(pair, _)| *pair).chain(all) {
            if shown.len() < MOST_SHOWN - 2 && !shown.contains(&class) {
                shown.push(class);
            }
        }
        shown.sort_unstable();
        shown
    }

    pub fn write_matrix(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let shown = self.shown();
        let mut names = Vec::from_iter(shown.iter().map(|&class| name(self.classes[class]).to_string()));
        let others = self.classes.len() - shown.len();
        names.extend((others > 0).then(|| format!("{} others", whole_number(others as u64))));
        let place = |class| shown.binary_search(&class).unwrap_or(shown.len());
        let (mut cells, mut right) = (vec![vec![0.0; names.len()]; names.len()], vec![0.0; names.len()]);
        for (&[actual, predicted], weight) in &self.pairs {
            cells[place(actual)][place(predicted)] += weight;
            right[place(actual)] += if actual == predicted { *weight } else { 0.0 };
        }

        let (count, size) = (names.len(), if names.len() > MOST_BROAD_COLUMNS { "many" } else { "few" });
        let card = if count > MOST_SHOWN / 2 { r#" class="broad""# } else { "" };
        write!(
            f,
            r#"<section{card}><h3>Confusion matrix</h3><div class="scroll"><table class="matrix {size}">"#
        )?;
        write!(f, r#"<tr><td></td><th colspan="{count}">Predicted</th><td></td></tr><tr><th>Actual</th>"#)?;
        let is_long = |&class: &usize| self.classes[class].chars().count() > LONGEST_SHORT_NAME;
        let has_letters = count > MOST_BROAD_COLUMNS && (others > 0 || shown.iter().any(is_long));
        for (name, letter) in names.iter().zip('A'..) {
            let heading = if has_letters { format!("<b>{letter}</b>") } else { format!("<bdi>{name}</bdi>") };
            write!(f, r#"<th scope="col" title="{name}">{heading}</th>"#)?;
        }
        writeln!(f, "<th>Right</th></tr>")?;
        for (actual, ((name, letter), row)) in names.iter().zip('A'..).zip(&cells).enumerate() {
            let letter = if has_letters { format!("&nbsp;<b>{letter}</b>") } else { String::new() };
            write!(f, r#"<tr><th scope="row"><bdi>{name}</bdi>{letter}</th>"#)?;
            let all: f64 = row.iter().sum();
            for (predicted, &weight) in row.iter().enumerate() {
                let class = match actual == predicted {
                    _ if weight == 0.0 => "empty",
                    true if actual == shown.len() => "mixed",
                    true => "right",
                    false => "wrong",
                };
                // The root lets rare mistakes show.
                let tint = if weight > 0.0 { 6.0 + 44.0 * (weight / all).sqrt() } else { 0.0 };
                write!(f, r#"<td class="{class}" style="--tint:{tint:.0}%">{}</td>"#, number(weight))?;
            }
            writeln!(
                f,
                "<td>{}</td></tr>",
                if all > 0.0 { percent(right[actual] / all) } else { "–".into() }
            )?;
        }
        let unit = if self.unit == "Rows" { "Rows" } else { "The rows' weights" };
        write!(
            f,
            r#"</table></div><p class="note">{unit} by their class, and by the class that the model finds likeliest."#
        )?;
        if others > 0 {
            write!(f, " Shown are the {} classes of the commonest mistakes.", shown.len())?;
        }
        writeln!(f, "</p></section>")
    }

    /// A small matrix shows them at a glance.
    pub fn write_mistakes(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.classes.len() <= MOST_BROAD_COLUMNS || self.mistakes.is_empty() {
            return Ok(());
        }
        write!(f, "<section><h3>Commonest mistakes</h3><table><tr><th>Actual</th><th>Taken for</th>")?;
        writeln!(f, r#"<th class="value">{}</th><th class="value">Of that class</th></tr>"#, self.unit)?;
        for &(pair, weight) in self.mistakes.iter().take(LISTED_MISTAKES) {
            let [actual, predicted] = pair.map(|class| marked(self.classes[class]));
            let (share, weight) = (percent(weight / self.weights[pair[0]]), number(weight));
            write!(f, "<tr><td>{actual}</td><td>{predicted}</td>")?;
            writeln!(f, r#"<td class="value">{weight}</td><td class="value">{share}</td></tr>"#)?;
        }
        writeln!(f, "</table></section>")
    }
}

//! `report.html`: a run's curves, summary and settings on one page that needs no other file.

mod axis;
mod chart;
mod series;

use std::borrow::Borrow;
use std::collections::{BTreeMap, VecDeque};
use std::fmt::{self, Display, Write};
use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use self::axis::{number, whole_number};
use self::chart::{Chart, Curve};
use self::series::Series;
use super::lines::{self, Line};
use crate::description::Description;
use crate::model::Model;
use crate::summary::Summary;

const LISTED_EVALUATIONS: usize = 20;
const LISTED_NAMES: usize = 30;

/// The page for the run in `folder`, from its metrics and what its `run.json` holds.
pub fn render(
    folder: &Path,
    command: &str,
    metrics: &Path,
    description: &Description,
    summary: &Summary,
) -> Result<String> {
    let mut history = History::default();
    lines::read(metrics, |line| {
        history.add(line);
        Ok(())
    })?;
    // A run that stops within an epoch has its last scores only in the summary.
    let summary = serde_json::to_value(summary)?;
    let closing = serde_json::json!({ "after_step": summary["steps"], "eval": summary["eval"] });
    if let Ok(line) = serde_json::from_value::<Line>(closing)
        && history.evaluations.back().is_none_or(|last| last.after_step < line.after_step)
    {
        history.add(line);
    }
    let absolute = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
    let name = absolute.file_name().unwrap_or_default().to_string_lossy();
    Ok(Page { name: &name, command, description, summary, history }.to_string())
}

#[derive(Default)]
struct History {
    last_step: u64,
    loss: Series,
    rate: Series,
    scores: BTreeMap<String, Series>,
    /// The latest ones.
    evaluations: VecDeque<Line>,
}

impl History {
    fn add(&mut self, line: Line) {
        let Some(step) = line.step.or(line.after_step) else { return };
        self.last_step = self.last_step.max(step);
        line.loss.inspect(|&loss| self.loss.push(step, loss));
        line.lr.inspect(|&rate| self.rate.push(step, rate));
        line.scores().for_each(|(name, value)| self.scores.entry(name.into()).or_default().push(step, value));
        if !line.eval.is_empty() {
            if self.evaluations.len() == LISTED_EVALUATIONS {
                self.evaluations.pop_front();
            }
            self.evaluations.push_back(line);
        }
    }
}

struct Page<'a> {
    name: &'a str,
    command: &'a str,
    description: &'a Description,
    summary: Value,
    history: History,
}

impl Display for Page<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = Escaped(self.name);
        writeln!(
            f,
            r#"<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="generator" content="oarlock {}"><title>Oarlock run: {name}</title>
<style>{}</style></head><body><h1>Oarlock run: {name}</h1>"#,
            env!("CARGO_PKG_VERSION"),
            include_str!("style.css")
        )?;
        writeln!(f, r#"<dl class="figures">"#)?;
        for (name, value) in flatten(&self.summary) {
            writeln!(f, "<div><dt>{}</dt><dd>{}</dd></div>", Escaped(&name), Escaped(&value))?;
        }
        writeln!(f, r#"</dl><div class="cards">"#)?;
        self.charts(f)?;
        writeln!(f, r#"</div><div class="cards">"#)?;
        let Description { settings, model, .. } = self.description;
        table(f, "Settings", settings.iter().map(|(name, value)| (name.as_str(), value.clone())))?;
        table(f, "Model and data", facts(self.command, model))?;
        self.evaluations(f)?;
        writeln!(f, "</div></body></html>")
    }
}

impl Page<'_> {
    fn charts(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let History { last_step, loss, rate, scores, .. } = &self.history;
        if loss.points.is_empty() {
            writeln!(f, "<p>No update was made.</p>")?;
        }
        let training = |series| Curve { name: "training", series };
        let evaluation = |series| Curve { name: "evaluation", series };
        let mut chart = |title: &str, curves, may_be_logarithmic| {
            Chart { title, curves, last_step: *last_step, may_be_logarithmic }.fmt(f)
        };
        chart(
            "Loss",
            [training(loss)].into_iter().chain(scores.get("loss").map(evaluation)).collect(),
            true,
        )?;
        for (name, series) in scores.iter().filter(|(name, _)| *name != "loss") {
            chart(&score_title(name), vec![evaluation(series)], false)?;
        }
        chart("Learning rate", vec![training(rate)], false)
    }

    fn evaluations(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let History { scores, evaluations, .. } = &self.history;
        if evaluations.is_empty() {
            return Ok(());
        }
        write!(f, "<section><h2>Latest evaluations</h2><table><tr><th>Epoch</th><th>Step</th>")?;
        scores.keys().try_for_each(|name| write!(f, "<th>{}</th>", Escaped(&score_title(name))))?;
        for line in evaluations {
            let counts = [line.epoch, line.after_step].map(|count| count.map(whole_number));
            let values = scores.keys().map(|name| line.eval.get(name)?.as_f64().map(number));
            write!(f, "</tr>\n<tr>")?;
            counts
                .into_iter()
                .chain(values)
                .try_for_each(|cell| write!(f, "<td>{}</td>", cell.unwrap_or_default()))?;
        }
        writeln!(f, "</tr></table></section>")
    }
}

fn score_title(name: &str) -> String {
    match name {
        "auc" => "AUC".into(),
        _ => name.chars().take(1).flat_map(char::to_uppercase).chain(name.chars().skip(1)).collect(),
    }
}

/// Rows with no value are left out.
fn table<'a>(
    f: &mut fmt::Formatter<'_>,
    title: &str,
    rows: impl IntoIterator<Item = (&'a str, String)>,
) -> fmt::Result {
    writeln!(f, "<section><h2>{title}</h2><table>")?;
    for (name, value) in rows.into_iter().filter(|row| !row.1.is_empty()) {
        writeln!(f, r#"<tr><th scope="row">{}</th><td>{}</td></tr>"#, Escaped(name), Escaped(&value))?;
    }
    writeln!(f, "</table></section>")
}

fn facts(command: &str, model: &Model) -> [(&'static str, String); 7] {
    let schema = &model.schema;
    [
        ("Last command", command.into()),
        ("Version", env!("CARGO_PKG_VERSION").into()),
        ("Dense parameters", whole_number(model.parameter_count() as u64)),
        ("Label", schema.label_name().unwrap_or_default().into()),
        ("Classes", first_names(&schema.class_names())),
        ("Features", first_names(&schema.dense_names())),
        ("Sparse slots", first_names(&schema.slot_names())),
    ]
}

fn first_names(names: &[impl Borrow<str>]) -> String {
    match names.len().saturating_sub(LISTED_NAMES) {
        0 => names.join(", "),
        more => format!("{} and {more} more", names[..LISTED_NAMES].join(", ")),
    }
}

/// The numbers of nested objects, as names and texts.
fn flatten(value: &Value) -> Vec<(String, String)> {
    let mut rows = Vec::new();
    for (key, value) in value.as_object().into_iter().flatten() {
        let key = key.replace('_', " ");
        rows.extend(flatten(value).into_iter().map(|(inner, text)| (format!("{key} {inner}"), text)));
        let text = |found| {
            if (1e3..1e15).contains(&found) { whole_number(f64::round(found) as u64) } else { number(found) }
        };
        rows.extend(value.as_f64().map(|found| (key, text(found))));
    }
    rows
}

/// Text that stays text, in an element or in a quoted attribute.
pub struct Escaped<'a>(&'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '&' => f.write_str("&amp;"),
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '"' => f.write_str("&quot;"),
            '\'' => f.write_str("&#39;"),
            _ if character.is_control() => f.write_char(' '),
            _ => f.write_char(character),
        })
    }
}

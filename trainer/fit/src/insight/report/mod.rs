//! `report.html`: one page, which needs no other file, for a person who must decide whether to trust a model.

mod axis;
mod chart;
mod columns;
mod confusion;
mod curves;
mod details;
mod page;
mod quality;
mod series;
mod text;
mod verdict;

use std::fmt::{self, Formatter};
use std::path::Path;

use anyhow::Result;

use self::confusion::Confusion;
use self::curves::History;
pub use self::page::{Findings, Page};
use self::text::name;
use super::assessment::outcomes::Task;

/// The page for the run in `folder`, whose curves are in the file `metrics`.
pub fn render(page: &Page<'_>, folder: &Path, metrics: &Path) -> Result<String> {
    let history = History::read(metrics, page.findings.summary, page.findings.course)?;
    let absolute = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
    let run = absolute.file_name().unwrap_or_default().to_string_lossy();
    Ok(fmt::from_fn(|f| write(f, page, &run, &history)).to_string())
}

fn write(f: &mut Formatter<'_>, page: &Page<'_>, run: &str, history: &History) -> fmt::Result {
    let run = name(run);
    writeln!(
        f,
        r#"<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="generator" content="oarlock {}"><title>Oarlock run: {run}</title>
<style>{}</style></head><body><h1>Oarlock run: {run}</h1>"#,
        env!("CARGO_PKG_VERSION"),
        include_str!("style.css")
    )?;
    page.write_verdict(f)?;
    let predictions =
        if page.is_scored_on_training_rows() { "Predictions on the training rows" } else { "Predictions" };
    part(f, predictions, |f| write_predictions(f, page))?;
    part(f, "Columns", |f| {
        page.findings.assessment.iter().try_for_each(|it| columns::importances(f, it))?;
        columns::readings(f, &page.description.model.schema)
    })?;
    part(f, "Training", |f| history.write(f, page.description.model.loss))?;
    part(f, "Details", |f| page.write_details(f))?;
    writeln!(f, "</body></html>")
}

/// A heading with its cards, if there are any.
fn part(
    f: &mut Formatter<'_>,
    title: &str,
    cards: impl Fn(&mut Formatter<'_>) -> fmt::Result,
) -> fmt::Result {
    match fmt::from_fn(cards).to_string() {
        cards if cards.is_empty() => Ok(()),
        cards => writeln!(f, "<h2>{title}</h2><div class=\"cards\">\n{cards}</div>"),
    }
}

fn write_predictions(f: &mut Formatter<'_>, page: &Page<'_>) -> fmt::Result {
    let Some(assessment) = page.findings.assessment.filter(|it| !it.outcomes.rows.is_empty()) else {
        return Ok(());
    };
    let (schema, outcomes) = (&page.description.model.schema, &assessment.outcomes);
    let classes = schema.class_names();
    match outcomes.task {
        Task::Own => quality::roc(f, outcomes, &["0", "1"]),
        Task::Amount(spread) => quality::amounts(f, outcomes, spread, schema.label_name()),
        Task::Classes(_) => {
            let confusion = Confusion::new(assessment, &classes);
            quality::roc(f, outcomes, &classes)?;
            quality::calibration(f, outcomes, &classes)?;
            confusion.write_matrix(f)?;
            confusion.write_mistakes(f)
        }
    }
}

//! How the loss and the scores moved during the training.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use anyhow::Result;
use oarlock_data::Loss;
use serde_json::json;

use super::axis::{Axis, LOGARITHMIC_RATIO};
use super::chart::{Captions, Chart, extent};
use super::series::{Point, Series};
use super::text::{counted, number, whole_number};
use crate::course::Course;
use crate::insight::lines::{self, Line};
use crate::summary::{Kept, Summary};

/// With fewer epochs, a point for each would hide the training curve's shape.
const FEWEST_EPOCHS_TO_AVERAGE: u64 = 8;
/// A shorter run's training curve has about this many points, if it has so many steps.
const TRAINING_POINTS: u64 = 100;
/// The kinds of rows that are scored: their name in the metrics, and on the page.
const KINDS: [(&str, &str); 2] = [("validation", "validation"), ("eval", "evaluation")];

pub struct History {
    steps_per_epoch: u64,
    last_step: u64,
    kept: Option<Kept>,
    loss: Series,
    rate: Series,
    /// By the kind of rows, and the score's name.
    scores: BTreeMap<(&'static str, String), Series>,
}

impl History {
    pub fn read(metrics: &Path, summary: &Summary, course: &Course) -> Result<Self> {
        let (last_step, kept) = summary.training.as_ref().map_or((0, None), |it| (it.steps as u64, it.kept));
        let steps_per_epoch = course.steps_per_epoch() as u64;
        let width = match last_step / steps_per_epoch {
            FEWEST_EPOCHS_TO_AVERAGE.. => steps_per_epoch,
            _ => (last_step / TRAINING_POINTS).max(1),
        };
        let (loss, rate) = (Series::new(width), Series::new((last_step / TRAINING_POINTS).max(1)));
        let mut history = Self { steps_per_epoch, last_step, kept, loss, rate, scores: BTreeMap::new() };
        lines::read(metrics, |line| {
            history.add(&line);
            Ok(())
        })?;
        // A run that stops within an epoch has its last scores only in the summary.
        let step = kept.map_or(last_step, |kept| kept.step as u64);
        let closing = json!({ "after_step": step, "eval": summary.eval, "validation": summary.validation });
        history.add(&serde_json::from_value(closing)?);
        Ok(history)
    }

    fn add(&mut self, line: &Line) {
        let Some(step) = line.step.or(line.after_step) else { return };
        line.loss.inspect(|&loss| self.loss.push(step, loss));
        line.lr.inspect(|&rate| self.rate.push(step, rate));
        for (kind, name, value) in line.scores() {
            let series = self.scores.entry((kind, name.into())).or_insert_with(|| Series::new(1));
            if series.points.last().is_none_or(|last| last.last_step < step) {
                series.push(step, value);
            }
        }
    }

    pub fn write(&self, f: &mut fmt::Formatter<'_>, loss: Loss) -> fmt::Result {
        let scored = |score: &str| {
            let curve = |(kind, name)| Some((name, self.scores.get(&(kind, score.to_owned()))?));
            Vec::from_iter(KINDS.into_iter().filter_map(curve))
        };
        let losses = [vec![("training", &self.loss)], scored("loss")].concat();
        let meaning = match loss {
            Loss::Mse => "Mean squared error",
            Loss::Own => "The model's own loss",
            _ => "Log loss",
        };
        self.chart(f, "Loss", &format!("{meaning}; lower is better"), &losses)?;
        let scores = [("auc", "AUC"), ("accuracy", "Accuracy"), ("r2", "R²")];
        let main = scores.into_iter().find(|(score, _)| !scored(score).is_empty());
        for (score, title) in main.into_iter().chain([("gauc", "AUC within groups"), ("ndcg", "NDCG at 10")])
        {
            self.chart(f, title, "Higher is better", &scored(score))?;
        }
        self.chart(f, "Learning rate", "Size of the updates", &[("training", &self.rate)])
    }

    /// Each curve's name is also its class in the style sheet.
    fn chart(
        &self,
        f: &mut fmt::Formatter<'_>,
        title: &str,
        y: &str,
        curves: &[(&str, &Series)],
    ) -> fmt::Result {
        if curves.iter().all(|(_, series)| series.points.len() < 2) {
            return Ok(());
        }
        let is_by_epoch = self.last_step > self.steps_per_epoch;
        let unit = if is_by_epoch { self.steps_per_epoch as f64 } else { 1.0 };
        let (least, most) = extent(curves.iter().flat_map(|curve| &curve.1.points).map(|point| point.mean));
        // A training loss that falls to nothing must not flatten the other curves, which tell more.
        let judged = curves.last().into_iter().flat_map(|curve| &curve.1.points).map(|point| point.mean);
        let is_steep = title == "Loss" && most / extent(judged).0 >= LOGARITHMIC_RATIO;
        let (values, mut note) = (Axis::of_values(least, most, is_steep), String::new());
        if values.is_logarithmic {
            note += "The scale is logarithmic. ";
        }
        let mut chart = Chart::new(Axis::of_counts(self.last_step as f64 / unit), values);
        for &(name, series) in curves.iter().filter(|(_, series)| !series.points.is_empty()) {
            let (points, at) =
                (series.points.iter(), |point: &Point, value| [point.middle_step() / unit, value]);
            if series.width > 1 && title == "Loss" {
                let lows = points.clone().rev().map(|point| at(point, point.least));
                chart.area(name, points.clone().map(|point| at(point, point.most)).chain(lows));
                let values =
                    counted(series.width as usize, if name == "training" { "step" } else { "score" });
                note += &format!("Each {name} point is the mean of {values}, and the band is their range. ");
            }
            chart.key(name, name);
            chart.line(name, points.clone().map(|point| at(point, point.mean)));
            let said = |point: &Point| format!("{name}, {}: {}", self.span(point), number(point.mean));
            chart.dots(name, points.map(|point| (at(point, point.mean), said(point))));
        }
        if let Some(kept) = self.kept.filter(|_| is_by_epoch) {
            chart.upright(
                kept.step as f64 / unit,
                &format!("kept: epoch {}", whole_number(kept.epoch as u64)),
            );
        }
        chart.write(
            f,
            Captions { title, x: if is_by_epoch { "Epoch" } else { "Step" }, y, note: note.trim_end() },
        )
    }

    /// When a point was: in epochs if it ends with one.
    fn span(&self, point: &Point) -> String {
        let (noun, unit) = match point.last_step % self.steps_per_epoch {
            0 => ("epoch", self.steps_per_epoch),
            _ => ("step", 1),
        };
        match [point.first_step, point.last_step].map(|step| whole_number(step.div_ceil(unit))) {
            [first, last] if first == last => format!("{noun} {first}"),
            [first, last] => format!("{noun}s {first} to {last}"),
        }
    }
}

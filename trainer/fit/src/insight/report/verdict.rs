//! The top of the page: what the model predicts, on which rows it was scored, and how it did.

use std::collections::BTreeMap;
use std::fmt::{self, Formatter};

use oarlock_data::Loss;

use super::page::Page;
use super::text::{counted, first_of, marked, number, number_to, percent, whole_number};
use crate::insight::assessment::outcomes::{Guess, Verdict};
use crate::insight::assessment::{Assessment, Basis};
use crate::metrics::Scores;

/// More classes than this are counted, not named.
const NAMED_CLASSES: usize = 6;
/// A column with this share of new values is worth a word.
const NOTABLE_UNKNOWN_SHARE: f64 = 0.05;
const ADVICE: &str = "To get a verdict, train again with <code>--validation 0.1</code>, which holds out a tenth of \
    the rows, or give other labelled rows with <code>--eval-data FILE</code>.";

impl Page<'_> {
    pub(super) fn write_verdict(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, r#"<section class="summary"><p>{}</p>"#, self.purpose())?;
        let Some(assessment) = self.findings.assessment else {
            let verdict = "Not tested: no rows were held out, so nothing here shows how it does on new rows.";
            return writeln!(f, r#"<p class="verdict unclear">{verdict}</p><p>{ADVICE}</p></section>"#);
        };
        let guess = assessment.outcomes.guess();
        let (class, verdict) = match guess.as_ref().map(|guess| guess.verdict) {
            _ if self.is_scored_on_training_rows() => (
                "unclear",
                "Not tested: these are training scores, which do not show how it does on new rows.",
            ),
            Some(Verdict::Better) => ("better", "It does better than a constant guess, by more than chance."),
            Some(Verdict::Unclear) => ("unclear", "It does not do clearly better than a constant guess."),
            Some(Verdict::Worse) => ("worse", "It does worse than a constant guess: its loss is higher."),
            Some(Verdict::TooFewRows) => ("unclear", "These are too few rows to judge it by."),
            Some(Verdict::NothingToPredict) => {
                ("unclear", "These rows all have the same label, so they cannot show what it has learnt.")
            }
            None if assessment.scores.loss.is_nan() => {
                ("unclear", "Not tested: these rows all have the weight 0.")
            }
            None => ("unclear", "It has its own loss, so there is no constant guess to compare that with."),
        };
        writeln!(f, "<p>{}</p>", self.rows(assessment))?;
        writeln!(f, r#"<p class="verdict {class}">{verdict}</p></section>"#)?;
        self.write_scores(f, &assessment.scores, guess.as_ref())?;
        writeln!(f, r#"<p class="note">{}</p>"#, self.remarks(assessment, guess.as_ref()).join(" "))
    }

    fn purpose(&self) -> String {
        let (model, classes) = (&self.description.model, self.description.model.schema.class_names());
        let label = model.schema.label_name().map_or("the label".into(), marked);
        let what = match &classes[..] {
            _ if model.loss == Loss::Own => "was trained on its own loss".to_owned(),
            [] => format!("predicts {label}, an amount"),
            [all @ .., last] if classes.len() <= NAMED_CLASSES => {
                let all = Vec::from_iter(all.iter().map(|class| marked(class)));
                format!("predicts whether {label} is {} or {}", all.join(", "), marked(last))
            }
            _ => format!("predicts {label}, one of {} classes", whole_number(classes.len() as u64)),
        };
        let Some(totals) = self.findings.summary.training.as_ref().filter(|totals| totals.steps > 0) else {
            return format!("This model {what}. This run has not trained it: no update was made.");
        };
        let (rows, per_epoch) =
            (counted(self.findings.course.rows, "row"), self.findings.course.steps_per_epoch());
        let length = match totals.steps % per_epoch {
            0 => counted(totals.steps / per_epoch, "epoch"),
            _ => format!("{} epochs", number_to(totals.steps as f64 / per_epoch as f64, 3)),
        };
        let kept = totals.kept.filter(|_| totals.steps > per_epoch).map(|kept| {
            format!(
                ", and kept the weights of epoch {}, which validated best",
                whole_number(kept.epoch as u64)
            )
        });
        format!("This model {what}. It trained on {rows} for {length}{}.", kept.unwrap_or_default())
    }

    fn rows(&self, Assessment { basis, scores, .. }: &Assessment) -> String {
        let rows = format!("<b>{}</b>", counted(scores.rows, "row"));
        match (basis, self.folds()) {
            _ if self.is_scored_on_training_rows() => {
                format!(
                    "It was scored on {rows} of evaluation data, but those are its training rows. {ADVICE}"
                )
            }
            (Basis::Evaluation(_), _) => {
                format!("It was scored on {rows} of evaluation data, which had no say in its weights.")
            }
            (Basis::Validation, None) => {
                format!("It was scored on {rows} that were held out of its training.")
            }
            (Basis::Validation, Some(folds)) => format!(
                "It is the mean of {folds} networks, each of which held out other rows. It was scored on {rows}, each \
                 by the network that had not trained on it."
            ),
        }
    }

    fn write_scores(&self, f: &mut Formatter<'_>, scores: &Scores, guess: Option<&Guess>) -> fmt::Result {
        let classes = self.description.model.schema.class_names();
        let [negative, positive] = [0, 1].map(|at| marked(classes.get(at).unwrap_or(&["0", "1"][at])));
        let ranks = format!("How often a {positive} row ranks above a {negative} row");
        let (decimals, loss) = (|value: f64| format!("{value:.3}"), guess.map(|guess| guess.loss));
        let (loss_title, loss_meaning) = match self.description.model.loss {
            Loss::Own => ("Loss", "The model's own; lower is better"),
            _ => ("Log loss", "The error of the probabilities; lower is better"),
        };
        let r2 = |value: f64| if value > -10.0 { decimals(value) } else { number(value) };
        let tiles = [
            ("AUC", scores.auc.map(decimals), Some("0.500".into()), &*ranks),
            (
                "Accuracy",
                scores.accuracy.filter(|it| it.is_finite()).map(percent),
                guess.and_then(|guess| guess.accuracy).map(percent),
                "How often the likeliest class is right",
            ),
            ("R²", scores.r2.map(r2), Some("0".into()), "The share of the variation that it explains"),
            (
                "Mean error (MAE)",
                scores.mae.map(number),
                guess.and_then(|guess| guess.mae).map(number),
                "How far off a prediction is, on average",
            ),
            (
                "Root mean square error",
                scores.rmse.map(number),
                loss.map(|loss| number(loss.sqrt())),
                "The same, with large misses counting more",
            ),
            (loss_title, scores.rmse.is_none().then(|| number(scores.loss)), loss.map(number), loss_meaning),
            (
                "AUC within groups",
                scores.gauc.map(decimals),
                Some("0.500".into()),
                "The mean of the groups' AUCs",
            ),
            ("NDCG at 10", scores.ndcg.map(decimals), None, "How good each group's first ten are; 1 is best"),
        ];
        writeln!(f, r#"<dl class="scores">"#)?;
        for (title, value, constant, meaning) in tiles {
            let Some(value) = value else { continue };
            let constant =
                constant.map(|it| format!(" <span>constant guess: {it}</span>")).unwrap_or_default();
            writeln!(
                f,
                r#"<div><dt>{title}</dt><dd><b>{value}</b>{constant}</dd><dd class="note">{meaning}</dd></div>"#
            )?;
        }
        writeln!(f, "</dl>")
    }

    /// What a careful reader should know of the scores.
    fn remarks(&self, assessment: &Assessment, guess: Option<&Guess>) -> Vec<String> {
        let (model, mut remarks) = (&self.description.model, Vec::new());
        remarks.extend(guess.map(|guess| match model.schema.class_names().get(guess.value as usize) {
            Some(class) => format!(
                "The constant guess always says {}, with each class's share of these rows as its probability.",
                marked(class)
            ),
            None => format!("The constant guess always says {}, these rows' mean.", number(guess.value)),
        }));
        if assessment.has_weights {
            remarks.push("Each row counts by its weight.".into());
        }
        if self.description.started_from.is_some() {
            remarks.push(
                "It started from earlier weights: if those trained on these rows, it is no test.".into(),
            );
        }
        if assessment.basis == Basis::Validation {
            let steps = self.findings.summary.training.as_ref().map_or(0, |totals| totals.steps);
            if steps > self.findings.course.steps_per_epoch() {
                remarks.push("These rows also chose the epoch, which flatters the scores a little.".into());
            }
            if self.folds().is_some() {
                remarks.push("The mean of the networks tends to do a little better than each alone.".into());
            }
            if model.sampling.is_some_and(|sampling| sampling.rate < 1.0) {
                remarks.push("Like the training data, they have only a share of the negative rows.".into());
            }
        }
        let shares = serde_json::to_value(&assessment.scores.unknown_keys).and_then(serde_json::from_value);
        let shares: BTreeMap<String, f64> = shares.unwrap_or_default();
        let notable = shares.iter().filter(|(_, share)| **share >= NOTABLE_UNKNOWN_SHARE);
        let notable =
            Vec::from_iter(notable.map(|(name, &share)| format!("{} {}", marked(name), percent(share))));
        if !notable.is_empty() {
            remarks.push(format!("Values that the model has never seen: {}.", first_of(&notable)));
        }
        remarks
    }

    /// The number of networks, if each was judged on its own fold of the rows.
    fn folds(&self) -> Option<usize> {
        let held_out = self.description.settings.get(crate::settings::HOLDOUT_SETTING)?;
        held_out.strip_suffix(" folds")?.parse().ok()
    }
}

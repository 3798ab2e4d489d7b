//! Training: from a configuration to a plan, to a compiled step, through the loop of updates to a saved run.
//! Every rank goes through it, and the first alone writes.

mod agreement;
mod announce;
mod best;
mod elastic;
mod facts;
mod journal;
mod keeper;
mod ledger;
mod objective;
#[cfg(test)]
mod on_gpus;
mod passes;
mod pause;
mod plan;
mod repeats;
mod shuffle;
mod trace;
mod trainer;
mod updates;

use std::path::Path;

use anyhow::Result;
use oarlock_data::DataOptions;
use oarlock_messages::ensure_usage;

use crate::config::Config;
use crate::description::Description;
use crate::holdout::Holdout;
use crate::insight::{Assessor, Basis, Findings};
use crate::observer::{AlreadyTrained, Cancel, Cancelled, Observer};
use crate::ranks::{Elastic, Ranks, wait_for_readers};
use crate::run_folder::{self, Checkpoint, Destination, RunWriter, parent_keys, start_digest};
use crate::sparse::Store;
use crate::summary::{Summary, Totals};
use crate::trained::TrainedModel;
use crate::weights;
use announce::announce;
use pause::Pauses;
pub use plan::{Found, Plan};
use repeats::{Role, Verdict};
pub use trainer::Trainer;
use updates::{Caller, Trained};

/// What [`fit`] gives.
#[non_exhaustive]
pub struct Fitted {
    /// How much was trained, and how well the model scores.
    pub summary: Summary,
    /// The model, ready to evaluate and predict.
    pub model: TrainedModel,
}

/// Trains a model on `data`, and saves the run if `config` names a folder.
///
/// If the environment makes this process one of a job's ranks, it first meets the others, which must make the
/// same call.
///
/// # Errors
///
/// Three kinds can be told from the rest with [`anyhow::Error::downcast_ref`]: a
/// [`UsageError`](crate::UsageError) for options that cannot work, [`Cancelled`], and [`AlreadyTrained`].
pub fn fit(
    config: &Config,
    data: &DataOptions,
    observer: &mut dyn Observer,
    cancel: &Cancel,
) -> Result<Fitted> {
    config.check(data)?;
    trace::check(config, data)?;
    let (mut data, cancel) = (data.clone(), &cancel.listener());
    data.read.cancel = cancel.clone();
    if let Some(job) = Elastic::enter(config)? {
        return elastic::fit(config, &data, &job, Caller { observer, cancel });
    }
    let (data, ranks) = (&data, Ranks::join(config)?);
    let mut fitted = fit_as_rank(config, data, &ranks, Caller { observer, cancel }).inspect_err(|error| {
        let is_agreed = error.downcast_ref().is_some_and(|cancelled: &Cancelled| cancelled.is_agreed);
        if !is_agreed && !error.is::<AlreadyTrained>() {
            ranks.give_up(error);
        }
    })?;
    fitted.model.ranks = ranks;
    Ok(fitted)
}

fn fit_as_rank(config: &Config, data: &DataOptions, ranks: &Ranks, mut caller: Caller<'_>) -> Result<Fitted> {
    let Request { asked, if_new, is_in_place } = Request::of(config, data);
    if_new.iter().filter(|_| ranks.is_first()).try_for_each(run_folder::check_writable)?;
    let found = asked.as_ref().map(run_folder::resume_point).transpose()?.flatten();
    let plan = Plan::new(config, data, ranks, Found { checkpoint: found.as_ref(), is_in_place })?;
    ranks.agree(|| Ok(agreement::places(&plan.places)))?;
    let checkpoint = plan.checkpoint;
    let out = if checkpoint.is_some() { asked } else { if_new }.filter(|_| ranks.is_first());

    let role = Role { speaks: ranks.is_first(), writes: out.is_some() };
    let verdict = repeats::examine(&plan, config, role)?;
    wait_for_readers(plan.train.peers())?;
    let lineage = match verdict {
        Verdict::Train(lineage) => lineage.map(|lineage| *lineage),
        Verdict::AlreadyTrained(said) => {
            ensure_usage!(is_in_place, "{said}, and a day's rows count once: use that run as it is");
            return Err(agree_on_retry(&said, out, ranks)?.into());
        }
    };
    let (earlier_run, settings) =
        (plan.earlier_run.as_ref().map(|run| run.folder.clone()), plan.settings.clone());
    let (mut trainer, train) = Trainer::compile(plan, config, ranks)?;
    ranks.agree(|| agreement::before_training(config, &trainer, &train))?;
    let started_from = out.map(|_| started_from(config, checkpoint, is_in_place)).transpose()?.flatten();
    let (recipe, model) = (trainer.recipe.clone(), trainer.model.clone());
    let description = Description { settings, started_from, recipe, model, lineage };
    let mut run = out.map(|out| RunWriter::create(&out, &description, checkpoint)).transpose()?;
    if let (Some(out), Some(parent), Some(earlier_run)) = (out, description.parent(), earlier_run) {
        parent_keys::write(parent, &earlier_run, out.folder)?;
    }
    if ranks.is_first() {
        announce(&trainer, &train, config, out.is_some_and(|out| out.resume));
    }

    trace::start(&config.trace, &mut trainer.runtime);
    let trained = updates::train(&mut trainer, train, config, ranks, run.as_mut(), &mut caller);
    // A trace that cannot be written fails the run, but only once that is saved.
    let traced = trace::finish(&config.trace, &mut trainer.runtime);
    let (mut trained, _reprieve) = (trained?, pause::reprieve(caller.cancel, ranks.size() > 1));
    let saved_step = run.is_some().then_some(trained.totals.steps);
    let closed = close(&mut trainer, &mut trained.totals, ranks);
    let summary =
        closed.and_then(|()| conclude(&mut trainer, trained, config, ranks, run)).map_err(|mut error| {
            error.downcast_mut().into_iter().for_each(|it: &mut Cancelled| it.saved_step = saved_step);
            error
        })?;
    out.iter().for_each(|out| parent_keys::remove_others(out.folder, description.parent()));
    caller.observer.finished(&summary).and(traced)?;

    let Trainer { runtime, store, .. } = trainer;
    let files = config.run.out.as_deref().map(run_folder::files).unwrap_or_default();
    Ok(Fitted { summary, model: TrainedModel { description, runtime, store, ranks: Ranks::Alone, files } })
}

/// What is asked of the run's folder.
struct Request<'a> {
    asked: Option<Destination<'a>>,
    /// What holds unless a checkpoint is resumed.
    if_new: Option<Destination<'a>>,
    /// Whether `--out` is the `--init-from` folder too.
    is_in_place: bool,
}

impl<'a> Request<'a> {
    fn of(config: &'a Config, data: &DataOptions) -> Self {
        let asked = Destination::of(config, data);
        let is_in_place = is_same_folder(config.model.init_from.as_deref(), config.run.out.as_deref());
        // In place, what `--resume` finds may be the earlier run, which the new one is to replace.
        let if_new = asked.map(|asked| if is_in_place && asked.resume { asked.replacing() } else { asked });
        Self { asked, if_new, is_in_place }
    }
}

fn started_from(config: &Config, resumed: Option<&Checkpoint>, is_in_place: bool) -> Result<Option<String>> {
    match resumed.filter(|_| is_in_place) {
        // The start may have been replaced by this very run.
        Some(checkpoint) => Ok(checkpoint.origin.description.started_from.clone()),
        None => start_digest(&config.model, resumed),
    }
}

/// What needs the last weights and table as they are.
fn close(trainer: &mut Trainer, totals: &mut Totals, ranks: &Ranks) -> Result<()> {
    ranks.agree(|| agreement::after_training(trainer))?;
    trainer.judge_last(totals)
}

/// Keeps the best weights, shrinks the table if that was asked for, scores the final model, and saves the run.
fn conclude(
    trainer: &mut Trainer,
    Trained { totals, scores }: Trained,
    config: &Config,
    ranks: &Ranks,
    run: Option<RunWriter<'_>>,
) -> Result<Summary> {
    let has_gone_back = trainer.keep_best(&totals, config, ranks)?;
    let Trainer { model, runtime, store, eval, other_data, course, best, .. } = trainer;
    let store = store.as_ref();
    store.iter().try_for_each(|store| store.finish(&config.table, ranks.is_first()))?;
    let has_changed = has_gone_back || config.table.shrink;
    *other_data = eval.take().map(|rows| Holdout::of_other_data(model, rows)).or(other_data.take());
    let mut held_out = best.as_mut().map(|best| &mut best.holdout);

    // Only a run's folder shows the assessment. One rank has that, but all take part.
    let keeps_run = Pauses::new(runtime, config, &Cancel::new(), run.is_some(), totals.steps)?.keeps_run;
    let trained_rows = totals.steps.saturating_mul(course.update_rows.min(course.rows));
    let assessor = Assessor { runtime, store, course, seed: config.seed, trained_rows };
    let assessment = keeps_run.then(|| assessor.assess(other_data.as_mut(), held_out.as_deref_mut()));
    let assessment = assessment.transpose()?.flatten();

    let (eval, validation) = match &assessment {
        Some(it) if it.basis != Basis::Validation => (Some(it.scores.clone()), None),
        it => (scores.filter(|_| !has_changed), it.as_ref().map(|it| it.scores.clone())),
    };
    let mut score = |known: Option<_>, rows: Option<&mut Holdout>| {
        known.map(Ok).or_else(|| Some(rows?.score(runtime, store, course.batch))).transpose()
    };
    let summary = Summary {
        training: Some(totals),
        eval: score(eval, other_data.as_mut())?,
        validation: score(validation, held_out)?,
        table: store.map(Store::summary).transpose()?,
        importances: assessment.iter().flat_map(|it| it.importances.columns.clone()).collect(),
    };
    if let Some(run) = run {
        let files = weights::files(model, runtime, model.table().is_none())?;
        let findings = Findings { summary: &summary, course, assessment: assessment.as_ref() };
        run.finish(&files, store.filter(|_| has_changed), findings)?;
    }
    Ok(summary)
}

fn is_same_folder(one: Option<&Path>, other: Option<&Path>) -> bool {
    let [one, other] = [one, other].map(|folder| folder?.canonicalize().ok());
    one.is_some() && one == other
}

/// The folder already holds what was asked for, and every rank must have found the same.
fn agree_on_retry(said: &str, out: Option<Destination<'_>>, ranks: &Ranks) -> Result<AlreadyTrained> {
    ranks.agree(|| Ok(vec![("the day's data", "already trained".into())]))?;
    let Some(out) = out else { return Ok(AlreadyTrained { summary: None, message: said.to_owned() }) };
    let message = format!("{said}, so {} stays as it is", out.folder.display());
    Ok(AlreadyTrained { summary: Some(run_folder::stored_summary(out.folder)?.to_string()), message })
}

//! Keeping a click model from counting rows twice, and recording those that this run counts.

use anyhow::Result;
use oarlock_data::Source;
use oarlock_messages::{UsageError, ensure_usage, note};

use super::plan::Plan;
use crate::config::Config;
use crate::lineage::{Counted, History, LEAK, Lineage, Repeat, Scan, reads_clicks};
use crate::run_folder::{Checkpoint, Origin};
use crate::settings::{data_of, date_of};
use crate::sparse::check_date;

pub enum Verdict {
    /// The run goes ahead. A dense model has no lineage, nor has a resumed run of format 1.
    Train(Option<Box<Lineage>>),
    /// The `--init-from` run has counted exactly this data for this date. The text says so.
    AlreadyTrained(String),
}

/// Who this rank is in the run.
#[derive(Clone, Copy)]
pub struct Role {
    pub speaks: bool,
    pub writes: bool,
}

pub fn examine(plan: &Plan<'_>, config: &Config, role: Role) -> Result<Verdict> {
    match (plan.model.table(), plan.checkpoint) {
        (None, _) => Ok(Verdict::Train(None)),
        (Some(_), Some(checkpoint)) => resume(plan, checkpoint, role),
        (Some(_), None) => begin(plan, config, role),
    }
}

fn begin(plan: &Plan<'_>, config: &Config, role: Role) -> Result<Verdict> {
    let earlier = plan.earlier_run.as_ref();
    let mut history = earlier.map_or_else(|| History::new(&plan.model), |run| run.description.history());
    let table_date = earlier.map(|run| run.table_header()).transpose()?.and_then(|header| header.date);
    let given = config.table.day();
    let (date, trains) = (given.or(table_date), plan.course.total_steps > 0);
    let has_date_come = given.is_some() && history.counted.iter().any(|counted| counted.date == given);
    check_one_epoch(plan)?;
    let scan = (trains && (reads_clicks(&plan.model) || has_date_come || (role.writes && date.is_some())))
        .then(|| scan_training_data(plan, &history))
        .transpose()?;
    if let Some(scan) = &scan
        && let Some(retry) = check_new(plan, scan, &history, given)?
    {
        return Ok(Verdict::AlreadyTrained(retry));
    }
    check_date(&config.table, table_date)?;
    if !reads_clicks(&plan.model) {
        history.forget_rows_before(date);
    }
    history.counted.extend(scan.map(|scan| as_counted(plan, scan, date, plan.course.total_steps)));
    let is_own_data_listed = trains && (reads_clicks(&plan.model) || date.is_some());
    check_evaluation(plan, &history)?;
    let parent = earlier.filter(|_| role.writes).map(Origin::as_parent).transpose()?;
    Ok(Verdict::Train(Some(Box::new(Lineage { parent, history, is_own_data_listed }))))
}

fn resume(plan: &Plan<'_>, checkpoint: &Checkpoint, role: Role) -> Result<Verdict> {
    let Some(mut lineage) = checkpoint.origin.description.lineage.clone() else {
        if role.speaks && reads_clicks(&plan.model) && plan.course.total_steps > plan.course.steps_per_epoch()
        {
            note(format_args!("warning: this run began when a second epoch was allowed, but {LEAK}"));
        }
        return Ok(Verdict::Train(None));
    };
    check_one_epoch(plan)?;
    let steps = plan.course.total_steps.max(checkpoint.totals.steps);
    if lineage.is_own_data_listed {
        if let Some(own) = lineage.history.counted.last_mut() {
            own.is_partial = steps < plan.course.steps_per_epoch();
        }
    } else if steps > 0 {
        // A run of no steps is now extended, so its rows are counted after all.
        let date = checkpoint.origin.table_header()?.date;
        if reads_clicks(&plan.model) || date.is_some() {
            let scan = scan_training_data(plan, &lineage.history)?;
            let retry = check_new(plan, &scan, &lineage.history, date_of(&plan.settings))?;
            retry.map_or(Ok(()), |retry| Err(UsageError(retry)))?;
            lineage.history.counted.push(as_counted(plan, scan, date, steps));
            lineage.is_own_data_listed = true;
        }
    }
    check_evaluation(plan, &lineage.history)?;
    Ok(Verdict::Train(Some(Box::new(lineage))))
}

fn check_one_epoch(plan: &Plan<'_>) -> Result<()> {
    let (steps, most) = (plan.course.total_steps, plan.course.steps_per_epoch());
    ensure_usage!(
        !reads_clicks(&plan.model) || steps <= most,
        "{steps} steps go into a second epoch, and {LEAK}: train for --epochs 1 ({most} steps), or without --cvm"
    );
    Ok(())
}

fn scan_training_data(plan: &Plan<'_>, history: &History) -> Result<Scan> {
    let scan = history.scan(&plan.train)?;
    if let Some(row) = scan.repeated_row.filter(|_| reads_clicks(&plan.model)) {
        return Err(UsageError(format!(
            "{}: the rows up to row {row} repeat earlier ones, as if a file were there twice, and {LEAK}",
            plan.train.name()
        ))
        .into());
    }
    Ok(scan)
}

fn as_counted(plan: &Plan<'_>, scan: Scan, date: Option<u32>, steps: usize) -> Counted {
    Counted {
        date,
        data: data_of(&plan.settings).to_owned(),
        fingerprint: Some(scan.fingerprint),
        is_partial: steps < plan.course.steps_per_epoch(),
    }
}

/// Refuses rows that may not be counted again. If they are just those of an earlier run for the same `date`,
/// this is a retry, and it gives the words for that.
fn check_new(plan: &Plan<'_>, scan: &Scan, history: &History, date: Option<u32>) -> Result<Option<String>> {
    let (name, data) = (plan.train.name(), data_of(&plan.settings));
    let repeats: Vec<_> =
        history.counted.iter().filter_map(|it| Some((it, it.repeat(data, scan)?))).collect();
    let is_same_day = |counted: &Counted| date.is_some() && counted.date == date;
    if let Some((counted, _)) = repeats.iter().find(|(it, how)| is_same_day(it) && *how == Repeat::Whole) {
        return Ok(Some(format!("the --init-from run has already trained on {name}{}", counted.when())));
    }
    let Some((counted, _)) = repeats.iter().rfind(|(it, _)| reads_clicks(&plan.model) || is_same_day(it))
    else {
        return Ok(None);
    };
    let harm = if reads_clicks(&plan.model) { LEAK } else { "this --date would count them twice" };
    let advice = if counted.is_partial { "finish that run with --resume" } else { "give only the new rows" };
    let when = counted.when();
    Err(UsageError(format!("{name} has rows that were already trained on{when}, and {harm}: {advice}"))
        .into())
}

/// `history` includes this run's own rows.
fn check_evaluation(plan: &Plan<'_>, history: &History) -> Result<()> {
    let Some(eval) = plan.eval.as_ref().filter(|_| reads_clicks(&plan.model)) else { return Ok(()) };
    let scan = history.scan(eval)?;
    history.check_unseen(eval, &scan)?;
    // The training data's samples may all miss a small part of it, so that part is sought there too.
    if plan.course.total_steps > 0 && is_small_beside(eval, &plan.train) {
        let is_shared = history.finds(&scan, &plan.train)?;
        let (eval, train) = (eval.name(), plan.train.name());
        ensure_usage!(!is_shared, "{eval} has rows of {train}, and {LEAK}: evaluate on other rows");
    }
    Ok(())
}

fn is_small_beside(part: &Source, whole: &Source) -> bool {
    part.rows() < whole.rows() / 16
}

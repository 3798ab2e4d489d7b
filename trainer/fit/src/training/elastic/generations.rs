//! From one generation to the next: what ended it, and whether the job goes on.

use anyhow::{Error, Result, anyhow};
use oarlock_messages::{counted, note};
use oarlock_rendezvous::{Ending, Generation, Membership, Regrouped};

use super::holder::Holder;
use super::relay::Relay;
use super::session::Session;
use crate::observer::{AlreadyTrained, Cancel, Cancelled, Observer};
use crate::ranks::Ranks;
use crate::run_folder;
use crate::summary::Summary;
use crate::trained::TrainedModel;
use crate::training::Fitted;
use crate::training::keeper::Regroup;
use crate::training::pause::reprieve;
use crate::training::trainer::Trainer;

/// So many generations in a row may fail with no rank lost and no update gained. A newcomer gives up sooner, as
/// the fault is probably its own.
const MOST_STRIKES: usize = 4;
const NEWCOMERS_STRIKES: usize = 2;

/// A generation that has done its work. The job has finished once the first rank says so.
struct Done {
    trainer: Trainer,
    summary: Summary,
    traced: Result<()>,
    ranks: Ranks,
}

/// A generation that has not.
struct Broken {
    error: Error,
    /// Whether all its ranks had the state and were connected.
    was_working: bool,
}

/// Takes part in every generation until the job is over. `None` if the others have given this rank up.
pub fn go_through(
    mut holder: Holder<'_>,
    membership: &mut Membership<'_>,
    relay: &mut Relay<'_>,
    cancel: &Cancel,
) -> Result<Option<Fitted>> {
    let (mut done, mut setback, mut strikes, mut as_member) = (None::<Done>, None::<Error>, 0, None);
    loop {
        let standing = holder.standing();
        let regrouped = membership.regroup(standing, &|| Ok(cancel.check()?));
        let regrouped = regrouped.map_err(|error| unable_to_regroup(&holder, error, setback.as_ref()))?;
        let mut generation = match (regrouped, done.take()) {
            (Regrouped::Over(Ending::Finished), Some(done)) => return finish(&holder, done, relay).map(Some),
            (Regrouped::Over(ending), _) => return Err(error_for(ending)),
            (Regrouped::GivenUp, _) => return Ok(None),
            (Regrouped::Into(generation), done) => {
                if let Some(Done { trainer, ranks, .. }) = done {
                    ranks.give_up(&Regroup.into());
                    holder.take_back(trainer);
                }
                generation
            }
        };
        // From here on, this rank stops only where all have agreed to.
        as_member.get_or_insert_with(|| reprieve(cancel, true));
        if generation.own == 0 {
            relay.news = Some(tell(&generation, setback.as_ref()));
        }
        if !generation.lost.is_empty() {
            strikes = 0;
        }

        let Broken { error, was_working } =
            match take_part(&mut holder, membership, &mut generation, relay, cancel) {
                Ok(finished) => {
                    if generation.own == 0 {
                        membership.end(Ending::Finished)?;
                    }
                    (done, setback) = (Some(finished), None);
                    continue;
                }
                Err(broken) => broken,
            };
        if error.is::<Regroup>() {
            (setback, strikes) = (None, 0);
            continue;
        } else if let Some(stopped @ Cancelled { is_agreed: true, .. }) = error.downcast_ref() {
            let too_few = generation.is_too_small.then(|| too_few(&holder, &generation));
            // Whoever misses this finds the others gone.
            let _ = membership.end(too_few.clone().map_or(Ending::Stopped(stopped.code), Ending::Failed));
            return Err(too_few.map_or(error, Error::msg));
        }
        let error = with_real_folder(&holder, error);
        let fault =
            generation.fault(&error).map_err(|store| unable_to_regroup(&holder, store, Some(&error)))?;
        let starts = generation.members.iter().all(|peer| peer.standing.is_none());
        strikes = if standing.is_some() && holder.standing() > standing { 1 } else { strikes + 1 };
        if !starts && !holder.has_worked && fault.is_some() && strikes >= NEWCOMERS_STRIKES {
            return Err(error);
        }
        let is_hopeless = || (strikes >= MOST_STRIKES).then(|| format!("the ranks fail to go on: {error:#}"));
        if let Some(reason) = fault.filter(|_| was_working || starts).or_else(is_hopeless) {
            // Another rank may have ended the job first, or the others have gone on without this one.
            if membership.end(Ending::Failed(reason))? {
                return Err(with_numbering(&generation, error));
            }
        }
        setback = Some(error);
    }
}

fn take_part(
    holder: &mut Holder<'_>,
    membership: &mut Membership<'_>,
    generation: &mut Generation,
    relay: &mut Relay<'_>,
    cancel: &Cancel,
) -> Result<Done, Broken> {
    let unready = |error| Broken { error, was_working: false };
    let job = generation.meet().map_err(unready)?;
    let ranks = holder.job.connect(holder.prepared.config, generation, &job).map_err(unready)?;
    let own = holder.job.started_as.rank();
    let leave = |error: &Error| {
        if error.is::<Regroup>() {
            generation.disband();
        }
        if !error.is::<Cancelled>() {
            job.give_up(&format!("rank {own} gave up: {error:#}"));
            ranks.give_up(error);
        }
    };
    let trainer = holder.align(membership, generation, &job, &ranks).and_then(|()| holder.trainer(&ranks));
    let mut trainer = trainer.inspect_err(leave).map_err(unready)?;
    holder.has_worked = true;
    match holder.work(&mut trainer, Session { generation, ranks: &ranks, relay, cancel }) {
        Ok((summary, traced)) => Ok(Done { trainer, summary, traced, ranks }),
        Err(error) => {
            leave(&error);
            holder.take_back(trainer);
            Err(Broken { error, was_working: true })
        }
    }
}

fn finish(holder: &Holder<'_>, done: Done, relay: &mut Relay<'_>) -> Result<Fitted> {
    let Done { trainer: Trainer { runtime, store, .. }, summary, traced, ranks } = done;
    relay.finished(&summary).and(traced)?;
    let files = holder.prepared.config.run.out.as_deref().map(run_folder::files).unwrap_or_default();
    let description = holder.prepared.description.clone();
    Ok(Fitted { summary, model: TrainedModel { description, runtime, store, ranks, files } })
}

/// For a rank that had no part in the job's ending.
pub fn error_for(ending: Ending) -> Error {
    match ending {
        Ending::Finished => {
            note("The other ranks have finished the job");
            AlreadyTrained { summary: None, message: "the other ranks have finished the job".into() }.into()
        }
        Ending::Stopped(code) => Cancelled { code, saved_step: None, is_agreed: true }.into(),
        Ending::Failed(reason) => anyhow!("the job has failed: {reason}"),
    }
}

fn named(ranks: impl IntoIterator<Item = usize>) -> String {
    let mut ranks = Vec::from_iter(ranks);
    ranks.sort_unstable();
    let numbers = Vec::from_iter(ranks.iter().map(usize::to_string));
    format!("rank{} {}", if numbers.len() == 1 { "" } else { "s" }, numbers.join(", "))
}

/// Says what has changed, and gives the names of the members.
fn tell(generation: &Generation, setback: Option<&Error>) -> String {
    match (&generation.lost[..], setback) {
        ([], None) => {}
        // The first rank may have heard of the newcomers only as the others left.
        ([], Some(_)) if !generation.joined.is_empty() => {}
        ([], Some(error)) => note(format_args!("warning: the ranks have regrouped, as {error:#}")),
        (lost, _) => {
            note(format_args!("warning: lost {}: dead, frozen or cut off", named(lost.iter().copied())))
        }
    }
    if generation.number > 1 && !generation.joined.is_empty() {
        note(format_args!("Taking in {}", named(generation.joined.iter().copied())));
    }
    named(generation.members.iter().map(|peer| peer.rank))
}

fn too_few(holder: &Holder<'_>, generation: &Generation) -> String {
    let step = holder.prepared.out.and(holder.state.as_ref()).map(|(memento, _)| memento.marks.totals.steps);
    let saved = step.map(|step| format!("; saved step {step}: add --resume to the command to go on"));
    format!(
        "only {} left ({}), and --min-ranks is {}{}",
        counted(generation.members.len(), "rank"),
        named(generation.members.iter().map(|peer| peer.rank)),
        holder.job.least,
        saved.unwrap_or_default()
    )
}

fn unable_to_regroup(holder: &Holder<'_>, error: Error, setback: Option<&Error>) -> Error {
    let Some(setback) = setback else { return error };
    let advice = match holder.job.job.outlives_rank_0() {
        true => "",
        false => " (only a job that meets in a folder outlives rank 0: see --rendezvous)",
    };
    error.context(format!("{setback:#}, and the ranks cannot regroup{advice}"))
}

/// The path through which the run's folder is written means nothing to the user.
fn with_real_folder(holder: &Holder<'_>, error: Error) -> Error {
    let (Some(own), Some(out)) = (holder.prepared.own_path.get(), holder.prepared.out) else { return error };
    let (text, own) = (format!("{error:#}"), own.to_string_lossy());
    if text.contains(&*own) { anyhow!(text.replace(&*own, &out.folder.to_string_lossy())) } else { error }
}

/// The engine and the backends count the members of the generation.
fn with_numbering(generation: &Generation, error: Error) -> Error {
    let ranks = Vec::from_iter(generation.members.iter().map(|peer| peer.rank));
    if ranks.iter().copied().eq(0..ranks.len()) {
        return error;
    }
    error.context(format!("among the ranks {ranks:?}, which from here on count from 0"))
}

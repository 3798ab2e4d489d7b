//! What a process does by itself before it asks to join, so that nobody waits while it reads the data.

use std::cell::OnceCell;
use std::path::PathBuf;

use anyhow::{Result, bail};
use oarlock_data::{DataOptions, Source};
use oarlock_engine::Tensor;
use oarlock_messages::ensure_usage;

use crate::config::{Config, PlaceOptions};
use crate::course::Course;
use crate::description::Description;
use crate::holdout::Holdout;
use crate::ranks::{Elastic, Facts, Ranks};
use crate::run_folder::{self, Checkpoint, Destination, Origin};
use crate::sparse::Store;
use crate::summary::Totals;
use crate::training::announce::announce;
use crate::training::best::Best;
use crate::training::keeper::{Marks, Memento, Stage};
use crate::training::plan::{Found, Plan};
use crate::training::repeats::{self, Role, Verdict};
use crate::training::trainer::Trainer;
use crate::training::{Request, agree_on_retry, agreement, started_from};

/// The job's note of its settings. It is made before the first update.
const SETTINGS: &str = "settings";

/// What stays the same through all generations.
pub struct Prepared<'a> {
    pub config: &'a Config,
    pub description: Description,
    pub course: Course,
    pub places: PlaceOptions,
    pub has_weights: bool,
    /// The model's weights that are no part of the step's state.
    pub constants: Vec<(String, Tensor)>,
    pub facts: Facts,
    pub out: Option<Destination<'a>>,
    /// The path through which this process writes there, once it has been the first.
    pub own_path: OnceCell<PathBuf>,
    /// What the run starts from, should this process be among those who start it.
    pub checkpoint: Option<Checkpoint>,
    pub earlier_run: Option<PathBuf>,
    pub table_file: Option<PathBuf>,
}

/// What each generation's [`Trainer`] takes over from the last.
#[derive(Default)]
pub struct Belongings {
    pub store: Option<Store>,
    pub eval: Option<Source>,
    pub other_data: Option<Holdout>,
    pub best: Option<Best>,
}

impl<'a> Prepared<'a> {
    /// Gives the training data too, and the state that the run starts with if it has not started yet.
    /// `has_begun` says whether the job has had a generation.
    pub fn new(
        config: &'a Config,
        data: &DataOptions,
        job: &Elastic,
        has_begun: bool,
    ) -> Result<(Self, Belongings, Source, Memento)> {
        let (ranks, is_running) = (Ranks::Apart(job.started_as), is_running(job)?);
        let (Request { asked, if_new, is_in_place }, speaks) =
            (Request::of(config, data), ranks.is_first() && !has_begun);
        if_new.iter().filter(|_| speaks).try_for_each(run_folder::check_writable)?;
        let find = if is_running { run_folder::resume_outline } else { run_folder::resume_point };
        let found = asked.as_ref().map(find).transpose()?.flatten();
        let mut plan = Plan::new(config, data, &ranks, Found { checkpoint: found.as_ref(), is_in_place })?;
        let (checkpoint, places, settings) = (plan.checkpoint, plan.places.clone(), plan.settings.clone());
        let out = if checkpoint.is_some() { asked } else { if_new };
        let lineage = match repeats::examine(&plan, config, Role { speaks, writes: out.is_some() })? {
            Verdict::Train(lineage) => lineage.map(|lineage| *lineage),
            Verdict::AlreadyTrained(said) => {
                ensure_usage!(is_in_place, "{said}, and a day's rows count once: use that run as it is");
                return Err(agree_on_retry(&said, out.filter(|_| ranks.is_first()), &ranks)?.into());
            }
        };
        let started_from = out.map(|_| started_from(config, checkpoint, is_in_place)).transpose()?.flatten();
        let origin = checkpoint.map(|checkpoint| &checkpoint.origin).or(plan.earlier_run.as_ref());
        let table_file = origin.and_then(Origin::table_file);
        let earlier_run = plan.earlier_run.as_ref().map(|run| run.folder.clone());
        if is_running {
            (plan.checkpoint, plan.earlier_run) = (None, None);
        }

        let (mut trainer, train) = Trainer::compile(plan, config, &ranks)?;
        let mut facts =
            [agreement::places(&places), agreement::before_training(config, &trainer, &train)?].concat();
        let takes_over = job.job.outlives_rank_0();
        facts.extend([
            ("the version of Oarlock", env!("CARGO_PKG_VERSION").to_owned()),
            ("--min-ranks", job.least.to_string()),
            ("--servers", format!("{} in {} mode", config.servers.servers.len(), config.servers.mode())),
            (OUT, if takes_over && out.is_none() { "not given" } else { "given" }.to_owned()),
        ]);
        if speaks {
            announce(&trainer, &train, config, out.is_some_and(|out| out.resume));
        }
        let totals = if is_running { Totals::default() } else { trainer.first_totals(config)? };
        let tensors = trainer.step.save(&mut trainer.runtime)?;
        let Trainer { model, recipe, course, runtime, eval, best, resumed, .. } = trainer;
        let constants = model.weights().into_iter().filter(|weight| tensors.get(&weight.name).is_none());
        let constants = constants.map(|it| runtime.parameter(&it.name).map(|value| (it.name, value)));
        let (constants, is_resumed) = (constants.collect::<Result<_>>()?, checkpoint.is_some());
        let saved = resumed.as_ref().map(|totals| totals.steps);
        let marks = Marks { stage: Stage::Begun, totals, saved, journal_bytes: 0, series: 0 };
        let start =
            Memento { marks, tensors, best: best.as_ref().map(|it| it.held.clone()).unwrap_or_default() };
        let prepared = Self {
            config,
            description: Description { settings, started_from, recipe, model, lineage },
            course,
            places,
            has_weights: train.has_weights(),
            constants,
            facts,
            out,
            own_path: OnceCell::new(),
            checkpoint: found.filter(|_| is_resumed),
            earlier_run,
            table_file,
        };
        prepared.check_belongs(job)?;
        Ok((prepared, Belongings { eval, best, ..Belongings::default() }, train, start))
    }

    /// What must be alike for a rank that gets its state from another.
    pub fn lasting_facts(&self) -> Facts {
        self.facts.iter().filter(|(name, _)| !agreement::OF_THE_START.contains(name)).cloned().collect()
    }

    fn settings(&self) -> String {
        self.lasting_facts().iter().map(|(name, value)| format!("{name} is {value}\n")).collect()
    }

    /// From now on the job counts as running.
    pub fn note_settings(&self, job: &Elastic) -> Result<()> {
        job.job.remember(SETTINGS, self.settings().as_bytes())
    }

    /// Refuses this process, before it can disturb a job that runs with other settings.
    fn check_belongs(&self, job: &Elastic) -> Result<()> {
        let Some(theirs) = job.job.recall(SETTINGS)? else { return Ok(()) };
        let (theirs, own) = (String::from_utf8(theirs)?, self.settings());
        match theirs.lines().zip(own.lines()).find(|(theirs, own)| theirs != own) {
            Some((theirs, own)) => bail!("refused: in the job {theirs}, but here {own}"),
            None => Ok(()),
        }
    }
}

const OUT: &str = "--out, which every rank needs to take over the run's folder,";

/// Whether the job has state that only its ranks hold.
pub fn is_running(job: &Elastic) -> Result<bool> {
    Ok(job.job.recall(SETTINGS)?.is_some())
}

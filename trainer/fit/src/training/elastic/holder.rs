//! What a rank holds between generations, and how each generation's ranks come to hold the same.

use std::fs;

use anyhow::{Context, Result, ensure};
use oarlock_messages::cannot;
use oarlock_pserver::RemoteTable;
use oarlock_rendezvous::{Generation, Job, Membership};

use super::handover;
use super::preparing::{Belongings, Prepared, is_running};
use super::shelf::Shelf;
use crate::config::TableOptions;
use crate::ranks::{Elastic, Ranks};
use crate::run_folder::{self, Destination, RunWriter, Succession, parent_keys};
use crate::sparse::Store;
use crate::training::journal::Journal;
use crate::training::keeper::{Memento, Stage};

pub struct Holder<'a> {
    pub job: &'a Elastic,
    pub prepared: &'a Prepared<'a>,
    pub belongings: Belongings,
    pub shelf: Shelf,
    /// The state that the run would start with, until this rank has the job's.
    pub start: Option<Memento>,
    pub state: Option<(Memento, Journal)>,
    /// On the first rank, for as long as the folder holds nothing that is newer than the state.
    pub writer: Option<RunWriter<'a>>,
    /// Whether the folder's newest checkpoint is of updates that were made again.
    pub lacks_checkpoint: bool,
    /// Whether this rank has been in a generation that got as far as training.
    pub has_worked: bool,
}

impl<'a> Holder<'a> {
    pub fn standing(&self) -> Option<u64> {
        self.state.as_ref().map(|(memento, _)| memento.marks.standing())
    }

    /// Gives every member the state of the one that has come furthest, and the first of them the run's folder.
    pub fn align(
        &mut self,
        membership: &mut Membership<'_>,
        generation: &Generation,
        job: &Job,
        ranks: &Ranks,
    ) -> Result<()> {
        let mut standings: Vec<Option<u64>> = generation.members.iter().map(|peer| peer.standing).collect();
        let starts = standings.iter().all(Option::is_none);
        job.agree(&if starts { self.prepared.facts.clone() } else { self.prepared.lasting_facts() })?;
        let out = self
            .prepared
            .out
            .filter(|_| job.rank() == 0)
            .map(|out| self.claim(membership, out))
            .transpose()?;
        if starts {
            self.start_run(out, generation, ranks)?;
            standings[0] = Some(0);
        }
        if let Some(Store::Local(table)) = &self.belongings.store {
            table.drop_fed_pass();
            table.drop_open_pass();
        }

        let furthest = standings.iter().max().copied().flatten();
        let behind: Vec<usize> = (0..job.size()).filter(|&rank| standings[rank] != furthest).collect();
        // A pass ends only after a step of all ranks, so the table of one that is merely behind will do.
        let has_own_table = self.prepared.description.model.table().is_some() && ranks.servers().is_none();
        let lacks_table = |rank: usize| has_own_table && !starts && standings[rank].is_none();
        if behind.contains(&job.rank()) {
            self.receive(job, lacks_table(job.rank())).context("cannot get the state from another rank")?;
        } else if !behind.is_empty() && standings.iter().position(|it| *it == furthest) == Some(job.rank()) {
            let (memento, journal) = self.state.as_mut().context("this rank has lost its state")?;
            Generation::send(job, &behind, |rank, output| {
                handover::send(output, memento, journal)?;
                self.belongings.store.iter().filter(|_| lacks_table(rank)).try_for_each(|it| it.save(output))
            })?;
        }
        self.start = None;
        self.reach_table(starts, ranks)?;
        self.reach_folder(out)?;
        job.all_gather("state", &[])?;
        if job.rank() == 0 { self.prepared.note_settings(self.job) } else { Ok(()) }
    }

    /// Shuts out the earlier writers, and gives the folder under a path that can be taken from this one too.
    fn claim(&self, membership: &mut Membership<'_>, out: Destination<'a>) -> Result<Destination<'a>> {
        if self.state.is_none() && !out.folder.exists() {
            fs::create_dir_all(out.folder).with_context(cannot("write to", out.folder))?;
        }
        let path = membership.claim_path(out.folder).context("cannot take over the run's folder")?;
        Ok(Destination { folder: self.prepared.own_path.get_or_init(|| path), ..out })
    }

    /// Every rank opens the table, and the first starts the run and makes its state the job's.
    fn start_run(
        &mut self,
        out: Option<Destination<'a>>,
        generation: &Generation,
        ranks: &Ranks,
    ) -> Result<()> {
        ensure!(!is_running(self.job)?, "every rank that held the job's state is lost");
        let Prepared { config, description, checkpoint, earlier_run, table_file, .. } = self.prepared;
        self.belongings.store = None;
        self.belongings.store =
            Store::open(&description.model, &config.table, table_file.as_deref(), ranks.servers())?;
        self.belongings.store.iter().filter(|_| earlier_run.is_some()).try_for_each(Store::start_delta)?;
        if generation.own > 0 {
            return Ok(());
        }
        let (mut series, mut journal) = (0, Journal::of(&mut std::io::empty())?);
        if let Some(out) = out {
            if generation.number > 1 {
                run_folder::break_claim(out.folder)?;
            }
            let (writer, mut metrics);
            writer = RunWriter::create(&out, description, checkpoint.as_ref())?;
            (series, metrics) = writer.beginnings()?;
            journal = Journal::of(&mut metrics)?;
            if let (Some(parent), Some(earlier_run)) = (description.parent(), earlier_run) {
                parent_keys::write(parent, earlier_run, out.folder)?;
            }
            run_folder::mark(out.folder, &self.job.name)?;
            self.writer = Some(writer);
        }
        let mut memento = self.start.take().context("this rank has lost its state")?;
        (memento.marks.series, memento.marks.journal_bytes) = (series, journal.bytes());
        self.state = Some((memento, journal));
        Ok(())
    }

    /// The state changes only if all of it comes.
    fn receive(&mut self, job: &Job, lacks_table: bool) -> Result<()> {
        let mut input = Generation::receive(job)?;
        let state = handover::receive(&mut input, self.belongings.best.as_ref())?;
        if lacks_table {
            // The date comes with the rows.
            let options = TableOptions { date: None, ..self.prepared.config.table.clone() };
            self.belongings.store = None;
            if let Some(Store::Local(table)) =
                Store::open(&self.prepared.description.model, &options, None, None)?
            {
                self.belongings.store = Some(Store::Local(Box::new(table.load(input)?)));
            }
        }
        (self.state, self.writer) = (Some(state), None);
        Ok(())
    }

    /// Finds the table that the last generation has left on the servers.
    fn reach_table(&mut self, starts: bool, ranks: &Ranks) -> Result<()> {
        let (Some(table), Some(client), Some((Memento { marks, .. }, _)), false) =
            (self.prepared.description.model.table(), ranks.servers(), &self.state, starts)
        else {
            return Ok(());
        };
        // It may have been lost as the best one was loaded in its place, which is now done again.
        if !(marks.stage == Stage::Trained && marks.totals.has_earlier_best()) {
            self.belongings.store =
                Some(Store::Served(RemoteTable::inherit(client, table.rule())?, client.clone()));
        }
        Ok(())
    }

    /// `own` is given on the first rank, which must be ready to write.
    fn reach_folder(&mut self, own: Option<Destination<'a>>) -> Result<()> {
        let (Memento { marks, .. }, journal) = self.state.as_mut().context("this rank has no state")?;
        // A run that has finished has no mark any more.
        let is_checked = self.job.job.outlives_rank_0() && marks.stage != Stage::Trained;
        if let Some(Destination { folder, .. }) = self.prepared.out.filter(|_| is_checked) {
            ensure!(
                run_folder::is_marked(folder, &self.job.name),
                "{} is not the folder that the job writes: with --min-ranks, --out must be on shared storage",
                folder.display()
            );
        }
        if let Some(out) = own.filter(|_| self.writer.is_none()) {
            let redone_step = marks.totals.steps as u64 + u64::from(marks.stage != Stage::Updated);
            let metrics = &mut journal.read(marks.journal_bytes)?;
            let succession = Succession { metrics, series: marks.series, redone_step };
            let (writer, is_redone) = RunWriter::take_over(&out, &self.prepared.description, succession)?;
            (self.writer, self.lacks_checkpoint) = (Some(writer), is_redone);
        }
        journal.go_back_to(marks.journal_bytes)
    }
}

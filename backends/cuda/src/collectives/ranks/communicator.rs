//! A graph's collectives over the CUDA places of all ranks. Each is one remote part.

use std::sync::{Arc, Mutex};

use anyhow::{Error, Result, ensure};
use oarlock_backend::{Args, Collective, Communicator, Kernel};
use oarlock_exchange::Exchange;
use oarlock_ir::{CollectiveKind, World};
use oarlock_rendezvous::Job;

use super::abandon;
use super::agreement::{Agreement, Known};
use super::control::Control;
use super::team::{Ends, Member, Share, Team};
use crate::collectives::combine::Arithmetic;
use crate::collectives::exchange::{self, Shape, source, target};
use crate::collectives::local::CudaCommunicator;
use crate::driver::{Address, Handle};
use crate::gpus::{Gpus, lock};
use crate::ops::ID_BYTES;
use crate::queue::{Queue, Slice};

pub(crate) struct RankCommunicator {
    local: CudaCommunicator,
    world: World,
    job: Arc<Job>,
    team: Arc<Mutex<Team>>,
    pub agreement: Arc<Mutex<Agreement>>,
}

/// What one collective works with.
struct Across<'a> {
    team: &'a mut Team,
    agreement: &'a mut Agreement,
}

impl RankCommunicator {
    pub fn new(gpus: &Arc<Gpus>, job: Arc<Job>, control: Handle, data: Vec<Handle>) -> Result<Self> {
        let world = World::new(job.rank(), job.size())?;
        let member = |(place, communicator)| Member::new(Queue::communication(gpus, place), communicator);
        let team = Team { world, members: data.into_iter().enumerate().map(member).collect() };
        let control = Control::new(Arc::clone(&job), Queue::transfer(gpus, 0), control);
        let (team, agreement) = (Arc::new(Mutex::new(team)), Arc::new(Mutex::new(Agreement::new(control)?)));
        Ok(Self { local: CudaCommunicator { gpus: Arc::clone(gpus) }, world, job, team, agreement })
    }
}

impl Communicator for RankCommunicator {
    fn lower(&self, collective: &Collective<'_>) -> Result<Kernel> {
        if !collective.spans_ranks() {
            return self.local.lower(collective);
        }
        let (gpus, team, agreement) = (&self.local.gpus, Arc::clone(&self.team), Arc::clone(&self.agreement));
        let exchange = &exchange::accept(gpus, collective)?;
        let (places, opened) = (exchange.places, gpus.places.len());
        ensure!(
            places == opened,
            "the other ranks expect all {opened} CUDA places, but the runtime has {places}"
        );
        for variable in (0..exchange.variables.len()).filter(|_| exchange.reduces()) {
            lock(&team).check_reduction(Arithmetic::of(exchange, variable))?;
        }
        let mut known = vec![Known::default(); exchange.variables.len()];
        let part = exchange::part(gpus, collective, 0..places, move |exchange, args| {
            let mut across = Across { team: &mut lock(&team), agreement: &mut lock(&agreement) };
            known.iter_mut().enumerate().try_for_each(|(variable, known)| match exchange.reduces() {
                true => across.reduce(exchange, args, variable),
                false => across.join(exchange, args, variable, known),
            })
        })?;
        Ok(Kernel::from_parts([part.remote()]))
    }

    fn world(&self) -> World {
        self.world
    }

    fn begin_run(&self) {
        lock(&self.agreement).begin_step();
    }

    fn abandon(&self, error: &Error) {
        abandon(&self.job, &self.local.gpus, error);
    }
}

impl Across<'_> {
    /// A communicator that wraps this one may have told the engine of another number of ranks.
    fn wrong_world(&self) -> String {
        let ranks = self.team.world.size();
        format!("the result's size was planned for another job than this one, of {ranks} ranks")
    }

    fn reduce(&mut self, exchange: &Exchange, args: &mut Args<'_>, variable: usize) -> Result<()> {
        self.agreement.meet(&(exchange.describe(variable) + &exchange.check_same_lod(args, variable)?))?;
        let count = source(exchange, args, variable, 0).count;
        let share = |place| {
            let has_target = exchange.targets().contains(&place);
            let target = if has_target { target(exchange, args, variable, place) } else { Slice::default() };
            let start = exchange.result_start(self.team.world, variable, place);
            let source = source(exchange, args, variable, place).address;
            Share { source, target: target.address, wanted: start..start + target.count }
        };
        let shares: Vec<Share> = (0..exchange.places).map(share).collect();
        ensure!(shares.iter().all(|share| share.wanted.end <= count), self.wrong_world());
        self.team.reduce(Arithmetic::of(exchange, variable), count, &shares)
    }

    /// Gives each target the values of all sources of all ranks, end to end.
    fn join(
        &mut self,
        exchange: &Exchange,
        args: &mut Args<'_>,
        variable: usize,
        known: &mut Known,
    ) -> Result<()> {
        let (ty, places) = (&exchange.variables[variable], 0..exchange.places);
        // A broadcast has one source, the root of rank 0, which has its result already.
        let is_broadcast = exchange.kind == CollectiveKind::Broadcast;
        let sends = !is_broadcast || self.team.world.rank() == 0;
        let growables = exchange.sources().filter(|_| sends && ty.is_growable());
        let own: Vec<Shape> =
            growables.map(|place| Shape::of(exchange.growable_source(args, variable, place))).collect();
        let (call, mut shapes) = (exchange.describe(variable), Vec::new());
        if ty.is_growable() {
            shapes = self.agreement.meet_with(&call, &own, self.team.world.rank() * own.len(), known)?;
            let all = Shape::joined(&shapes);
            let is_done = |place| is_broadcast && sends && place == exchange.root;
            for place in exchange.targets().filter(|&place| !is_done(place)) {
                all.impose_on(args.growable_output(exchange.target(variable, place)))?;
            }
        } else {
            self.agreement.meet(&call)?;
            let senders = if is_broadcast { 1 } else { self.team.size() };
            shapes.resize(senders, Shape { rows: 1, ..Shape::default() });
            let planned = target(exchange, args, variable, exchange.root).count;
            ensure!(planned == ty.width() * senders, self.wrong_world());
        }
        // The rows that each place of each rank sends.
        let mut rows = vec![0; self.team.size()];
        rows[exchange.sources().start..].iter_mut().zip(&shapes).for_each(|(rows, shape)| *rows = shape.rows);
        let sizes = |row_bytes: usize| rows.iter().map(|rows| rows * row_bytes).collect::<Vec<_>>();
        let target = |place| exchange.targets().contains(&place).then(|| exchange.target(variable, place));
        if ty.is_sparse() {
            let ids = |place| {
                let source = exchange.growable_source(args, variable, place).ids_address() as Address;
                let target =
                    target(place).map(|output| args.growable_output(output).ids_address() as Address);
                Ends { source, target }
            };
            self.team.gather(&sizes(ID_BYTES), &places.clone().map(ids).collect::<Vec<_>>())?;
        }
        let values = |place| {
            let source = source(exchange, args, variable, place).address;
            Ends { source, target: target(place).map(|output| args.output_address(output).0 as Address) }
        };
        self.team.gather(&sizes(ty.width() * ty.dtype().size()), &places.map(values).collect::<Vec<_>>())
    }
}

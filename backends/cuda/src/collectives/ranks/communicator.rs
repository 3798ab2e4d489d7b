//! A graph's collectives over the CUDA places of all ranks. Each is one remote part.

use std::sync::{Arc, Mutex};

use anyhow::{Error, Result, ensure};
use oarlock_backend::{Args, Collective, Communicator, Growable, Kernel};
use oarlock_ir::{CollectiveKind, World};
use oarlock_rendezvous::Job;

use super::control::{Control, Shape, joined};
use super::membership::abandon;
use super::team::{Ends, Member, Share, Team};
use crate::collectives::exchange::Exchange;
use crate::collectives::local::CudaCommunicator;
use crate::driver::{Address, Handle};
use crate::gpus::{Gpus, lock};
use crate::ops::ID_BYTES;
use crate::queue::{Queue, Slice};

pub(crate) struct RankCommunicator {
    local: CudaCommunicator,
    world: World,
    job: Arc<Job>,
    across: Arc<Mutex<Across>>,
}

struct Across {
    control: Control,
    team: Team,
    step: u64,
}

impl RankCommunicator {
    pub fn new(gpus: &Arc<Gpus>, job: Arc<Job>, control: Handle, data: Vec<Handle>) -> Result<Self> {
        let world = World::new(job.rank(), job.size())?;
        let member = |(place, communicator)| Member::new(Queue::communication(gpus, place), communicator);
        let team = Team { world, members: data.into_iter().enumerate().map(member).collect() };
        let across = Across {
            control: Control::new(Arc::clone(&job), Queue::transfer(gpus, 0), control),
            team,
            step: 0,
        };
        Ok(Self { local: CudaCommunicator::new(gpus), world, job, across: Arc::new(Mutex::new(across)) })
    }
}

impl Communicator for RankCommunicator {
    fn lower(&self, collective: &Collective<'_>) -> Result<Kernel> {
        if !collective.spans_ranks() {
            return self.local.lower(collective);
        }
        let exchange = Exchange::new(&self.local.gpus, collective)?;
        let (places, opened) = (exchange.places, self.local.gpus.places.len());
        ensure!(
            places == opened,
            "the other ranks expect all {opened} CUDA places, but the runtime has {places}"
        );
        let reduces = !matches!(
            exchange.kind,
            CollectiveKind::Broadcast | CollectiveKind::Gather | CollectiveKind::AllGather
        );
        for variable in (0..exchange.variables.len()).filter(|_| reduces) {
            lock(&self.across).team.check_reduction(exchange.arithmetic(variable))?;
        }
        let (across, label) = (Arc::clone(&self.across), collective.label().to_owned());
        let part = exchange.into_part(0..places, move |exchange, args| {
            let mut across = lock(&across);
            for (variable, ty) in exchange.variables.iter().enumerate() {
                let action = if reduces { exchange.reduction.name() } else { "copy" };
                let call = format!("step {}, {action} of {ty}, for {label}", across.step);
                match exchange.kind {
                    _ if reduces => across.reduce(call, exchange, args, variable),
                    CollectiveKind::Broadcast => across.broadcast(&call, exchange, args, variable),
                    _ => across.gather(&call, exchange, args, variable),
                }?;
            }
            Ok(())
        });
        Ok(Kernel::from_parts([part.remote()]))
    }

    fn world(&self) -> World {
        self.world
    }

    fn begin_run(&self) {
        lock(&self.across).step += 1;
    }

    fn abandon(&self, error: &Error) {
        abandon(&self.job, &self.local.gpus, error);
    }
}

impl Across {
    /// A communicator that wraps this one may have told the engine of another number of ranks.
    fn wrong_world(&self) -> String {
        format!(
            "the result's size was planned for another job than this one, of {} ranks",
            self.team.world.size()
        )
    }

    fn reduce(
        &mut self,
        mut call: String,
        exchange: &Exchange,
        args: &mut Args<'_>,
        variable: usize,
    ) -> Result<()> {
        let ty = &exchange.variables[variable];
        exchange.check_same_lod(args, variable)?;
        if ty.is_growable() {
            call += &format!(" with LoD {:?}", exchange.growable_source(args, variable, 0).lod().levels());
        }
        self.control.greet(&call, &[])?;
        let count = exchange.source_slice(args, variable, 0).count;
        let stride = match (exchange.kind, ty.dims()) {
            (CollectiveKind::ReduceScatter, [rows, rest @ ..]) => {
                rows.div_ceil(self.team.size()) * rest.iter().product::<usize>()
            }
            _ => 0,
        };
        let share = |place| {
            let has_target = exchange.targets().contains(&place);
            let target =
                if has_target { exchange.target_slice(args, variable, place) } else { Slice::default() };
            let start = (stride * (self.team.world.rank() * exchange.places + place)).min(count);
            let source = exchange.source_slice(args, variable, place).address;
            Share { source, target: target.address, wanted: start..start + target.count }
        };
        let shares: Vec<Share> = (0..exchange.places).map(share).collect();
        ensure!(shares.iter().all(|share| share.wanted.end <= count), self.wrong_world());
        self.team.reduce(exchange.arithmetic(variable), count, &shares)
    }

    fn broadcast(
        &mut self,
        call: &str,
        exchange: &Exchange,
        args: &mut Args<'_>,
        variable: usize,
    ) -> Result<()> {
        let (ty, root, is_sender) =
            (&exchange.variables[variable], exchange.root, self.team.world.rank() == 0);
        let own =
            (is_sender && ty.is_growable()).then(|| shape_of(exchange.growable_source(args, variable, root)));
        if let [shape] = &self.control.greet(call, own.as_slice())?[..] {
            let mut ids = Vec::new();
            for place in 0..exchange.places {
                let value = args.growable_output(exchange.target(variable, place));
                if !is_sender || place != root {
                    reshape(value, shape)?;
                }
                ids.push(value.ids_address() as Address);
            }
            self.team.broadcast(root, &ids, if ty.is_sparse() { shape.rows * ID_BYTES } else { 0 })?;
        }
        let target = |place| exchange.target_slice(args, variable, place);
        let addresses: Vec<Address> = (0..exchange.places).map(|place| target(place).address).collect();
        self.team.broadcast(root, &addresses, target(root).count * ty.dtype().size())
    }

    fn gather(
        &mut self,
        call: &str,
        exchange: &Exchange,
        args: &mut Args<'_>,
        variable: usize,
    ) -> Result<()> {
        let (ty, places) = (&exchange.variables[variable], 0..exchange.places);
        let growables = places.clone().filter(|_| ty.is_growable());
        let own: Vec<Shape> =
            growables.map(|place| shape_of(exchange.growable_source(args, variable, place))).collect();
        let mut shapes = self.control.greet(call, &own)?;
        if ty.is_growable() {
            let all = joined(&shapes);
            exchange.targets().try_for_each(|place| {
                reshape(args.growable_output(exchange.target(variable, place)), &all)
            })?;
        } else {
            let joined = exchange.target_slice(args, variable, exchange.root).count;
            ensure!(joined == ty.width() * self.team.size(), self.wrong_world());
            shapes.resize(self.team.size(), Shape { rows: 1, ..Shape::default() });
        }
        let sizes = |row_bytes: usize| shapes.iter().map(|shape| shape.rows * row_bytes).collect::<Vec<_>>();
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
            let source = exchange.source_slice(args, variable, place).address;
            Ends { source, target: target(place).map(|output| args.output_address(output).0 as Address) }
        };
        self.team.gather(&sizes(ty.width() * ty.dtype().size()), &places.map(values).collect::<Vec<_>>())
    }
}

fn shape_of(value: &Growable) -> Shape {
    Shape { rows: value.rows(), lod: value.lod().clone() }
}

fn reshape(value: &mut Growable, shape: &Shape) -> Result<()> {
    // Growing copies the old rows on the compute stream, which the collective does not wait for.
    value.resize(0)?;
    if value.var_type().is_sparse() { value.resize(shape.rows) } else { value.set_lod(&shape.lod) }
}

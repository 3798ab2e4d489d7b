//! What a step does with parameter servers between its runs: it gives them the parameters and the
//! optimizer's state, takes these back, and in geo mode exchanges what each rank has learnt.

use std::fmt;
use std::sync::Arc;

use anyhow::{Result, ensure};
use oarlock_backend::{Block, BlockGradient, ParameterClient, SyncMode, Tensor, UpdateStep, Value};
use oarlock_ir::{DType, Op, Place, VarType};
use oarlock_ops::Split;

use crate::passes::{Gradient, Kept, Servers, State, Training, slice_parameters};
use crate::scope::ScopeId;
use crate::{Runtime, Snapshot};

const FIRST: ScopeId = ScopeId::Local(Place(0));

/// A parameter that the servers hold.
struct Served {
    name: String,
    ty: VarType,
    blocks: Vec<Block>,
    /// The scopes' names for the optimizer's states, which the servers hold except in geo mode.
    states: Vec<String>,
    /// Tells whether the parameter has been set since this step last had to do with it.
    stamp: u64,
    /// In geo mode, the servers' values at the last exchange.
    snapshot: Vec<f32>,
}

impl Served {
    fn parts<'a>(&'a self, mut values: &'a [f32]) -> impl Iterator<Item = (&'a Block, &'a [f32])> {
        self.blocks.iter().map(move |block| (block, values.split_off(..block.elements()).unwrap_or_default()))
    }

    fn current_stamp(&self, runtime: &Runtime) -> u64 {
        runtime.scopes.own(FIRST, &self.name).map_or(0, |storage| storage.stamp())
    }
}

pub(super) struct Remote {
    client: Arc<dyn ParameterClient>,
    served: Vec<Served>,
    /// How each served parameter is cut.
    splits: Vec<Split>,
    optimizer: Op,
    is_declared: bool,
    geo_steps: usize,
    updates_since_exchange: usize,
    /// Keeps the runtime's other steps off the servers.
    _claim: Arc<()>,
}

impl Remote {
    /// `None` if the runtime has no servers.
    pub fn new(
        runtime: &Runtime,
        training: &Training,
        gradients: &[Gradient],
        tables: usize,
    ) -> Result<Option<Self>> {
        let Some((client, claim)) = &runtime.servers else { return Ok(None) };
        ensure!(
            Arc::strong_count(claim) == 1,
            "the servers hold one training step at a time: drop the other first"
        );
        ensure!(tables <= 1, "the servers hold one sparse table, but the program trains {tables}");
        let (mode, splits) =
            (client.mode(), slice_parameters(gradients, client.servers(), training.min_block_elements));
        let states = if mode == SyncMode::Geo { &[] } else { training.optimizer.state_names() };
        let serve = |(Gradient { parameter, parameter_type, .. }, split): (&Gradient, &Split)| {
            Ok(Served {
                name: parameter.clone(),
                ty: parameter_type.clone(),
                blocks: split.blocks(parameter_type)?,
                states: states.iter().map(|state| training.state_of(parameter, state)).collect(),
                stamp: 0,
                snapshot: Vec::new(),
            })
        };
        Ok(Some(Self {
            client: Arc::clone(client),
            served: gradients.iter().zip(&splits).map(serve).collect::<Result<_>>()?,
            splits,
            optimizer: training.optimizer.to_op()?,
            is_declared: false,
            geo_steps: training.geo_steps,
            updates_since_exchange: 0,
            _claim: Arc::clone(claim),
        }))
    }

    /// Fails unless these are the gradients of the served parameters, in the order that their splits have.
    pub fn check_serves(&self, gradients: &[Gradient]) -> Result<()> {
        let is_same = self.served.iter().map(|it| &it.name).eq(gradients.iter().map(|it| &it.parameter));
        ensure!(is_same, "with servers, a variant must use the step's parameters in the same order");
        Ok(())
    }

    /// What the passes need to know of the servers, for a program with these sparse tables.
    pub fn servers(&self, tables: Vec<String>) -> Servers {
        Servers::new(self.client.mode(), self.splits.clone(), tables)
    }

    /// Makes the next step start the servers afresh, from what the scopes then hold.
    pub fn forget(&mut self) {
        self.is_declared = false;
    }

    pub fn count_update(&mut self) {
        self.updates_since_exchange += 1;
    }

    /// The optimizer's state, as it lies in the scopes until it is handed over.
    pub fn state(&self) -> State {
        let states =
            self.served.iter().flat_map(|it| it.states.iter().map(|name| (name.clone(), it.ty.clone())));
        State { variables: states.collect(), owner: Some(Place(0)), kept: Kept::Alike }
    }

    /// Follows `synchronize`.
    pub fn add_state(&mut self, snapshot: &mut Snapshot) -> Result<()> {
        self.or_abandon(|remote| {
            for served in &remote.served {
                for (slot, name) in (1..).zip(&served.states) {
                    snapshot.insert(name, remote.receive(served, slot)?);
                }
            }
            remote.client.barrier("the saving of the optimizer's state")
        })
    }

    pub fn before_step(&mut self, runtime: &mut Runtime, table: Option<&String>) -> Result<()> {
        self.or_abandon(|remote| {
            remote.hand_over(runtime)?;
            if remote.client.mode() != SyncMode::Geo || remote.updates_since_exchange < remote.geo_steps {
                return Ok(());
            }
            if let Some(table) = table {
                runtime.change_working_set(table, &mut |rows| remote.client.exchange_rows(rows))?;
            }
            remote.exchange(runtime, false)
        })
    }

    pub fn synchronize<'a>(
        &mut self,
        runtime: &mut Runtime,
        buffers: impl Iterator<Item = &'a String>,
    ) -> Result<()> {
        self.or_abandon(|remote| {
            remote.hand_over(runtime)?;
            match remote.client.mode() {
                SyncMode::Sync => return Ok(()),
                SyncMode::Geo => remote.exchange(runtime, true)?,
                _ => remote.settle(runtime)?,
            }
            for name in buffers {
                let mut buffer = runtime.parameter(name)?;
                let own = if remote.client.world().rank() == 0 { buffer.as_bytes() } else { &[] };
                let first = remote.client.all_gather(&format!("the sharing of `{name}`"), own)?.concat();
                ensure!(first.len() == buffer.as_bytes().len(), "`{name}` has another size on rank 0");
                buffer.as_bytes_mut().copy_from_slice(&first);
                runtime.set_parameter(name, &buffer)?;
            }
            Ok(())
        })
    }

    /// Every rank takes the same values.
    fn settle(&mut self, runtime: &mut Runtime) -> Result<()> {
        self.client.barrier("the synchronization of the parameters")?;
        (0..self.served.len()).try_for_each(|index| self.take_parameter(index, runtime))?;
        // Otherwise a quick rank's next update could reach the servers before a slow one has read.
        self.client.barrier("the end of the synchronization")
    }

    /// The other ranks must not wait for one that has failed.
    fn or_abandon(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        work(self).inspect_err(|error| self.client.abandon(error))
    }

    /// Rank 0 gives the servers all that they lack: at first everything, later the parameters that were set.
    fn hand_over(&mut self, runtime: &mut Runtime) -> Result<()> {
        let is_news = |served: &Served| !self.is_declared || served.stamp != served.current_stamp(runtime);
        let news: Vec<usize> = (0..self.served.len()).filter(|&index| is_news(&self.served[index])).collect();
        if self.is_declared && news.is_empty() {
            return Ok(());
        }
        let elements: usize = news.iter().map(|&index| self.served[index].ty.width()).sum();
        let purpose = format!("the handing over of {} parameters, with {elements} elements", news.len());
        self.client.barrier(&purpose)?;
        if self.client.world().rank() == 0 {
            if !self.is_declared {
                let blocks: Vec<Block> =
                    self.served.iter().flat_map(|served| served.blocks.clone()).collect();
                self.client.declare(&blocks, &self.optimizer)?;
            }
            news.iter().try_for_each(|&index| self.assign(&self.served[index], runtime))?;
        }
        self.client.barrier("the first reading of the parameters")?;
        for index in news {
            self.take_parameter(index, runtime)?;
            for place in Place::all(runtime.places()) {
                let mut scope = runtime.local_scope(place)?;
                self.served[index].states.iter().for_each(|state| _ = scope.remove(state));
            }
        }
        self.is_declared = true;
        self.client.barrier("the start of training")
    }

    /// Assigns a parameter, and those of its states that the scopes hold.
    fn assign(&self, served: &Served, runtime: &Runtime) -> Result<()> {
        for (slot, name) in [&served.name].into_iter().chain(&served.states).enumerate() {
            if slot == 0 || runtime.scopes.own(FIRST, name).is_some() {
                let tensor = runtime.parameter(name)?;
                ensure!(
                    tensor.var_type() == served.ty,
                    "`{name}` is {}, not {}",
                    tensor.var_type(),
                    served.ty
                );
                self.client.assign(&served.parts(tensor.as_slice()?).collect::<Vec<_>>(), slot)?;
            }
        }
        Ok(())
    }

    fn receive(&self, served: &Served, slot: usize) -> Result<Tensor> {
        let (mut tensor, mut end) = (Tensor::zeros(DType::F32, served.ty.dims())?, 0);
        let mut starts = Vec::new();
        for block in &served.blocks {
            starts.push(end);
            end += block.elements();
        }
        self.client.receive(
            &served.blocks.iter().collect::<Vec<_>>(),
            slot,
            &mut |block, offset, bytes| {
                tensor.as_bytes_mut()[starts[block] * size_of::<f32>() + offset..][..bytes.len()]
                    .copy_from_slice(bytes);
            },
        )?;
        Ok(tensor)
    }

    fn take_parameter(&mut self, index: usize, runtime: &mut Runtime) -> Result<()> {
        let tensor = self.receive(&self.served[index], 0)?;
        if self.client.mode() == SyncMode::Geo {
            self.served[index].snapshot = tensor.as_slice()?.to_vec();
        }
        self.set(index, tensor, runtime)
    }

    fn set(&mut self, index: usize, tensor: Tensor, runtime: &mut Runtime) -> Result<()> {
        let served = &mut self.served[index];
        runtime.set_everywhere(&served.name, &Value::Dense(tensor))?;
        served.stamp = served.current_stamp(runtime);
        Ok(())
    }

    /// Sends this rank's share of how far its copy has moved, and takes in what the others have sent.
    /// The rest of the move stays in the copy, unless all ranks `settle` on the servers' values.
    fn exchange(&mut self, runtime: &mut Runtime, settle: bool) -> Result<()> {
        let ranks = self.client.world().size() as f32;
        let mut kept = Vec::new();
        for served in &self.served {
            let mut moved = runtime.parameter(&served.name)?;
            let pairs = moved.as_mut_slice::<f32>()?.iter_mut().zip(&served.snapshot);
            let sent: Vec<f32> = pairs.map(|(value, old)| keep_rest(value, *old, ranks)).collect();
            let parts = served.parts(&sent).map(|(block, values)| (block, BlockGradient::Dense(values)));
            self.client.send(&parts.collect::<Vec<_>>())?;
            kept.push(moved);
        }
        self.client.update(Some(&UpdateStep::new(0.0)))?;
        self.updates_since_exchange = 0;
        if settle {
            return self.settle(runtime);
        }
        for (index, mut tensor) in kept.into_iter().enumerate() {
            let snapshot = self.receive(&self.served[index], 0)?.as_slice::<f32>()?.to_vec();
            tensor.as_mut_slice::<f32>()?.iter_mut().zip(&snapshot).for_each(|(rest, base)| *rest += base);
            self.served[index].snapshot = snapshot;
            self.set(index, tensor, runtime)?;
        }
        Ok(())
    }
}

/// Gives one rank's share of the move from `old` to `value`, and leaves the rest of the move in `value`.
fn keep_rest(value: &mut f32, old: f32, ranks: f32) -> f32 {
    let moved = *value - old;
    *value = moved - moved / ranks;
    moved / ranks
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Remote({} servers, {})", self.client.servers(), self.client.mode())
    }
}

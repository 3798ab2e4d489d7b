//! The tree of scopes: one global scope, and under it a local and an execution scope per place.

mod replicas;
mod view;

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use oarlock_backend::{Buffer, DeviceContext, Memory, Value};
use oarlock_cpu::HostMemory;
use oarlock_ir::{DType, Device, Place, VarType};
pub(crate) use replicas::are_one_device;
use rustc_hash::FxHashMap;
pub use view::Scope;

use crate::storage::{Health, Storage};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ScopeId {
    Global,
    Local(Place),
    Execution(Place),
}

impl ScopeId {
    fn parent(&self) -> Option<Self> {
        match *self {
            Self::Global => None,
            Self::Local(_) => Some(Self::Global),
            Self::Execution(place) => Some(Self::Local(place)),
        }
    }

    fn index(self) -> usize {
        match self {
            Self::Global => 0,
            Self::Local(place) => 1 + 2 * place.0,
            Self::Execution(place) => 2 + 2 * place.0,
        }
    }

    fn place(self) -> Option<Place> {
        match self {
            Self::Global => None,
            Self::Local(place) | Self::Execution(place) => Some(place),
        }
    }
}

pub(crate) struct Scopes {
    pub contexts: Arc<[Arc<dyn DeviceContext>]>,
    host: Arc<dyn Memory>,
    variables: Vec<FxHashMap<String, Arc<Storage>>>,
    /// Each execution scope's memory for temporaries, which all plans share.
    arenas: Vec<Option<Arc<Buffer>>>,
    /// Changes whenever a cached plan may have gone stale.
    pub generation: u64,
}

impl Scopes {
    pub fn new(contexts: Vec<Arc<dyn DeviceContext>>) -> Self {
        Self {
            host: Arc::new(HostMemory::default()),
            variables: vec![FxHashMap::default(); 1 + 2 * contexts.len()],
            arenas: vec![None; contexts.len()],
            contexts: contexts.into(),
            generation: 0,
        }
    }

    /// Whether every place runs the CPU's kernels.
    pub fn have_cpu_kernels(&self) -> bool {
        self.contexts.iter().all(|context| context.kernel_kind() == Device::CPU && context.memory().is_host())
    }

    /// A variable of this scope itself.
    pub fn own(&self, scope: ScopeId, name: &str) -> Option<&Arc<Storage>> {
        self.variables[scope.index()].get(name)
    }

    /// A variable of this scope or the nearest parent that has it.
    pub fn find(&self, scope: ScopeId, name: &str) -> Option<(ScopeId, &Arc<Storage>)> {
        std::iter::successors(Some(scope), ScopeId::parent)
            .find_map(|scope| Some((scope, self.own(scope, name)?)))
    }

    /// The storage that an op on `place` reaches under this name.
    pub fn visible(&self, place: Place, name: &str) -> Option<&Arc<Storage>> {
        self.find(ScopeId::Execution(place), name).map(|found| found.1)
    }

    /// Like `find`, for a value that must exist and be fit for use.
    pub fn readable(&self, scope: ScopeId, name: &str) -> Result<&Arc<Storage>> {
        let place = || {
            scope
                .place()
                .map_or_else(|| "the global scope".to_owned(), |place| format!("the scopes of {place}"))
        };
        match self.find(scope, name).map(|(_, storage)| (storage, storage.health())) {
            Some((storage, Health::Sound)) => Ok(storage),
            None | Some((_, Health::Unwritten)) => bail!("there is no variable `{name}` in {}", place()),
            Some((_, Health::Damaged)) => {
                bail!(
                    "`{name}` in {} may be half updated, as a run failed while changing it: set it again",
                    place()
                )
            }
        }
    }

    /// Creates zeroed variables, side by side in memory, in place of any of the same names.
    pub fn create(&mut self, scope: ScopeId, variables: &[(&str, VarType)]) -> Result<Vec<Arc<Storage>>> {
        let types: Vec<VarType> = variables.iter().map(|variable| variable.1.clone()).collect();
        // The host must be able to read a condition without asking the device.
        let is_flag =
            matches!(&types[..], [ty] if ty.dtype() == DType::Bool && !ty.is_growable() && ty.width() == 1);
        let memory = match scope.place() {
            Some(place) if !is_flag => self.contexts[place.0].memory(),
            _ => &self.host,
        };
        let storages = Storage::allocate(memory, &types)?;
        for ((name, _), storage) in variables.iter().zip(&storages) {
            self.insert(scope, name, Arc::clone(storage));
        }
        Ok(storages)
    }

    /// Overwrites storage of this scope.
    fn write(&mut self, scope: ScopeId, name: &str, storage: &Storage, value: &Value) -> Result<()> {
        // The next run may read the value on any stream.
        let context = scope.place().map(|place| &self.contexts[place.0]);
        let written =
            storage.write(value).and_then(|()| context.map_or(Ok(()), |context| context.synchronize()));
        storage.set_health(if written.is_ok() { Health::Sound } else { Health::Damaged });
        self.generation += u64::from(written.is_err());
        written.with_context(|| format!("cannot set `{name}`"))
    }

    pub fn insert(&mut self, scope: ScopeId, name: &str, storage: Arc<Storage>) {
        self.variables[scope.index()].insert(name.to_owned(), storage);
        self.generation += 1;
    }

    pub fn remove(&mut self, scope: ScopeId, name: &str) -> bool {
        self.generation += 1;
        self.variables[scope.index()].remove(name).is_some()
    }

    /// A place's memory for temporaries, replaced if it is smaller than `bytes`.
    pub fn arena(&mut self, place: Place, bytes: usize) -> Result<Arc<Buffer>> {
        if let Some(arena) = self.arenas[place.0].as_ref().filter(|arena| arena.bytes() >= bytes) {
            return Ok(Arc::clone(arena));
        }
        let arena = Arc::new(Buffer::zeroed(self.contexts[place.0].memory(), bytes)?);
        self.generation += 1;
        Ok(Arc::clone(self.arenas[place.0].insert(arena)))
    }

    pub fn is_current_arena(&self, place: Place, arena: &Arc<Buffer>) -> bool {
        self.arenas[place.0].as_ref().is_some_and(|current| Arc::ptr_eq(current, arena))
    }

    pub fn view(&mut self, id: ScopeId) -> Scope<'_> {
        Scope { scopes: self, id }
    }
}

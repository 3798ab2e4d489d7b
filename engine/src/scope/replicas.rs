//! Places on one device keep one copy of a value that they all have, while each scope shows it by name.
//!
//! Nobody can tell: before one place's value is set, or a graph would give the places different ones, each
//! place gets a copy of its own.

use std::sync::Arc;

use anyhow::Result;
use oarlock_backend::{DeviceContext, Value};
use oarlock_ir::{Place, VarType};
use rustc_hash::FxHashMap;

use super::{ScopeId, Scopes};
use crate::storage::Storage;

/// Whether all places are in host memory, and run by the executor's own workers.
pub(crate) fn are_one_device(contexts: &[Arc<dyn DeviceContext>]) -> bool {
    contexts.iter().all(|context| context.memory().is_host() && !context.is_asynchronous())
}

impl Scopes {
    pub fn are_one_device(&self) -> bool {
        are_one_device(&self.contexts)
    }

    pub fn local_scopes(&self) -> impl Iterator<Item = ScopeId> + Clone + use<> {
        Place::all(self.contexts.len()).map(ScopeId::Local)
    }

    /// Gives every place these values, side by side, in place of any of the same names.
    pub fn create_everywhere(&mut self, values: &[(&str, &Value)]) -> Result<()> {
        let variables: Vec<(&str, VarType)> =
            values.iter().map(|(name, value)| (*name, value.var_type())).collect();
        let is_shared = self.are_one_device() && !variables.iter().any(|(_, ty)| ty.is_growable());
        let mut storages: Vec<Arc<Storage>> = Vec::new();
        for scope in self.local_scopes() {
            if is_shared && !storages.is_empty() {
                for ((name, _), storage) in values.iter().zip(&storages) {
                    storage.set_replica(true);
                    self.insert(scope, name, Arc::clone(storage));
                }
                continue;
            }
            storages = self.create(scope, &variables)?;
            values
                .iter()
                .zip(&storages)
                .try_for_each(|((name, value), storage)| self.write(scope, name, storage, value))?;
        }
        Ok(())
    }

    /// Sets a value on every place. Storage of its type is overwritten, so that plans stay valid.
    pub fn set_everywhere(&mut self, name: &str, value: &Value) -> Result<()> {
        if self.local_scopes().all(|scope| self.own(scope, name).is_none()) {
            return self.create_everywhere(&[(name, value)]);
        }
        match self.shared(name).filter(|storage| *storage.var_type() == value.var_type()).cloned() {
            Some(storage) => self.write(ScopeId::Local(Place(0)), name, &storage, value),
            None => self.local_scopes().try_for_each(|scope| self.view(scope).set_ref(name, value)),
        }
    }

    /// The one copy that all local scopes have under this name, if they do.
    pub fn shared(&self, name: &str) -> Option<&Arc<Storage>> {
        let first = self.own(ScopeId::Local(Place(0)), name).filter(|storage| storage.is_replica())?;
        let is_same = |scope| self.own(scope, name).is_some_and(|other| Arc::ptr_eq(other, first));
        self.local_scopes().all(is_same).then_some(first)
    }

    /// Gives each place but the first its own copy of these values, under all of their names there.
    pub fn separate(&mut self, shared: &[Arc<Storage>]) -> Result<()> {
        if shared.is_empty() {
            return Ok(());
        }
        let types: Vec<VarType> = shared.iter().map(|storage| storage.var_type().clone()).collect();
        let positions: FxHashMap<_, usize> = shared.iter().map(Arc::as_ptr).zip(0..).collect();
        self.generation += 1;
        for place in Place::all(self.contexts.len()).skip(1) {
            let copies = Storage::allocate(self.contexts[place.0].memory(), &types)?;
            for (copy, original) in copies.iter().zip(shared) {
                copy.write(&original.read()?)?;
                copy.set_health(original.health());
            }
            for storage in self.variables[ScopeId::Local(place).index()].values_mut() {
                if let Some(&position) = positions.get(&Arc::as_ptr(storage)) {
                    *storage = Arc::clone(&copies[position]);
                }
            }
        }
        shared.iter().for_each(|storage| storage.set_replica(false));
        Ok(())
    }
}

//! One scope as a user sees it: reading, setting and sharing its variables by name.

use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result};
use oarlock_backend::Value;

use super::{ScopeId, Scopes};
use crate::storage::Health;

/// Named values that outlive a run.
///
/// An op finds a name in its place's execution scope, then in its local scope, then in the global
/// scope. A graph's new outputs go to the local scope. The global scope is in host memory, and
/// graphs only read it.
pub struct Scope<'a> {
    pub(super) scopes: &'a mut Scopes,
    pub(super) id: ScopeId,
}

impl Scope<'_> {
    /// Copies a value into this scope. If the name already holds a value of the same type, its
    /// storage is overwritten, for every name that shares it, and plans stay valid.
    pub fn set(&mut self, name: &str, value: impl Into<Value>) -> Result<()> {
        self.set_ref(name, &value.into())
    }

    /// Copies values into one new allocation, side by side, which a fused collective then treats
    /// as a single tensor.
    pub fn set_fused(&mut self, values: &[(&str, Value)]) -> Result<()> {
        let variables: Vec<_> = values.iter().map(|(name, value)| (*name, value.var_type())).collect();
        let storages = self.scopes.create(self.id, &variables)?;
        values
            .iter()
            .zip(storages)
            .try_for_each(|((name, value), storage)| self.scopes.write(self.id, name, &storage, value))
    }

    /// A copy of a value of this scope or its parents.
    pub fn get(&self, name: &str) -> Result<Value> {
        self.scopes.readable(self.id, name)?.read()
    }

    /// Whether this scope or a parent holds a value of this name that is fit for use.
    pub fn contains(&self, name: &str) -> bool {
        self.scopes.find(self.id, name).is_some_and(|(_, storage)| storage.health() == Health::Sound)
    }

    /// Makes `alias` another name for the storage of this scope's `name`. A graph may write one of
    /// the names; its ops still read the others as they were before the run.
    pub fn share(&mut self, alias: &str, name: &str) -> Result<()> {
        let storage =
            self.scopes.own(self.id, name).with_context(|| format!("this scope has no `{name}` to share"))?;
        self.scopes.insert(self.id, alias, Arc::clone(storage));
        Ok(())
    }

    /// Forgets a name of this scope, and says whether there was one.
    pub fn remove(&mut self, name: &str) -> bool {
        self.scopes.remove(self.id, name)
    }

    pub(crate) fn set_ref(&mut self, name: &str, value: &Value) -> Result<()> {
        let ty = value.var_type();
        if let Some(shared) = self.scopes.own(self.id, name).filter(|storage| storage.is_replica()).cloned() {
            self.scopes.separate(&[shared])?;
        }
        let storage = match self.scopes.own(self.id, name).filter(|storage| *storage.var_type() == ty) {
            Some(storage) => Arc::clone(storage),
            None => self.scopes.create(self.id, &[(name, ty)])?.remove(0),
        };
        self.scopes.write(self.id, name, &storage, value)
    }
}

impl fmt::Debug for Scope<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Scope({:?})", self.id)
    }
}

//! Moving a pass's rows between a sparse table and the places.
//!
//! Places in host memory share one working set. Any other has its own copy.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use oarlock_backend::{PassKeys, SparseTable};
use oarlock_ir::{Place, VarType};
use oarlock_ops::sparse::layout_of;

use crate::Runtime;
use crate::scope::{ScopeId, Scopes};
use crate::storage::{Health, Storage};

const FIRST: ScopeId = ScopeId::Local(Place(0));

impl Scopes {
    /// Gives the places an empty working set, unless they have one.
    pub(crate) fn create_working_set(&mut self, name: &str, ty: &VarType) -> Result<()> {
        if let Some(found) = self.own(FIRST, name).map(|storage| storage.var_type()) {
            ensure!(found == ty, "table `{name}` is {ty} in the program, but {found} in the runtime");
            return Ok(());
        }
        let first = self.create(FIRST, &[(name, ty.clone())])?.remove(0);
        for scope in Place::all(self.contexts.len()).skip(1).map(ScopeId::Local) {
            match self.are_one_device() {
                true => self.insert(scope, name, Arc::clone(&first)),
                false => drop(self.create(scope, &[(name, ty.clone())])?),
            }
        }
        Ok(())
    }
}

impl Runtime {
    /// Fills the working set `name` with the rows of `keys`, for evaluation. The table does not
    /// change, and no pass of that name may be open.
    pub fn read_pass(&mut self, name: &str, table: &dyn SparseTable, keys: &PassKeys) -> Result<()> {
        self.fill_working_set(name, table, keys, &mut |rows| table.read(keys, rows))
    }

    pub(crate) fn begin_pass(&mut self, name: &str, table: &dyn SparseTable, keys: &PassKeys) -> Result<()> {
        self.fill_working_set(name, table, keys, &mut |rows| table.begin_pass(rows))?;
        self.open_passes.push(name.to_owned());
        Ok(())
    }

    pub(crate) fn end_pass(&mut self, name: &str, table: &dyn SparseTable) -> Result<()> {
        self.check_idle()?;
        self.check_pass_is_open(name)?;
        self.scopes.readable(FIRST, name)?.visit_rows(&mut |rows| table.end_pass(rows))?;
        self.open_passes.retain(|open| open != name);
        Ok(())
    }

    /// Lets `change` write the rows of the working set `name`, for all places.
    pub(crate) fn change_working_set(
        &mut self,
        name: &str,
        change: &mut dyn FnMut(&mut [f32]) -> Result<()>,
    ) -> Result<()> {
        let first = self.scopes.readable(FIRST, name)?;
        if self.scopes.are_one_device() {
            return first.change_rows(change);
        }
        let mut value = first.read()?;
        change(value.parts_mut().1.as_mut_slice()?)?;
        self.scopes.local_scopes().try_for_each(|scope| self.scopes.readable(scope, name)?.write(&value))
    }

    pub(crate) fn check_pass_is_open(&self, name: &str) -> Result<()> {
        let is_open = self.open_passes.iter().any(|open| open == name);
        ensure!(is_open, "table `{name}` has no open pass: call `begin_pass` first");
        Ok(())
    }

    fn fill_working_set(
        &mut self,
        name: &str,
        table: &dyn SparseTable,
        keys: &PassKeys,
        fill: &mut dyn FnMut(&mut [f32]) -> Result<()>,
    ) -> Result<()> {
        self.check_idle()?;
        let holders = if self.scopes.are_one_device() { 1 } else { self.places() };
        let storage = |place| self.scopes.own(ScopeId::Local(place), name).cloned();
        let storages: Option<Vec<Arc<Storage>>> = Place::all(holders).map(storage).collect();
        let storages = storages.with_context(|| format!("no compiled program has a table `{name}`"))?;
        let width = layout_of(storages[0].var_type())?.width;
        let found = table.rule().width;
        ensure!(found == width, "table `{name}` has width {width} in the program, but {found} is given");
        // A pass that a failed step has damaged cannot be ended, so it may be replaced.
        if storages[0].health() == Health::Damaged {
            self.open_passes.retain(|open| open != name);
        }
        ensure!(self.check_pass_is_open(name).is_err(), "table `{name}` has an open pass: end it first");

        let rows = keys.keys().len();
        if !self.scopes.are_one_device() {
            // A full GPU must not leave the table with a pass that the places never got.
            storages.iter().try_for_each(|storage| storage.reserve_rows(rows))?;
        }
        storages[0].fill_rows(rows, fill)?;
        if holders > 1 {
            let value = storages[0].read()?;
            storages[1..].iter().try_for_each(|storage| storage.write(&value))?;
        }
        self.scopes.contexts.iter().try_for_each(|context| context.synchronize())?;
        storages.iter().for_each(|storage| storage.set_health(Health::Sound));
        Ok(())
    }
}

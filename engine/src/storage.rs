//! The memory of one value, which scopes and plans share.
//!
//! Scopes reach it through the methods here, and a plan's calls through addresses. The two never meet,
//! by the facts that [`raw`](crate::raw) opens with, and which the comments here cite.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering};

use anyhow::{Result, bail, ensure};
use oarlock_backend::{ALIGNMENT, Buffer, Growable, Lod, Memory, Value};
use oarlock_ir::VarType;

/// Whether a scope's value may be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Health {
    Sound,
    /// Made for a graph's output, by a run that has not yet succeeded.
    Unwritten,
    /// A run failed after it had begun to change scope values.
    Damaged,
}

enum Body {
    Fixed { buffer: Arc<Buffer>, offset: usize },
    Growable(UnsafeCell<Growable>),
}

/// Where one value lives. Names that share storage hold the same one.
pub(crate) struct Storage {
    ty: VarType,
    body: Body,
    health: AtomicU8,
    stamp: AtomicU64,
    is_replica: AtomicBool,
}

// SAFETY: by fact 1 the cell is used either by scopes, which write only through `&mut Runtime`, or
// by calls, which fact 2 keeps from conflicting.
unsafe impl Sync for Storage {}

impl Storage {
    /// Zeroed storage for each type. Those of a fixed size lie side by side in one allocation.
    pub fn allocate(memory: &Arc<dyn Memory>, types: &[VarType]) -> Result<Vec<Arc<Self>>> {
        let padded = |ty: &VarType| ty.fixed_bytes().next_multiple_of(ALIGNMENT);
        let buffer =
            Arc::new(Buffer::zeroed(memory, types.iter().map(padded).fold(0, usize::saturating_add))?);
        let mut end = 0;
        let place = |ty: &VarType| {
            let body = match ty.is_growable() {
                true => Body::Growable(Growable::new(memory, ty)?.into()),
                false => Body::Fixed { buffer: Arc::clone(&buffer), offset: end },
            };
            end += padded(ty);
            let health = AtomicU8::new(Health::Sound as u8);
            Ok(Arc::new(Self {
                ty: ty.clone(),
                body,
                health,
                stamp: AtomicU64::new(0),
                is_replica: AtomicBool::new(false),
            }))
        };
        types.iter().map(place).collect()
    }

    pub fn var_type(&self) -> &VarType {
        &self.ty
    }

    /// The allocation and the offset in it, for a value of fixed size.
    pub fn position(&self) -> Option<(&Arc<Buffer>, usize)> {
        match &self.body {
            Body::Fixed { buffer, offset } => Some((buffer, *offset)),
            Body::Growable(_) => None,
        }
    }

    /// Where a plan's calls find a growable value.
    pub fn growable(&self) -> Option<*mut Growable> {
        match &self.body {
            Body::Fixed { .. } => None,
            Body::Growable(cell) => Some(cell.get()),
        }
    }

    pub fn health(&self) -> Health {
        [Health::Sound, Health::Unwritten, Health::Damaged][usize::from(self.health.load(Ordering::Relaxed))]
    }

    pub fn set_health(&self, health: Health) {
        self.health.store(health as u8, Ordering::Relaxed);
    }

    /// Whether this stands for a copy on each of several places.
    pub fn is_replica(&self) -> bool {
        self.is_replica.load(Ordering::Relaxed)
    }

    pub fn set_replica(&self, is_replica: bool) {
        self.is_replica.store(is_replica, Ordering::Relaxed);
    }

    /// A number that each [`write`](Self::write), to any storage, makes a new one of. Runs leave it alone.
    pub fn stamp(&self) -> u64 {
        self.stamp.load(Ordering::Relaxed)
    }

    /// Only for scopes, outside a run.
    pub fn read(&self) -> Result<Value> {
        let mut value = Value::empty(&self.ty)?;
        match &self.body {
            // SAFETY: `allocate` made room for the type at this offset; by fact 1 nothing writes it.
            Body::Fixed { buffer, offset } => unsafe {
                buffer
                    .memory()
                    .download(buffer.address().add(*offset), value.parts_mut().1.as_bytes_mut())?;
            },
            // SAFETY: by fact 1 nothing writes the cell.
            Body::Growable(cell) => unsafe { &*cell.get() }.download(&mut value)?,
        }
        Ok(value)
    }

    /// Only for scopes that are borrowed exclusively, outside a run.
    pub fn write(&self, value: &Value) -> Result<()> {
        ensure!(value.var_type() == self.ty, "{} does not fit storage for {}", value.var_type(), self.ty);
        static WRITES: AtomicU64 = AtomicU64::new(1);
        self.stamp.store(WRITES.fetch_add(1, Ordering::Relaxed), Ordering::Relaxed);
        let source = value.parts().1.as_bytes();
        match &self.body {
            // SAFETY: `allocate` made room for the type at this offset; by fact 1 it is ours alone.
            Body::Fixed { buffer, offset } => unsafe {
                let to = buffer.address().add(*offset);
                buffer.memory().upload(to, source.len(), &mut |bytes| bytes.copy_from_slice(source))
            },
            // SAFETY: by fact 1 the cell is ours alone.
            Body::Growable(cell) => unsafe { &mut *cell.get() }.upload(value),
        }
    }

    /// Makes sure that `rows` rows will need no allocation, and keeps the value. Only for scopes that are
    /// borrowed exclusively, outside a run.
    pub fn reserve_rows(&self, rows: usize) -> Result<()> {
        let Body::Growable(cell) = &self.body else { bail!("{} cannot grow", self.ty) };
        // SAFETY: by fact 1 the cell is ours alone.
        let growable = unsafe { &mut *cell.get() };
        let held = growable.rows();
        growable.resize(rows.max(held)).and_then(|()| growable.resize(held))
    }

    /// Makes this one sequence of `rows` rows of `f32`, which `fill` writes. Only for scopes that are
    /// borrowed exclusively, outside a run.
    pub fn fill_rows(&self, rows: usize, fill: &mut dyn FnMut(&mut [f32]) -> Result<()>) -> Result<()> {
        let Body::Growable(cell) = &self.body else { bail!("{} cannot grow", self.ty) };
        // SAFETY: by fact 1 the cell is ours alone.
        let growable = unsafe { &mut *cell.get() };
        growable.resize(0).and_then(|()| growable.set_lod(&Lod::from_lengths([rows])))?;
        if rows == 0 {
            return fill(&mut []);
        }
        let mut filled = Ok(());
        growable.upload_values(&mut |bytes| {
            filled = match bytemuck::try_cast_slice_mut(bytes) {
                Ok(values) => fill(values),
                Err(_) => {
                    let mut values = vec![0f32; bytes.len() / size_of::<f32>()];
                    fill(&mut values).map(|()| bytes.copy_from_slice(bytemuck::cast_slice(&values)))
                }
            }
        })?;
        filled
    }

    /// Lets `change` write growable rows of `f32` in host memory. Only for scopes that are borrowed
    /// exclusively, outside a run.
    pub fn change_rows(&self, change: &mut dyn FnMut(&mut [f32]) -> Result<()>) -> Result<()> {
        let Body::Growable(cell) = &self.body else { bail!("{} cannot grow", self.ty) };
        // SAFETY: by fact 1 the cell is ours alone.
        change(unsafe { &mut *cell.get() }.parts_mut().1)
    }

    /// Shows growable rows of `f32` to `visit`, in place if they are on the host. Only for scopes,
    /// outside a run.
    pub fn visit_rows(&self, visit: &mut dyn FnMut(&[f32]) -> Result<()>) -> Result<()> {
        let Body::Growable(cell) = &self.body else { bail!("{} cannot grow", self.ty) };
        // SAFETY: by fact 1 nothing writes the cell.
        let growable = unsafe { &*cell.get() };
        if growable.is_host() { visit(growable.values()) } else { visit(self.read()?.tensor()?.as_slice()?) }
    }
}

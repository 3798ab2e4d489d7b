//! Runs the host's code on an accelerator's operands. Each gets a *mirror* in host memory, which is filled
//! before the code runs and copied back after it. The code never sees an address on a device.

use std::sync::Arc;

use anyhow::{Result, bail};
use oarlock_backend::internal::{KernelFn, RawOperand};
use oarlock_backend::{Args, Buffer, Growable, Memory, Value};
use oarlock_cpu::HostMemory;
use smallvec::SmallVec;

use crate::plan::{Access, Call, HostKernel, Space};

enum Mirror {
    /// The code is given the operand itself. If that is not in host memory, it can ask only for its size.
    Needless,
    Fixed {
        /// Where the original is.
        memory: Arc<dyn Memory>,
        copy: Buffer,
    },
    Growable {
        copy: Box<Growable>,
        /// What lies between the two. A download to it leaves out the padding, and an upload from it is checked.
        parcel: Value,
    },
}

impl Mirror {
    /// # Safety
    ///
    /// The operand is live, and nothing writes it.
    unsafe fn of(original: RawOperand, access: &Access, spaces: &[Space]) -> Result<Self> {
        let host: Arc<dyn Memory> = Arc::new(HostMemory::default());
        Ok(match (original, spaces.get(access.space as usize)) {
            (RawOperand::Overwritten | RawOperand::Fixed { is_host: true, .. }, _) => Self::Needless,
            (RawOperand::Fixed { bytes, .. }, Some(Space::Bytes(buffer))) => {
                Self::Fixed { memory: Arc::clone(buffer.memory()), copy: Buffer::zeroed(&host, bytes)? }
            }
            (RawOperand::Growable(original), _) => {
                // SAFETY: the caller's promise.
                let ty = unsafe { &*original }.var_type();
                Self::Growable { copy: Box::new(Growable::new(&host, ty)?), parcel: Value::empty(ty)? }
            }
            _ => bail!("the host cannot copy a stripe of a device's value"),
        })
    }

    fn in_place_of(&mut self, original: RawOperand) -> RawOperand {
        match (self, original) {
            (Self::Fixed { copy, .. }, RawOperand::Fixed { dtype, .. }) => {
                RawOperand::Fixed { address: copy.address(), bytes: copy.bytes(), dtype, is_host: true }
            }
            (Self::Growable { copy, .. }, _) => RawOperand::Growable(&raw mut **copy),
            _ => original,
        }
    }

    /// # Safety
    ///
    /// The mirror was made for this operand, which is live and which nothing writes.
    unsafe fn fill(&mut self, original: RawOperand) -> Result<()> {
        match (self, original) {
            (Self::Fixed { memory, copy }, RawOperand::Fixed { address, bytes, .. }) => {
                let mut copied = Ok(());
                // SAFETY: the caller's promise; `to` has the operand's size.
                copy.upload(bytes, &mut |to| copied = unsafe { memory.download(address, to) }).and(copied)
            }
            (Self::Growable { copy, parcel }, RawOperand::Growable(original)) => {
                // SAFETY: the caller's promise.
                unsafe { &*original }.download(parcel).and_then(|()| copy.upload(parcel))
            }
            _ => Ok(()),
        }
    }

    /// # Safety
    ///
    /// The mirror was made for this operand, which is live and which nothing else uses.
    unsafe fn copy_back(&mut self, original: RawOperand) -> Result<()> {
        match (self, original) {
            (Self::Fixed { memory, copy }, RawOperand::Fixed { address, bytes, .. }) => {
                let mut copied = Ok(());
                // SAFETY: the caller's promise.
                unsafe { memory.upload(address, bytes, &mut |to| copied = copy.download(to)) }.and(copied)
            }
            (Self::Growable { copy, parcel }, RawOperand::Growable(original)) => {
                // SAFETY: the caller's promise.
                let original = unsafe { &mut *original };
                // Growing would carry the old rows over.
                copy.download(parcel).and_then(|()| original.resize(0)).and_then(|()| original.upload(parcel))
            }
            _ => Ok(()),
        }
    }
}

/// The code for a call that the host carries out.
///
/// # Safety
///
/// The accesses, spaces and operands are those of the call's plan, and no run is making calls. The code serves
/// that call alone.
pub(super) unsafe fn around(
    kernel: HostKernel,
    site: &Call,
    accesses: &[Access],
    spaces: &[Space],
    operands: &[RawOperand],
) -> Result<KernelFn> {
    let HostKernel { mut code, sequences, reads_outputs, size_only } = kernel;
    let (first, inputs) = (site.inputs().start, site.inputs().len());
    let mirror = |index: usize| match size_only == Some(index - first) && index - first < inputs {
        true => Ok(Mirror::Needless),
        // SAFETY: the caller's promise.
        false => unsafe { Mirror::of(operands[index], &accesses[index], spaces) },
    };
    let mut mirrors = (first..site.outputs().end).map(mirror).collect::<Result<Vec<_>>>()?;
    let read = if reads_outputs { mirrors.len() } else { inputs };
    Ok(KernelFn::new(move |args| {
        let originals: SmallVec<[RawOperand; 8]> = args.raw().into_iter().flatten().copied().collect();
        for (mirror, &original) in mirrors.iter_mut().zip(&originals).take(read) {
            // SAFETY: these are the call's operands, in the order of their mirrors.
            unsafe { mirror.fill(original) }?;
        }
        let copies: SmallVec<[RawOperand; 8]> = mirrors
            .iter_mut()
            .zip(&originals)
            .map(|(mirror, &original)| mirror.in_place_of(original))
            .collect();
        // SAFETY: each is one of the call's operands, or an aligned allocation that only this code has.
        let mut on_host = unsafe { Args::new(&copies[..inputs], &copies[inputs..]) };
        sequences.iter().try_for_each(|sequences| sequences.align(&mut on_host))?;
        // SAFETY: planning refused device code, and any other is safe with any operands.
        unsafe { code.call(&mut on_host) }?;
        let mut outputs = mirrors.iter_mut().zip(&originals).skip(inputs);
        // SAFETY: these are the call's outputs, in the order of their mirrors.
        outputs.try_for_each(|(mirror, &original)| unsafe { mirror.copy_back(original) })
    }))
}

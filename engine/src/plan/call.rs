//! What a plan is made of.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Error, Result, ensure};
use oarlock_backend::internal::KernelFn;
use oarlock_backend::{Args, Buffer, Stream, Stripe};
use oarlock_ir::{DType, Graph, OpId, Place};
use smallvec::SmallVec;

use crate::OpFailure;
use crate::feed::Share;
use crate::storage::Storage;

/// Memory that no other space overlaps.
pub(crate) enum Space {
    Bytes(Arc<Buffer>),
    Growable(Arc<Storage>),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Extent {
    Bytes(Range<usize>, DType),
    Growable,
    /// Some rows of a growable value.
    Stripe {
        number: u16,
        count: u16,
    },
    /// Stands for an input that the call finds among its outputs.
    Overwritten,
}

/// One operand of a call.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Access {
    pub space: u32,
    pub extent: Extent,
}

impl Access {
    pub const OVERWRITTEN: Self = Self { space: 0, extent: Extent::Overwritten };

    /// What the access covers within its space, if anything. A growable value is counted in its stripes' hashes.
    pub fn range(&self) -> Option<Range<usize>> {
        match &self.extent {
            Extent::Bytes(bytes, _) => Some(bytes.clone()).filter(|bytes| !bytes.is_empty()),
            Extent::Growable => Some(0..Stripe::HASHES),
            &Extent::Stripe { number, count } => Some(Stripe::hashes(number, count)),
            Extent::Overwritten => None,
        }
    }
}

pub(crate) enum Action {
    Kernel(KernelFn),
    RowWiseKernel(KernelFn, Box<Sequences>),
    /// Only on an accelerator.
    HostKernel(Box<HostKernel>),
    Copy,
    Feed(Box<Share>),
    Fetch {
        slot: usize,
    },
    /// Nothing: the call is there for others to wait on.
    Join,
}

/// Code for the host, which is to work on copies of operands that are on an accelerator.
pub(crate) struct HostKernel {
    pub code: KernelFn,
    /// Set for a row-wise op on sequences.
    pub sequences: Option<Box<Sequences>>,
    /// Whether the outputs' copies must start as the outputs are.
    pub reads_outputs: bool,
    /// An input that is not copied, since the code asks only for its size.
    pub size_only: Option<usize>,
}

/// Where a call runs and what it touches. Its accesses are its inputs, outputs and condition.
#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub op: OpId,
    /// The places on whose `stream` the call enqueues work; the first launches it.
    pub places: SmallVec<[u16; 4]>,
    pub stream: Stream,
    pub first_access: u32,
    pub input_count: u32,
    pub output_count: u32,
    pub has_condition: bool,
    pub writes_scope: bool,
    pub is_fence: bool,
    pub is_gate: bool,
    pub is_remote: bool,
}

impl Call {
    pub fn place(&self) -> Place {
        Place(self.places[0].into())
    }

    #[inline]
    pub fn inputs(&self) -> Range<usize> {
        self.first_access as usize..(self.first_access + self.input_count) as usize
    }

    #[inline]
    pub fn outputs(&self) -> Range<usize> {
        self.inputs().end..self.inputs().end + self.output_count as usize
    }

    #[inline]
    pub fn condition(&self) -> Option<usize> {
        self.has_condition.then(|| self.outputs().end)
    }

    /// Each access that covers something: its space, its range, and whether it writes.
    pub fn touched<'a>(
        &self,
        accesses: &'a [Access],
    ) -> impl Iterator<Item = (usize, Range<usize>, bool)> + use<'a> {
        let reads = self.inputs().chain(self.condition()).map(|index| (index, false));
        let all = reads.chain(self.outputs().map(|index| (index, true)));
        all.filter_map(|(index, writes)| {
            Some((accesses[index].space as usize, accesses[index].range()?, writes))
        })
    }

    #[cold]
    pub fn blame(&self, graph: &Graph, error: Error) -> Error {
        const NAMED: usize = 6;
        let handle = graph.op(self.op);
        let mut variables: Vec<String> = Vec::new();
        for var in handle.inputs().iter().chain(handle.outputs()).filter_map(|&var| graph.var(var)) {
            if variables.len() < NAMED && !variables.iter().any(|name| name == var.name()) {
                variables.push(var.name().to_owned());
            }
        }
        error.context(OpFailure { op: graph.describe_op(self.op), place: self.place(), variables })
    }

    #[cold]
    pub fn span(&self, graph: &Graph) -> tracing::Span {
        let kind = graph.op(self.op).op().kind();
        tracing::trace_span!("op", id = self.op.index(), kind, place = self.place().0, stream = ?self.stream)
    }
}

/// The operands of a row-wise op that hold sequences.
#[derive(Default)]
pub(crate) struct Sequences {
    pub inputs: Vec<usize>,
    pub overwritten_outputs: Vec<usize>,
    pub new_outputs: Vec<usize>,
}

impl Sequences {
    /// Checks that the given sequences agree, and sizes the new ones like them.
    pub fn align(&self, args: &mut Args<'_>) -> Result<()> {
        let Some(&first) = self.inputs.first() else {
            // Rare enough that the copy does not matter: a lone in-place operand needs no work.
            if self.overwritten_outputs.len() + self.new_outputs.len() < 2
                || self.overwritten_outputs.is_empty()
            {
                return Ok(());
            }
            let lod = args.growable_output(self.overwritten_outputs[0]).lod().clone();
            return self.align_with(&lod, args);
        };
        self.align_with(args.growable_input(first).lod(), args)
    }

    fn align_with(&self, lod: &oarlock_backend::Lod, args: &mut Args<'_>) -> Result<()> {
        let agree = self.inputs.iter().all(|&input| args.growable_input(input).lod() == lod)
            && self.overwritten_outputs.iter().all(|&output| args.growable_output(output).lod() == lod);
        ensure!(agree, "the inputs' sequences differ in length");
        self.new_outputs.iter().try_for_each(|&output| args.growable_output(output).set_lod(lod))
    }
}

//! The data movements between all places of all ranks. Each place works on its own stream and memory.

use std::ops::Range;

use anyhow::{Result, ensure};
use oarlock_backend::Reduction;
use oarlock_ir::{DType, World};

use crate::collectives::combine::{Arithmetic, Operands};
use crate::driver::{Address, Handle, NcclCall, NcclOp};
use crate::queue::{Queue, Scratch};
use crate::settings::MAX_PLACES;

/// One of this rank's places.
pub(super) struct Member {
    pub queue: Queue,
    communicator: Handle,
    scratch: Scratch,
}

impl Member {
    pub fn new(queue: Queue, communicator: Handle) -> Self {
        Self { queue, communicator, scratch: Scratch::default() }
    }

    fn call(&self, op: NcclOp, send: Address, receive: Address, count: usize, dtype: DType) -> NcclCall {
        NcclCall {
            communicator: self.communicator,
            stream: self.queue.lane.stream,
            op,
            send,
            receive,
            count,
            dtype,
        }
    }
}

/// A member's part in a reduction: its elements, and where it wants which of the results.
pub(super) struct Share {
    pub source: Address,
    pub target: Address,
    pub wanted: Range<usize>,
}

/// A member's part in a gather: its bytes, and where it wants those of all, if it does.
pub(super) struct Ends {
    pub source: Address,
    pub target: Option<Address>,
}

pub(super) struct Team {
    pub world: World,
    pub members: Vec<Member>,
}

impl Team {
    /// The number of places on all ranks.
    pub fn size(&self) -> usize {
        self.members.len() * self.world.size()
    }

    pub fn check_reduction(&self, arithmetic: Arithmetic) -> Result<()> {
        let Arithmetic { dtype, reduction } = arithmetic;
        ensure!(dtype != DType::Bool, "{dtype} values cannot be reduced");
        ensure!(
            arithmetic.suits_nccl() || self.size() <= MAX_PLACES,
            "the {} of {dtype} values spans at most {MAX_PLACES} GPUs",
            reduction.name()
        );
        Ok(())
    }

    /// Where NCCL's arithmetic is not the CPU's, every member gathers all elements and combines them.
    pub fn reduce(&mut self, arithmetic: Arithmetic, count: usize, shares: &[Share]) -> Result<()> {
        let Arithmetic { dtype, reduction } = arithmetic;
        let (size, bytes, is_native) = (self.size(), count * dtype.size(), arithmetic.suits_nccl());
        let op = if is_native { NcclOp::AllReduce(arithmetic.nccl_reduction()) } else { NcclOp::AllGather };
        let mut calls = Vec::new();
        for (member, Share { source, target, wanted }) in self.members.iter_mut().zip(shares) {
            let receive = match is_native {
                true if wanted.len() == count => *target,
                _ => member.scratch.reserve(&member.queue, if is_native { bytes } else { bytes * size })?,
            };
            calls.push(member.call(op, *source, receive, count, dtype));
        }
        self.run(&calls)?;
        for ((member, Share { target, wanted, .. }), call) in self.members.iter().zip(shares).zip(&calls) {
            let first = call.receive + (wanted.start * dtype.size()) as u64;
            if is_native && reduction != Reduction::Mean {
                member.queue.copy(first, *target, wanted.len() * dtype.size())?;
                continue;
            }
            let sources = (0..if is_native { 1 } else { size }).map(|place| first + (place * bytes) as u64);
            let sources: Vec<Address> = sources.collect();
            let operands =
                Operands { sources: &sources, targets: &[*target], count: wanted.len(), divisor: size };
            arithmetic.combine(&member.queue, operands)?;
        }
        Ok(())
    }

    /// `root` counts through the places of all ranks.
    pub fn broadcast(&self, root: usize, addresses: &[Address], bytes: usize) -> Result<()> {
        let call =
            |(member, &at): (&Member, _)| member.call(NcclOp::Broadcast { root }, at, at, bytes, DType::Bool);
        self.run(&self.members.iter().zip(addresses).map(call).collect::<Vec<_>>())
    }

    /// Joins `sizes` bytes from each place of each rank. `ends` has an entry for each member.
    pub fn gather(&mut self, sizes: &[usize], ends: &[Ends]) -> Result<()> {
        let (first, mut calls) = (self.world.rank() * self.members.len(), Vec::new());
        for ((member, &Ends { source, target }), own) in self.members.iter_mut().zip(ends).zip(first..) {
            let mut target =
                target.map_or_else(|| member.scratch.reserve(&member.queue, sizes.iter().sum()), Ok)?;
            if sizes.iter().all(|&bytes| bytes == sizes[0]) {
                calls.push(member.call(NcclOp::AllGather, source, target, sizes[0], DType::Bool));
                continue;
            }
            // NCCL gathers only equal shares.
            for (root, &bytes) in sizes.iter().enumerate() {
                let send = if root == own { source } else { target };
                calls.push(member.call(NcclOp::Broadcast { root }, send, target, bytes, DType::Bool));
                target += bytes as u64;
            }
        }
        self.run(&calls)
    }

    fn run(&self, calls: &[NcclCall]) -> Result<()> {
        let gpus = &self.members[0].queue.gpus;
        let calls: Vec<NcclCall> = calls.iter().copied().filter(|call| call.count > 0).collect();
        gpus.check_usable()?;
        // SAFETY: the calls name the caller's operands and the members' scratch, in the order of their
        // streams. A group that fails may have started on some places, where it would wait for ever.
        unsafe { gpus.data_group(&calls) }.map_err(|error| gpus.abort(error))
    }
}

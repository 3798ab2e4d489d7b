//! What streams carry out: copies, kernels, products and NCCL's collectives.

use std::ptr;

use anyhow::{Result, bail, ensure};
use oarlock_backend::Reduction;
use oarlock_cuda::seam::{Address, Gemm, NcclCall, NcclOp};
use oarlock_ir::DType;

use crate::compiled::Call;
use crate::heap::Heap;
use crate::products;

#[derive(Clone)]
pub(crate) enum Work {
    Copy { from: Address, to: Address, bytes: usize },
    Zero { to: Address, bytes: usize },
    Kernel(Call),
    Gemm(Gemm),
}

impl Work {
    pub fn run(&self, heap: &Heap, gpu: usize, backwards: bool) -> Result<()> {
        match *self {
            Self::Copy { from, to, bytes } => {
                heap.check(None, from, bytes).and(heap.check(None, to, bytes))?;
                ensure!(from.abs_diff(to) >= bytes as u64, "a copy overlaps itself");
                // SAFETY: both ranges were checked.
                unsafe { ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, bytes) };
            }
            Self::Zero { to, bytes } => {
                heap.check(Some(gpu), to, bytes)?;
                // SAFETY: the range was checked.
                unsafe { (to as *mut u8).write_bytes(0, bytes) };
            }
            Self::Kernel(ref call) => {
                call.words().iter().try_for_each(|&word| heap.check_word(gpu, word))?;
                // SAFETY: its enqueuer vouched for the words.
                unsafe { call.run(backwards) }?;
            }
            Self::Gemm(gemm) => {
                let result = products::multiply(gemm, |address, bytes| read(heap, gpu, address, bytes))?;
                write(heap, gpu, gemm.c, &result)?;
            }
        }
        Ok(())
    }
}

fn read<T: Clone>(heap: &Heap, gpu: usize, address: Address, count: usize) -> Result<Vec<T>> {
    heap.check(Some(gpu), address, count * size_of::<T>())?;
    // SAFETY: the range was checked, and holds plain numbers.
    Ok(unsafe { std::slice::from_raw_parts(address as *const T, count) }.to_vec())
}

fn write<T>(heap: &Heap, gpu: usize, address: Address, values: &[T]) -> Result<()> {
    heap.check(Some(gpu), address, size_of_val(values))?;
    // SAFETY: the range was checked.
    unsafe { ptr::copy_nonoverlapping(values.as_ptr(), address as *mut T, values.len()) };
    Ok(())
}

/// Carries out one collective, given each rank's call in rank order.
pub(crate) fn collective(heap: &Heap, calls: &[NcclCall]) -> Result<()> {
    let NcclCall { op, count, dtype, .. } = calls[0];
    let agree = calls.iter().all(|call| (call.op, call.count, call.dtype) == (op, count, dtype));
    ensure!(agree, "the ranks' NCCL calls differ: {calls:?}");
    let share = count * dtype.size();
    let sent_bytes = if matches!(op, NcclOp::ReduceScatter(_)) { share * calls.len() } else { share };
    let sent = calls.iter().map(|call| read::<u8>(heap, call.stream.gpu, call.send, sent_bytes));
    let sent = sent.collect::<Result<Vec<_>>>()?;
    let result = match op {
        NcclOp::Broadcast { root } => sent[root].clone(),
        NcclOp::AllGather => sent.concat(),
        NcclOp::AllReduce(reduction)
        | NcclOp::Reduce { reduction, .. }
        | NcclOp::ReduceScatter(reduction) => reduce(&sent, dtype, reduction)?,
    };
    calls.iter().enumerate().try_for_each(|(rank, call)| match op {
        NcclOp::Reduce { root, .. } if root != rank => Ok(()),
        NcclOp::ReduceScatter(_) => {
            write(heap, call.stream.gpu, call.receive, &result[rank * share..][..share])
        }
        _ => write(heap, call.stream.gpu, call.receive, &result),
    })
}

fn reduce(sent: &[Vec<u8>], dtype: DType, reduction: Reduction) -> Result<Vec<u8>> {
    let mut result = sent[0].clone();
    macro_rules! fold {
        ($ty:ty, $combine:expr) => {
            for other in &sent[1..] {
                for (a, b) in result.as_chunks_mut().0.iter_mut().zip(other.as_chunks().0) {
                    *a = $combine(<$ty>::from_ne_bytes(*a), <$ty>::from_ne_bytes(*b)).to_ne_bytes();
                }
            }
        };
    }
    match (dtype, reduction) {
        (DType::F32, Reduction::Sum) => fold!(f32, <f32 as std::ops::Add>::add),
        (DType::F64, Reduction::Sum) => fold!(f64, <f64 as std::ops::Add>::add),
        (DType::I32, Reduction::Sum) => fold!(i32, i32::wrapping_add),
        (DType::I64, Reduction::Sum) => fold!(i64, i64::wrapping_add),
        (DType::I32, Reduction::Min) => fold!(i32, i32::min),
        (DType::I64, Reduction::Min) => fold!(i64, i64::min),
        (DType::I32, Reduction::Max) => fold!(i32, i32::max),
        (DType::I64, Reduction::Max) => fold!(i64, i64::max),
        _ => bail!("the simulated NCCL has no {} of {dtype}", reduction.name()),
    }
    Ok(result)
}

//! A product's factors as cuBLAS takes them: where they are, if strides can say so, or else from a copy.

use anyhow::{Context, Result};
use oarlock_backend::{Args, KernelRequest};
use oarlock_ir::Layout;
use oarlock_ops::tensor::{self, Loop, Product, Walk};

use super::movement::walk_words;
use crate::driver::{Address, Factor};
use crate::ops::define::input;

/// A copy's runs are padded to this many numbers, since tensor cores want them aligned to 16 bytes.
const CHUNK: usize = 8;

/// What a copy holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    AsItIs,
    /// As `f32`, the nearest bf16.
    Rounded,
    /// The nearest bf16.
    Halves,
}

pub(super) fn narrow(size: usize) -> Result<i32> {
    i32::try_from(size).ok().with_context(|| format!("a dimension of {size} is too large for cuBLAS"))
}

/// A row-major input. Its number of entries may be known only when the kernel runs.
pub(super) struct Stored {
    input: usize,
    entries: Option<usize>,
    is_stacked: bool,
    factor: tensor::Factor,
    /// The distance between the matrices of a stack, if it is even.
    step: Option<usize>,
    /// A kernel's `Walk` over the starts of all runs.
    runs: Vec<u64>,
}

impl Stored {
    pub fn new(request: &KernelRequest<'_>, product: &Product, input: usize) -> Result<Self> {
        let (ty, is_stacked) = (&request.inputs()[input], product.stacked);
        let entries = match ty.layout() {
            Layout::Fixed => Some(1),
            Layout::Rows => Some(request.rows()),
            _ => None,
        };
        let factor = product.factor(input, ty)?;
        let mut stack: Vec<[usize; 2]> = factor.stack.iter().copied().filter(|axis| axis[0] != 1).collect();
        if ty.layout() != Layout::Fixed || stack.is_empty() {
            stack.insert(0, [usize::MAX, ty.width()]);
        }
        let is_even = stack.windows(2).all(|pair| pair[0][1] == pair[1][0] * pair[1][1]);
        // A single matrix goes on through all entries.
        let axes = stack.iter().copied().filter(|_| is_stacked).chain([[factor.runs, factor.run_stride]]);
        let loops = axes.rev().map(|[len, stride]| Loop { len, stride: stride as isize }).collect();
        let (step, runs) =
            (is_even.then(|| stack[stack.len() - 1][1]), Walk { offset: factor.offset, loops });
        Ok(Self { input, entries, is_stacked, factor, step, runs: walk_words(&runs)? })
    }

    /// `None` before a run, if only the run knows.
    pub fn planned(&self) -> Option<Matrices<'_>> {
        self.entries.map(|entries| self.with_entries(entries, 0))
    }

    pub fn given(&self, args: &Args<'_>) -> Matrices<'_> {
        let entries = self.entries.unwrap_or_else(|| args.growable_input(self.input).rows());
        self.with_entries(entries, input(args, self.input).address)
    }

    fn with_entries(&self, entries: usize, address: Address) -> Matrices<'_> {
        let in_entry: usize = self.factor.stack.iter().map(|axis| axis[0]).product();
        let [count, runs] = if self.is_stacked {
            [entries * in_entry, self.factor.runs]
        } else {
            [1, entries * self.factor.runs]
        };
        Matrices { stored: self, address, count, runs }
    }
}

/// A factor in one run.
pub(super) struct Matrices<'a> {
    stored: &'a Stored,
    address: Address,
    pub count: usize,
    /// Of each matrix.
    runs: usize,
}

impl Matrices<'_> {
    /// The rows and columns of each.
    pub fn size(&self) -> [usize; 2] {
        let tensor::Factor { run_len, is_transposed, .. } = self.stored.factor;
        if is_transposed { [run_len, self.runs] } else { [self.runs, run_len] }
    }

    /// `None` if the runs overlap, or the matrices are not evenly spaced.
    pub fn in_place(&self) -> Option<Factor> {
        let tensor::Factor { offset, run_len, run_stride, is_transposed, .. } = self.stored.factor;
        let stride = if self.runs > 1 { run_stride } else { run_len };
        Some(Factor {
            address: self.address + (offset * size_of::<f32>()) as Address,
            stride: stride.try_into().ok().filter(|_| stride >= run_len)?,
            step: self.stored.step?.try_into().ok()?,
            transposed: is_transposed,
        })
    }

    fn chunks_in_run(&self) -> usize {
        self.stored.factor.run_len.div_ceil(CHUNK)
    }

    pub fn chunks(&self) -> usize {
        self.count * self.runs * self.chunks_in_run()
    }

    /// The room for a copy in any format.
    pub fn copy_bytes(&self) -> usize {
        (self.chunks() * CHUNK * size_of::<f32>()).next_multiple_of(256)
    }

    pub fn copy_at(&self, address: Address) -> Result<Factor> {
        let stride = self.chunks_in_run() * CHUNK;
        let (step, transposed) = ((self.runs * stride).try_into()?, self.stored.factor.is_transposed);
        Ok(Factor { address, stride: narrow(stride)?, step, transposed })
    }

    /// A kernel's `Packing`, in two parts. Without an address it copies nothing.
    pub fn packing(&self, to: Option<Address>) -> ([u64; 5], &[u64]) {
        let sizes = [to.map_or(0, |_| self.chunks()), self.stored.factor.run_len, self.chunks_in_run()];
        let [count, len, chunks] = sizes.map(|size| size as u64);
        ([self.address, to.unwrap_or(0), count, len, chunks], &self.stored.runs)
    }
}

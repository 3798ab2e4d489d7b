//! Matrix products: single ones on cuBLAS, and stacks, whose matrices are small, on our own kernel.

use anyhow::{Context, Result};
use oarlock_backend::{Args, Kernel, KernelRequest, Kernels};
use oarlock_ir::{Attributes, Layout};
use oarlock_ops::tensor::Transposes;

use crate::driver::{Command, Factor, Gemm};
use crate::ops::define::{F32, define, input, output, per_element};
use crate::queue::Queue;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "matmul", F32, kernel)?;
    define(kernels, "batched_matmul", F32, |request, queue| {
        let (a, b) = (Stacked::new(request, 0)?, Stacked::new(request, 1)?);
        let rest = [&[a.rows, a.columns, b.columns][..], &a.strides, &b.strides].concat();
        Ok(per_element(queue, "multiply_stacks", &[0, 1], rest))
    })
}

/// Each matrix of a stack, as the product takes it.
struct Stacked {
    rows: u64,
    columns: u64,
    /// Down its rows, and along its columns.
    strides: [u64; 2],
}

impl Stacked {
    fn new(request: &KernelRequest<'_>, input: usize) -> Result<Self> {
        let stored = request.inputs()[input].dims().last_chunk().context("expected a stack of matrices")?;
        let [rows, columns] = stored.map(|size| size as u64);
        Ok(match Transposes::of(request.op())?.by_input()[input] {
            true => Self { rows: columns, columns: rows, strides: [1, columns] },
            false => Self { rows, columns, strides: [columns, 1] },
        })
    }
}

/// A row-major input, whose number of rows may be known only when the kernel runs.
struct Stored {
    input: usize,
    entries: Option<usize>,
    rows_per_entry: usize,
    columns: usize,
    transposed: bool,
}

impl Stored {
    fn new(request: &KernelRequest<'_>, input: usize) -> Result<Self> {
        let ty = &request.inputs()[input];
        let entries = match ty.layout() {
            Layout::Fixed => Some(1),
            Layout::Rows => Some(request.rows()),
            _ => None,
        };
        Ok(Self {
            input,
            entries,
            rows_per_entry: ty.dims().iter().rev().skip(1).product(),
            columns: ty.dims()[ty.dims().len() - 1],
            transposed: Transposes::of(request.op())?.by_input()[input],
        })
    }

    fn size(&self, args: &Args<'_>) -> [usize; 2] {
        let rows =
            self.entries.unwrap_or_else(|| args.growable_input(self.input).rows()) * self.rows_per_entry;
        if self.transposed { [self.columns, rows] } else { [rows, self.columns] }
    }

    fn factor(&self, args: &Args<'_>) -> Result<Factor> {
        Ok(Factor {
            address: input(args, self.input).address,
            stride: narrow(self.columns)?,
            transposed: self.transposed,
        })
    }
}

fn narrow(size: usize) -> Result<i32> {
    i32::try_from(size).ok().with_context(|| format!("a dimension of {size} is too large for cuBLAS"))
}

fn kernel(request: &KernelRequest<'_>, queue: Queue) -> Result<Kernel> {
    let (a, b) = (Stored::new(request, 0)?, Stored::new(request, 1)?);
    let blas = queue.gpus.blas(queue.place)?;
    Ok(Kernel::new(move |args| {
        let ([rows, inner], [_, columns], product) = (a.size(args), b.size(args), output(args, 0));
        if inner == 0 || product.count == 0 {
            return queue.zero(product.address, product.count * size_of::<f32>());
        }
        // cuBLAS is column-major, so ask for the transposed product.
        let (m, n, k) = (narrow(columns)?, narrow(rows)?, narrow(inner)?);
        queue.push(Command::Gemm(Gemm {
            blas,
            m,
            n,
            k,
            a: b.factor(args)?,
            b: a.factor(args)?,
            c: product.address,
        }))
    }))
}

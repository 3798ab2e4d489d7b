//! Matrix products on cuBLAS: single ones, and stacks as strided batches.

use anyhow::{Context, Result};
use oarlock_backend::{Args, Kernel, KernelRequest, Kernels};
use oarlock_ir::{Attributes, Layout};
use oarlock_ops::tensor::Transposes;

use crate::driver::{Command, Factor, Gemm};
use crate::ops::define::{F32, define, input, output};
use crate::queue::Queue;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "matmul", F32, |request, queue| {
        kernel(Stored::whole(request, 0)?, Stored::whole(request, 1)?, queue)
    })?;
    define(kernels, "batched_matmul", F32, |request, queue| {
        kernel(Stored::stacked(request, 0)?, Stored::stacked(request, 1)?, queue)
    })
}

/// A row-major input, or each matrix of a stack. Its number of rows may be known only when the kernel runs.
struct Stored {
    input: usize,
    entries: Option<usize>,
    rows_per_entry: usize,
    columns: usize,
    transposed: bool,
}

impl Stored {
    fn whole(request: &KernelRequest<'_>, input: usize) -> Result<Self> {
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

    fn stacked(request: &KernelRequest<'_>, input: usize) -> Result<Self> {
        let &[rows, columns] =
            request.inputs()[input].dims().last_chunk().context("expected a stack of matrices")?;
        let transposed = Transposes::of(request.op())?.by_input()[input];
        Ok(Self { input, entries: Some(1), rows_per_entry: rows, columns, transposed })
    }

    fn size(&self, args: &Args<'_>) -> [usize; 2] {
        let rows =
            self.entries.unwrap_or_else(|| args.growable_input(self.input).rows()) * self.rows_per_entry;
        if self.transposed { [self.columns, rows] } else { [rows, self.columns] }
    }

    fn factor(&self, args: &Args<'_>) -> Result<Factor> {
        let [rows, columns] = self.size(args);
        Ok(Factor {
            address: input(args, self.input).address,
            stride: narrow(self.columns)?,
            step: (rows * columns).try_into()?,
            transposed: self.transposed,
        })
    }
}

fn narrow(size: usize) -> Result<i32> {
    i32::try_from(size).ok().with_context(|| format!("a dimension of {size} is too large for cuBLAS"))
}

fn kernel(a: Stored, b: Stored, queue: Queue) -> Result<Kernel> {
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
            count: narrow(product.count / (rows * columns))?,
            m,
            n,
            k,
            a: b.factor(args)?,
            b: a.factor(args)?,
            c: product.address,
            dtype: oarlock_ir::DType::F32,
            epilogue: Default::default(),
        }))
    }))
}

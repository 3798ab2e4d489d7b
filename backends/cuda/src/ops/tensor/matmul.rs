//! Matrix products on cuBLAS: single ones, and stacks as strided batches.
//!
//! cuBLASLt takes bf16 factors, and adds a bias and applies a ReLU, where it has an algorithm for that on
//! the GPU. Otherwise kernels of ours round the factors and finish the results.

use anyhow::Result;
use oarlock_backend::{Args, Kernel, KernelRequest, Kernels};
use oarlock_ir::DType;
use oarlock_ops::tensor::Product;

use super::factors::{Format, Matrices, Stored, narrow};
use crate::context::CudaContext;
use crate::driver::{Address, Blas, Command, Epilogue, Gemm};
use crate::ops::define::{F32, define, input, output};
use crate::queue::Queue;
use crate::workspace::Workspace;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    ["matmul", "batched_matmul", Product::KIND]
        .into_iter()
        .try_for_each(|op| define(kernels, op, F32, kernel))
}

fn kernel(request: &KernelRequest<'_>, queue: Queue) -> Result<Kernel> {
    let product = Product::of_any(request.op())?;
    let factors = [Stored::new(request, &product, 0)?, Stored::new(request, &product, 1)?];
    let bytes = factors.iter().filter_map(Stored::planned).map(|factor| copy_bytes(&product, &factor)).sum();
    let workspace = Workspace::new(&CudaContext::of(request.context())?.workspaces, bytes);
    let blas = queue.gpus.blas(queue.place)?;
    let mut multiplier = Multiplier { product, queue, blas, workspace, offer: None };
    Ok(Kernel::new(move |args| multiplier.run(args, factors.each_ref().map(|factor| factor.given(args)))))
}

/// 0 if cuBLAS can read the factor where it is.
fn copy_bytes(product: &Product, factor: &Matrices<'_>) -> usize {
    if product.bf16 || factor.in_place().is_none() { factor.copy_bytes() } else { 0 }
}

struct Multiplier {
    product: Product,
    queue: Queue,
    blas: Blas,
    workspace: Workspace,
    /// The sizes of the latest run, and what cuBLASLt offered for them.
    offer: Option<([i32; 4], (DType, bool))>,
}

impl Multiplier {
    fn run(&mut self, args: &Args<'_>, factors: [Matrices<'_>; 2]) -> Result<()> {
        let Product { packed, bias, relu, masked, .. } = self.product;
        let (results, [_, inner], [_, columns]) = (output(args, 0), factors[0].size(), factors[1].size());
        // What a CPU has packed is of no use here, and the factor itself is still an input.
        let bias = bias.then(|| input(args, 2 + usize::from(packed)).address);
        let saved = if masked { input(args, args.input_count() - 1).address } else { 0 };
        let mut left_to_do = Epilogue { bias, relu };
        if inner == 0 || results.count == 0 {
            self.queue.zero(results.address, results.count * size_of::<f32>())?;
        } else if self.multiply(&factors, results.address, left_to_do)? {
            left_to_do = Epilogue::default();
        }
        if left_to_do == Epilogue::default() && !masked {
            return Ok(());
        }
        let rest = [left_to_do.bias.unwrap_or(0), saved, columns as u64, left_to_do.relu.into()];
        self.queue.for_each("finish_product", results.count, &[&results.words(), &rest])
    }

    /// Returns whether the epilogue was applied.
    fn multiply(&mut self, [a, b]: &[Matrices<'_>; 2], results: Address, epilogue: Epilogue) -> Result<bool> {
        let [a_bytes, b_bytes] = [a, b].map(|factor| copy_bytes(&self.product, factor));
        let start = self.workspace.reserve(&self.queue, a_bytes + b_bytes)?;
        let [a_copy, b_copy] =
            [(a_bytes > 0).then_some(start), (b_bytes > 0).then_some(start + a_bytes as Address)];
        let factor = |factor: &Matrices<'_>, copy: Option<Address>| match factor.in_place() {
            Some(in_place) if copy.is_none() => Ok(in_place),
            _ => factor.copy_at(copy.unwrap_or(0)),
        };
        // cuBLAS is column-major, so ask for the transposed product.
        let ([rows, inner], [_, columns]) = (a.size(), b.size());
        let plain = Gemm {
            blas: self.blas,
            count: narrow(a.count)?,
            m: narrow(columns)?,
            n: narrow(rows)?,
            k: narrow(inner)?,
            a: factor(b, b_copy)?,
            b: factor(a, a_copy)?,
            c: results,
            dtype: DType::F32,
            epilogue: Epilogue::default(),
        };
        let (dtype, has_epilogue) = self.offer_for(plain, epilogue)?;
        let format = match dtype {
            DType::BF16 => Format::Halves,
            _ if self.product.bf16 => Format::Rounded,
            _ => Format::AsItIs,
        };
        let ((of_a, a_runs), (of_b, b_runs)) = (a.packing(a_copy), b.packing(b_copy));
        let chunks = a_copy.map_or(0, |_| a.chunks()).max(b_copy.map_or(0, |_| b.chunks()));
        self.queue.for_each("pack_factors", chunks, &[&of_a, a_runs, &of_b, b_runs, &[format as u64]])?;
        let epilogue = if has_epilogue { epilogue } else { plain.epilogue };
        self.queue.push(Command::Gemm(Gemm { dtype, epilogue, ..plain })).map(|()| has_epilogue)
    }

    /// The factors' dtype, and whether the epilogue can ride on the product.
    fn offer_for(&mut self, plain: Gemm, epilogue: Epilogue) -> Result<(DType, bool)> {
        let (sizes, driver) = ([plain.count, plain.m, plain.n, plain.k], &self.queue.gpus.driver);
        if let Some((_, offer)) = self.offer.filter(|offer| offer.0 == sizes) {
            return Ok(offer);
        }
        let takes_halves = self.product.bf16 && driver.offers(&Gemm { dtype: DType::BF16, ..plain })?;
        let dtype = if takes_halves { DType::BF16 } else { DType::F32 };
        let offer = (dtype, driver.offers(&Gemm { dtype, epilogue, ..plain })?);
        Ok(self.offer.insert((sizes, offer)).1)
    }
}

//! Matrix products, as cuBLAS's strided batches and cuBLASLt's epilogues define them.

use anyhow::{Result, ensure};
use oarlock_cuda::seam::{Address, Epilogue, Factor, Gemm};
use oarlock_ir::DType;

/// All of the results. `read` gives the bytes at an address.
pub(crate) fn multiply(gemm: Gemm, read: impl Fn(Address, usize) -> Result<Vec<u8>>) -> Result<Vec<f32>> {
    let Gemm { count, m, n, k, a, b, dtype, epilogue: Epilogue { bias, relu }, .. } = gemm;
    ensure!([count, m, n, k].iter().all(|&size| size > 0), "an empty product: {gemm:?}");
    let [count, m, n, k] = [count, m, n, k].map(|size| size as usize);
    let numbers = |address: Address, count: usize, dtype: DType| -> Result<Vec<f32>> {
        ensure!(address.is_multiple_of(dtype.size() as u64), "a misaligned matrix: {gemm:?}");
        let bytes = read(address, count * dtype.size())?;
        let widen = |&half| f32::from_bits(u32::from(u16::from_ne_bytes(half)) << 16);
        Ok(match dtype {
            DType::BF16 => bytes.as_chunks().0.iter().map(widen).collect(),
            _ => bytes.as_chunks().0.iter().copied().map(f32::from_ne_bytes).collect(),
        })
    };
    let load = |factor: Factor, matrix: usize, rows: usize, columns: usize| {
        let (stored_rows, stored_columns) = if factor.transposed { (columns, rows) } else { (rows, columns) };
        let stride = factor.stride as usize;
        ensure!(stride >= stored_rows, "a leading dimension of {stride} for {stored_rows} rows");
        let start = factor.address.wrapping_add_signed(factor.step * (matrix * dtype.size()) as i64);
        let values = numbers(start, stride * (stored_columns - 1) + stored_rows, dtype)?;
        let [down, across] = if factor.transposed { [stride, 1] } else { [1, stride] };
        Ok(move |row: usize, column: usize| values[row * down + column * across])
    };
    let bias = bias.map(|address| numbers(address, m, DType::F32)).transpose()?;
    let mut results = Vec::with_capacity(count * m * n);
    for matrix in 0..count {
        let (a, b) = (load(a, matrix, m, k)?, load(b, matrix, k, n)?);
        results.extend((0..m * n).map(|index| {
            let sum: f32 = (0..k).map(|inner| a(index % m, inner) * b(inner, index / m)).sum();
            let sum = bias.as_ref().map_or(sum, |bias| sum + bias[index % m]);
            // NVIDIA promises only `max(x, 0)`, so a NaN may be lost.
            if relu { sum.max(0.0) } else { sum }
        }));
    }
    Ok(results)
}

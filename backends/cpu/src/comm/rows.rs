//! Copying a place's rows into, and out of, a value that holds all rows of the batch.

use std::ops::Range;

use anyhow::{Result, ensure};
use oarlock_backend::{Kernel, KernelRequest, Kernels};
use oarlock_ir::{Attributes, DType, VarType};
use oarlock_ops::comm::WholeBatch;

use crate::define::define;

const NUMBERS: &[DType] = &[DType::F32, DType::I32, DType::I64];

pub(crate) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, WholeBatch::PLACE, NUMBERS, |request| {
        let share = Share::of(request, &request.inputs()[0])?;
        Ok(Kernel::new(move |args| {
            let (own, bytes) = (args.input_bytes(0), share.bytes(args.input(1))?);
            let whole = args.output_bytes(0);
            whole[..bytes.start].fill(0);
            whole[bytes.end..].fill(0);
            whole[bytes].copy_from_slice(own);
            Ok(())
        }))
    })?;
    define(kernels, WholeBatch::OWN, NUMBERS, |request| {
        let share = Share::of(request, &request.outputs()[0])?;
        Ok(Kernel::new(move |args| {
            let (whole, bytes) = (args.input_bytes(0), share.bytes(args.input(1))?);
            args.output_bytes(0).copy_from_slice(&whole[bytes]);
            Ok(())
        }))
    })
}

/// A place's part of the batch.
struct Share {
    member: usize,
    own_rows: usize,
    all_rows: usize,
    row_bytes: usize,
}

impl Share {
    /// `own` is the type of the operand that has the place's rows.
    fn of(request: &KernelRequest<'_>, own: &VarType) -> Result<Self> {
        let batch = WholeBatch::of(request.op())?;
        let (member, row_bytes) = (batch.position()?, own.fixed_bytes());
        Ok(Self { member, own_rows: request.rows(), all_rows: batch.rows, row_bytes })
    }

    /// Where it lies in the whole, given each place's number of rows.
    fn bytes(&self, counts: &[i64]) -> Result<Range<usize>> {
        let sum = |counts: &[i64]| counts.iter().fold(0, |sum: usize, &it| sum.saturating_add(it as usize));
        let (first, found, expected) = (sum(&counts[..self.member]), sum(counts), self.all_rows);
        ensure!(
            found == expected && self.own_rows <= expected - first,
            "the batch has {found} rows, but the program lets exactly {expected} meet"
        );
        Ok(first * self.row_bytes..(first + self.own_rows) * self.row_bytes)
    }
}

//! Adding gradients up, dense or sparse, and clearing the totals.

use anyhow::{Result, ensure};
use oarlock_ir::{DType, Output, Property, Schemas, ShapeContext};

use crate::plain::plain;
use crate::tensor::embedding::is_selection_of;

/// The op that copies each of its inputs. Only GPUs have a kernel for it.
pub const COPY_TOTALS: &str = "oarlock.copy_totals";

const FLOATS: &[DType] = &[DType::F32, DType::F64];

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    schemas.add(plain("accumulate", shape).row_wise().with_property(Property::RowBlocks))?;
    // The totals of gradient merge outlive the step, so they change only once nothing can fail.
    schemas.add(plain("grad_merge_accumulate", shape).fence())?;

    let copies = plain(COPY_TOTALS, |cx| Ok(cx.inputs().iter().cloned().map(Output::New).collect()));
    schemas.add(copies)?;

    let clear = plain("clear", |cx| Ok((0..cx.inputs().len()).map(Output::InPlace).collect()));
    schemas.add(clear)
}

/// The inputs are pairs: a total, and what to add to it.
fn shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let (pairs, odd) = cx.inputs().as_chunks();
    ensure!(odd.is_empty(), "expected pairs of a total and a term, found {} inputs", cx.inputs().len());
    for [total, term] in pairs {
        let scatters = total.dtype() == DType::F32 && is_selection_of(term, total);
        ensure!(
            FLOATS.contains(&total.dtype()) && (total == term || scatters),
            "cannot add {term} to {total}"
        );
    }
    Ok((0..pairs.len()).map(|pair| Output::InPlace(2 * pair)).collect())
}

//! `Attention`, as PyTorch writes `scaled_dot_product_attention` from opset 23 on.

use anyhow::{Context, Result, ensure};
use oarlock_engine::{DType, Ops, Program};

use super::call::Call;
use super::lowering::Lowering;
use super::number::Binary;
use super::value::{Dim, Value};

pub const ATTRIBUTES: &str = "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap \
    softmax_precision left_window_size right_window_size";
const HEADS_FIRST: [usize; 4] = [0, 2, 1, 3];

pub fn attention(to: &mut Lowering, call: &Call) -> Result<Value> {
    let queries = by_head(to, call.input(0)?, call.int("q_num_heads"))?;
    let [keys, values] = [1, 2].map(|index| {
        let x = by_head(to, call.input(index)?, call.int("kv_num_heads"))?;
        share_heads(to, &x, queries.shape()[1])
    });
    let keys = to.swap_last_axes(&keys?)?;
    let scores = to.matmul(&queries, &keys)?;
    let scale = call.float("scale", (queries.shape()[3] as f32).sqrt().recip());
    let mut scores = to.with_number(Binary::Mul, &scores, scale)?;

    let shape = [scores.axis_in_row(2)?, scores.axis_in_row(3)?].map(|axis| scores.shape()[axis]);
    let causal = call.flag("is_causal", false).then(|| to.triangle_mask(shape, 0, false)).transpose()?;
    let barred = Value::scalar(DType::F32, f64::NEG_INFINITY)?;
    for mask in causal.iter().chain(call.optional(3)) {
        scores = match mask.dtype() {
            DType::Bool => to.select(mask, &scores, &barred)?,
            _ => to.binary(Binary::Add, &scores, mask)?,
        };
    }
    let weights = match call.optional(3) {
        None => to.along(&scores, None, Program::softmax)?,
        // A query that may see no key gives zeros.
        Some(_) => {
            let zero = Value::scalar(DType::F32, 0.0)?;
            let is_open = to.binary(Binary::Greater, &scores, &barred)?;
            let sees_any = to.reduce(Binary::Max, &is_open, &[3])?;
            let scores = to.select(&sees_any, &scores, &zero)?;
            let weights = to.along(&scores, None, Program::softmax)?;
            to.select(&sees_any, &weights, &zero)?
        }
    };
    let result = to.matmul(&weights, &values?)?;
    if call.input(0)?.rank() == 4 {
        return Ok(result);
    }
    let result = to.transpose(&result, &HEADS_FIRST)?;
    to.regroup(&result, 2..4, &[Dim::product(&result.dims()[2..])?])
}

/// As `[batch, heads, positions, width]`.
fn by_head(to: &mut Lowering, x: &Value, heads: Option<i64>) -> Result<Value> {
    if x.rank() == 4 {
        return Ok(x.clone());
    }
    ensure!(x.rank() == 3, "expected 3 or 4 axes, found the shape {:?}", x.dims());
    let heads = heads.filter(|&heads| heads > 0).context("it has no number of heads")? as usize;
    let split = to.regroup(x, 2..3, &[heads, x.shape()[2] / heads].map(Dim::fixed))?;
    to.transpose(&split, &HEADS_FIRST)
}

/// Repeats each head for the group of queries that shares it.
fn share_heads(to: &mut Lowering, x: &Value, heads: usize) -> Result<Value> {
    let group = heads.checked_div(x.shape()[1]).context("it has no heads")?;
    let single = to.regroup(x, 2..2, &[Dim::ONE])?;
    let repeated = to.expand(&single, &[Dim::fixed(group), Dim::ONE, Dim::ONE])?;
    to.regroup(&repeated, 1..3, &[Dim::fixed(heads)])
}

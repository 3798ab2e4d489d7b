//! A product that keeps the rows of the batch apart, as passes.

use oarlock_ir::{DType, Layout, VarType};

use super::passes::{Axis, Element, Pass, Passes, Read};
use crate::scalar::{Expression, FORMULAS};
use crate::tensor::{Factor, Product};

/// `None` unless the left factor has the rows.
pub(super) fn product(
    passes: &mut Passes,
    product: &Product,
    values: &[usize],
    inputs: &[VarType],
) -> Option<usize> {
    let [a, b] = [0, 1].map(|side| Some(matrices(values[side], product.factor(side, &inputs[side]).ok()?)));
    let (a, mut b) = (a?, b?);
    let ([rows, inner], columns) = ([a.inner[0], a.inner[1]], b.inner[1]);
    if inputs[0].layout() != Layout::Rows || inner.len == 0 {
        return None;
    }
    let mut value = if product.stacked || product.bf16 {
        // Threads next to each other take columns next to each other.
        if product.stacked && !product.bf16 && columns.len > 1 && columns.stride != 1 {
            let dense =
                passes.copy(Read { axes: [&b.axes[..], &b.inner].concat(), inner: Vec::new(), ..b.clone() });
            let stack = passes.strided(dense, &[(b.results(), (inner.len * columns.len) as i64)]);
            b = Read {
                inner: vec![Axis { stride: columns.len as i64, ..inner }, Axis { stride: 1, ..columns }],
                ..stack
            };
        }
        let width = a.results() * rows.len * columns.len;
        passes.add(DType::F32, width, Pass::Multiply { factors: [a, b], bf16: product.bf16 })
    } else {
        // A row of the batch may be a single row of the matrix, so several threads share each sum.
        let a = Read { axes: vec![rows, Axis { stride: 0, ..columns }], inner: vec![inner], ..a };
        let b = Read { axes: vec![Axis { stride: 0, ..rows }, columns], inner: vec![b.inner[0]], ..b };
        passes.sum(Expression::record(|inputs| [inputs.one() * inputs.one()]), vec![a, b])
    };

    let mut others = values[2 + usize::from(product.packed)..].iter().copied();
    let bias = if product.bias {
        Some(passes.strided(others.next()?, &[(rows.len, 0), (columns.len, 1)]))
    } else {
        None
    };
    let saved = others.next().map(|saved| passes.in_step(saved));
    for (applies, kind, other) in
        [(product.bias, "add", bias), (product.relu, "relu", None), (product.masked, "relu_grad", saved)]
    {
        if applies {
            let reads = [passes.in_step(value)].into_iter().chain(other).collect();
            value = passes.map(
                DType::F32,
                Element::Formula(FORMULAS.find(kind)?.expression.clone(), Vec::new()),
                reads,
            );
        }
    }
    Some(value)
}

fn matrices(value: usize, factor: Factor) -> Read {
    let axis = |[len, stride]: [usize; 2]| Axis { len, stride: if len > 1 { stride as i64 } else { 0 } };
    let mut inner = vec![axis([factor.runs, factor.run_stride]), axis([factor.run_len, 1])];
    if factor.is_transposed {
        inner.reverse();
    }
    Read { value, offset: factor.offset, axes: factor.stack.into_iter().map(axis).collect(), inner }
}

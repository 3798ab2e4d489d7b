//! The passes that each kind of op comes down to. An op that has none here is not fused on a GPU.

use anyhow::{Context, Result};
use oarlock_ir::{Attributes, DType, Layout, Op, Schemas, VarType};

use super::list::Fused;
use super::passes::{Axis, Cut, Element, Insert, Pass, Passes, Read};
use super::{norms, products};
use crate::nn::{Dropout, LayerNorm, LayerNormGrad};
use crate::scalar::{self, Expression, FORMULAS, Operator};
use crate::tensor::axes::dense_strides;
use crate::tensor::{Along, Product, View, around, trailing};

/// Keeps the positions within a few rows to 32 bits.
const MOST_WIDTH: usize = 1 << 26;
/// Every block keeps a total of its own.
const MOST_TOTAL_WIDTH: usize = 1 << 13;

impl Cut {
    /// What one step asks of a fused op on a GPU, or `None` if it cannot be a step. `is_own` says of each
    /// input whether an earlier step makes it.
    pub fn of_step(op: &Op, inputs: &[VarType], is_own: &[bool], outputs: &[VarType]) -> Option<Self> {
        let mut passes = Passes::default();
        inputs.iter().zip(is_own).for_each(|(ty, &is_own)| passes.add_input(ty, is_own));
        passes.add_step(op, &Vec::from_iter(0..inputs.len()), inputs, outputs).map(|_| passes.cut)
    }
}

impl Passes {
    /// The passes of a fused op that its shape rule has accepted, with inputs of these types.
    pub fn of(fused: &Fused, schemas: &Schemas, inputs: &[VarType]) -> Result<Self> {
        let mut passes = Self::default();
        inputs.iter().for_each(|ty| passes.add_input(ty, false));
        // For each of the op's values: its type, and its number here.
        let (mut types, mut numbers) = (inputs.to_vec(), Vec::from_iter(0..inputs.len()));
        for (step, outputs) in fused.steps.iter().zip(fused.infer(schemas, inputs)?) {
            let (inputs, values): (Vec<_>, Vec<_>) =
                step.inputs.iter().map(|&input| (types[input].clone(), numbers[input])).unzip();
            let outputs: Vec<VarType> = outputs.into_iter().map(|output| output.0).collect();
            let made = passes.add_step(&step.op, &values, &inputs, &outputs);
            numbers.extend(
                made.with_context(|| format!("this `{}` cannot be fused on a GPU", step.op.title()))?,
            );
            types.extend(outputs);
        }
        for &result in &fused.results {
            // A reshape gives a value a second name, but each output needs elements of its own.
            let value = numbers[result];
            let is_taken = value < inputs.len() || passes.results.contains(&value);
            let value = if is_taken { passes.copy(passes.in_step(value)) } else { value };
            passes.results.push(value);
        }
        Ok(passes)
    }

    /// The values of the step's outputs.
    fn add_step(
        &mut self,
        op: &Op,
        values: &[usize],
        inputs: &[VarType],
        outputs: &[VarType],
    ) -> Option<Vec<usize>> {
        let fits = |ty: &VarType| {
            matches!(ty.dtype(), DType::F32 | DType::Bool | DType::I32 | DType::I64)
                && !ty.is_growable()
                && (1..=MOST_WIDTH).contains(&ty.width())
        };
        let (first, output) = (inputs.first()?, outputs.first()?);
        if !inputs.iter().chain(outputs).all(fits) {
            return None;
        }
        let (x, width) = (values[0], output.width());
        if output.layout() == Layout::Fixed {
            let is_total =
                op.kind() == "sum_to" && first.layout() == Layout::Rows && width <= MOST_TOTAL_WIDTH;
            return is_total.then(|| vec![self.add(DType::F32, width, Pass::Total(x))]);
        }
        let made = match op.kind() {
            "softmax" | "log_softmax" => norms::softmax(self, x, trailing(first, 1), op.kind() != "softmax"),
            "softmax_grad" | "log_softmax_grad" => {
                norms::softmax_grad(self, [x, values[1]], trailing(first, 1), op.kind() != "softmax_grad")
            }
            "layer_norm" => {
                let LayerNorm { dimensions, epsilon } = LayerNorm::of(op).ok()?;
                return Some(norms::layer_norm(self, x, trailing(first, dimensions), epsilon as f32).into());
            }
            "layer_norm_grad" => {
                let len = trailing(first, LayerNormGrad::of(op).ok()?.dimensions);
                norms::layer_norm_grad(self, values.try_into().ok()?, len)
            }
            "matmul" | "batched_matmul" | Product::KIND => {
                products::product(self, &Product::of_any(op).ok()?, values, inputs)?
            }
            "sum_columns" => self.sum_along(x, [first.width(), 1]),
            "sum_along" => self.sum_along(x, around(first, Along::of(op).ok()?.dimension)),
            // An `accumulate` may hold several sums.
            _ if outputs.len() > 1 => return None,
            _ => self
                .movement(op, values, inputs, output)
                .or_else(|| self.arithmetic(op, values, inputs, output))?,
        };
        Some(vec![made])
    }

    fn movement(&mut self, op: &Op, values: &[usize], inputs: &[VarType], output: &VarType) -> Option<usize> {
        let (x, first) = (values[0], &inputs[0]);
        match op.kind() {
            "reshape" | "identity" => Some(x),
            "expand" | "repeat_to" => Some(self.copy(self.broadcast(x, first, output))),
            "repeat_columns" => Some(self.copy(self.strided(x, &[(output.width(), 0)]))),
            "slice" | "transpose" => Some(self.copy(self.view(x, output.dims(), &View::of(op).ok()?))),
            "unview" => self.insert(self.view(x, first.dims(), &View::of(op).ok()?), None, output),
            "concat" => {
                let dimension = Along::of(op).ok()?.dimension;
                let (mut view, mut whole) = (View::whole(output.dims()), None);
                for (&part, ty) in values.iter().zip(inputs) {
                    whole = Some(self.insert(self.view(part, ty.dims(), &view), whole, output)?);
                    view.offset += around(ty, dimension).iter().product::<usize>();
                }
                whole
            }
            _ => None,
        }
    }

    fn arithmetic(
        &mut self,
        op: &Op,
        values: &[usize],
        inputs: &[VarType],
        output: &VarType,
    ) -> Option<usize> {
        let (dtype, mut reads) = (output.dtype(), vec![self.in_step(values[0])]);
        let formula = |kind| formula(kind, op).filter(|_| dtype == DType::F32);
        let element = match op.kind() {
            "dropout" => {
                let Some(&position) = values.get(1) else { return Some(values[0]) };
                return Some(self.map(
                    dtype,
                    Element::Dropout(Dropout::of(op).ok()?.masks(output), position),
                    reads,
                ));
            }
            "scale_rows" => {
                reads.push(self.strided(values[1], &[(output.width(), 0)]));
                return Some(self.map(dtype, formula("mul")?, reads));
            }
            // A number that is too large for a whole one saturates, which C leaves undefined.
            "cast" if inputs[0].dtype() != DType::F32 || dtype == DType::Bool => Element::Convert,
            "select" => Element::Select,
            "equal" => Element::Compare(Operator::Equal),
            "less" => Element::Compare(Operator::Less),
            "less_or_equal" => Element::Compare(Operator::LessOrEqual),
            "minimum" if dtype != DType::F32 => Element::Smaller,
            "maximum" if dtype != DType::F32 => Element::Larger,
            "accumulate" => formula("add")?,
            kind => formula(kind)?,
        };
        reads.extend(values.iter().zip(inputs).skip(1).map(|(&value, ty)| self.broadcast(value, ty, output)));
        Some(self.map(dtype, element, reads))
    }

    /// The value has blocks of `len` runs of `inner` elements, and the result a run for each block.
    fn sum_along(&mut self, x: usize, [len, inner]: [usize; 2]) -> usize {
        let blocks = self.values[x].width / (len * inner);
        let read = self.strided(x, &[(blocks, (len * inner) as i64), (inner, 1)]);
        let read = Read { inner: vec![Axis { len, stride: inner as i64 }], ..read };
        self.sum(Expression::record(|inputs| [inputs.one()]), vec![read])
    }

    fn view(&self, value: usize, dims: &[usize], view: &View) -> Read {
        // A shape rule says nothing of the stride of an axis that has one entry.
        let axes = dims.iter().copied().zip(view.strides.iter().copied()).filter(|axis| axis.0 > 1);
        Read { offset: view.offset, ..self.strided(value, &axes.collect::<Vec<_>>()) }
    }

    fn broadcast(&self, value: usize, small: &VarType, large: &VarType) -> Read {
        let mut axes: Vec<(usize, i64)> = large.dims().iter().map(|&len| (len, 0)).collect();
        let own = small.dims().iter().zip(dense_strides(small.dims()));
        for (axis, (&len, stride)) in axes.iter_mut().rev().zip(own.rev()) {
            axis.1 = if len == 1 { 0 } else { stride };
        }
        self.strided(value, &axes)
    }

    /// `place` names the part, but says where its elements lie in the whole. `None` if some lie among
    /// each other, which no slice or transpose does.
    fn insert(&mut self, place: Read, base: Option<usize>, whole: &VarType) -> Option<usize> {
        let lens: Vec<usize> = place.axes.iter().map(|axis| axis.len).collect();
        let (mut start, mut digits) = ([place.offset, 0], Vec::new());
        for (&Axis { len, stride }, step) in place.axes.iter().zip(dense_strides(&lens)) {
            if stride < 0 {
                start = [
                    start[0] - (len - 1) * stride.unsigned_abs() as usize,
                    start[1] + (len - 1) * step as usize,
                ];
            }
            digits.push((Axis { len, stride: stride.abs() }, step * stride.signum()));
        }
        digits.sort_by_key(|digit| -digit.0.stride);
        let nest = |span: i64, (axis, _): &(Axis, i64)| {
            (axis.stride > span).then(|| span + (axis.len as i64 - 1) * axis.stride)
        };
        digits.iter().rev().try_fold(0, nest)?;
        self.keep_within_pieces(place.value, place.pieces(whole.width()));
        Some(self.add(
            whole.dtype(),
            whole.width(),
            Pass::Insert(Insert { part: place.value, base, start, digits }),
        ))
    }
}

/// The formula of an element-wise kind of op, with the settings that `op` has for it.
fn formula(kind: &str, op: &Op) -> Option<Element> {
    let found = FORMULAS.find(kind)?;
    Some(Element::Formula(found.expression.clone(), scalar::settings(op, found.attrs).ok()?.into()))
}

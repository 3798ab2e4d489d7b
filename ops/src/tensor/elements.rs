//! Reading and writing along an axis at indices that differ from element to element.
//!
//! `take_along` and `put_along` are each other's gradient. Their indices have the value's leading dimensions,
//! but any length on the one that they choose along. Where the value has further dimensions, an index
//! stands for a whole run of elements.

use anyhow::{Context, Result, ensure};
use oarlock_ir::{
    AttrValue, Attributes, DType, GradContext, Layout, Op, OpSchema, Output, Program, Property, Schemas,
    Tensor, Var, VarType, attributes,
};

use super::arithmetic::{add, div, mul};
use super::axes::{self, Along};
use super::broadcast::expand;
use super::cast::cast;
use super::constant::constant;
use super::logic::{apply_stretched, select};
use super::take::wrap_indices;
use super::view::reshape;

/// The kind of the op that reads.
pub const TAKE_ALONG: &str = "oarlock.take_along";
/// The kind of the op that writes.
pub const PUT_ALONG: &str = "oarlock.put_along";

/// What a scatter makes of an element and the update that is meant for it. Updates apply in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scatter {
    /// The update.
    Replace,
    /// Their sum.
    Add,
    /// Their product.
    Mul,
    /// The lesser.
    Min,
    /// The greater.
    Max,
}

impl Scatter {
    const ALL: [Self; 5] = [Self::Replace, Self::Add, Self::Mul, Self::Min, Self::Max];

    fn name(self) -> &'static str {
        ["replace", "add", "mul", "min", "max"][self as usize]
    }
}

impl AttrValue for Scatter {
    fn read(op: &Op, name: &str) -> Result<Self> {
        let text = op.text(name)?;
        let found = Self::ALL.into_iter().find(|rule| rule.name() == text);
        found.with_context(|| format!("attribute `{name}` is `{text}`, not replace, add, mul, min or max"))
    }

    fn write(&self, op: Op, name: &str) -> Op {
        op.with(name, self.name())
    }
}

attributes! {
    /// The attributes of `oarlock.put_along`.
    #[derive(Copy)]
    pub struct PutAlong {
        /// The dimension that the indices choose along.
        pub dimension: usize,
        /// How an update meets the element that is there.
        pub rule: Scatter,
    }
}

/// How the operands of both ops are laid out, for any device's kernels.
///
/// The whole is blocks of `[len, columns, run]`, the indices of `[count, columns]`, and the part that is read
/// or written of `[count, columns, run]`.
#[derive(Clone, Copy, Debug)]
pub struct Picks {
    /// The entries that an index chooses among.
    pub len: usize,
    /// The indices along that axis.
    pub count: usize,
    /// The indices across it.
    pub columns: usize,
    /// The elements that one index stands for.
    pub run: usize,
}

impl Picks {
    /// For operands that the shape rule has accepted.
    pub fn new(whole: &VarType, ids: &VarType, dimension: usize) -> Self {
        let [count, columns] = axes::around(ids, dimension);
        Self {
            len: whole.dims()[dimension],
            count,
            columns,
            run: whole.dims()[ids.dims().len()..].iter().product(),
        }
    }
}

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    let take = OpSchema::typed(TAKE_ALONG, |cx, Along { dimension }| {
        let [whole, ids] = cx.exactly()?;
        ensure!(whole.layout() == ids.layout(), "{whole} and the indices {ids} differ on axis 0");
        Ok(vec![Output::New(part(whole, ids, dimension)?)])
    });
    schemas.add(take.row_wise().with_property(Property::RowBlocks).gradient(take_gradient))?;

    let put = OpSchema::typed(PUT_ALONG, |cx, PutAlong { dimension, rule }| {
        let [whole, ids, updates] = cx.exactly()?;
        ensure!(whole.layout() == ids.layout(), "{whole} and the indices {ids} differ on axis 0");
        let expected = part(whole, ids, dimension)?;
        ensure!(*updates == expected, "the updates must be {expected}, but are {updates}");
        let is_number = matches!(whole.dtype(), DType::F32 | DType::I32 | DType::I64);
        ensure!(is_number || rule == Scatter::Replace, "only f32, i32 and i64 can be combined, not {whole}");
        Ok(vec![Output::InPlace(0)])
    });
    schemas.add(put.row_wise().with_property(Property::RowBlocks).gradient(put_gradient))
}

/// The type of what the indices choose.
fn part(whole: &VarType, ids: &VarType, dimension: usize) -> Result<VarType> {
    axes::check_dimension(whole, dimension)?;
    axes::check_dimension(ids, dimension)?;
    let part = axes::splice(whole, dimension, &[ids.dims()[dimension]]);
    ensure!(ids.dtype() == DType::I64, "the indices must be i64, but are {ids}");
    ensure!(part.dims().starts_with(ids.dims()), "{whole} and the indices {ids} differ off the chosen axis");
    Ok(part)
}

/// The operand that has a varying axis, or else the first, and the dimension that `axis` is there.
fn leader(program: &Program, operands: &[Var], axis: isize, op: &str) -> Result<(Var, usize)> {
    let types = operands.iter().map(|&var| program.var_type(var)).collect::<Result<Vec<_>>>()?;
    let at = types.iter().position(|ty| ty.layout() != Layout::Fixed).unwrap_or(0);
    // An axis that counts from the end does so in the value, since the indices may have fewer.
    let whole = VarType::new(types[0].dtype(), types[at].layout(), types[0].dims());
    Ok((operands[at], axes::dimension(op, &whole, axis)?))
}

/// Repeats a fixed value for each entry of the varying axis of `like`.
fn beside(program: &mut Program, x: Var, like: Var) -> Result<Var> {
    let ty = program.var_type(x)?.clone();
    if ty.layout() == Layout::Fixed { expand(program, x, like, ty.dims()) } else { Ok(x) }
}

pub(crate) fn gather_elements(program: &mut Program, x: Var, indices: Var, axis: isize) -> Result<Var> {
    let (like, dimension) = leader(program, &[x, indices], axis, "gather_elements")?;
    let whole = program.var_type(x)?.clone();
    let mut gather = || {
        let ids = wrap_indices(program, indices, whole.dims()[dimension])?;
        if whole.layout() == Layout::Fixed && program.var_type(ids)?.layout() != Layout::Fixed {
            return look_up(program, x, ids, dimension);
        }
        let ids = beside(program, ids, like)?;
        program.apply(Along { dimension }.op(TAKE_ALONG), &[x, ids])
    };
    gather().context("gather_elements")
}

/// Reads a fixed value as a table of runs, so that it need not be copied for each row.
fn look_up(program: &mut Program, x: Var, ids: Var, dimension: usize) -> Result<Var> {
    let (whole, ids_type) = (program.var_type(x)?.clone(), program.var_type(ids)?.clone());
    part(&whole, &ids_type, dimension)?;
    let Picks { len, columns, .. } = Picks::new(&whole, &ids_type, dimension);
    let firsts = axes::splice(&ids_type, dimension, &[1]);
    let offsets = (0..firsts.width()).map(|at| (at / columns * len * columns + at % columns) as i64);
    let offsets = constant(program, &Tensor::new(firsts.dims(), offsets.collect())?)?;
    let stride = constant(program, &Tensor::scalar(columns as i64))?;
    let runs = mul(program, ids, stride).and_then(|starts| add(program, starts, offsets))?;
    let (indexed, run) = whole.dims().split_at(ids_type.dims().len());
    let table = reshape(program, x, &[&[indexed.iter().product()], run].concat())?;
    super::take::gather(program, table, runs, 0)
}

pub(crate) fn scatter_elements(
    program: &mut Program,
    [x, indices, updates]: [Var; 3],
    axis: isize,
    rule: Scatter,
) -> Result<Var> {
    let (like, dimension) = leader(program, &[x, indices, updates], axis, "scatter_elements")?;
    let mut scatter = || {
        let len = program.var_type(x)?.dims()[dimension];
        let ids = wrap_indices(program, indices, len)?;
        let [x, ids, updates] = [x, ids, updates].map(|operand| beside(program, operand, like));
        Target { ids: ids?, dimension }.put(program, x?, updates?, rule)
    };
    scatter().context("scatter_elements")
}

/// Where an op reads or writes.
#[derive(Clone, Copy)]
struct Target {
    ids: Var,
    dimension: usize,
}

impl Target {
    fn take(self, program: &mut Program, whole: Var) -> Result<Var> {
        program.apply(Along { dimension: self.dimension }.op(TAKE_ALONG), &[whole, self.ids])
    }

    fn put(self, program: &mut Program, whole: Var, updates: Var, rule: Scatter) -> Result<Var> {
        program.apply(PutAlong { dimension: self.dimension, rule }.op(PUT_ALONG), &[whole, self.ids, updates])
    }

    /// Zeros that have these dimensions behind the indices' varying axis.
    fn zeros(self, program: &mut Program, dims: &[usize]) -> Result<Var> {
        constant(program, &Tensor::scalar(0f32)).and_then(|zero| expand(program, zero, self.ids, dims))
    }
}

fn take_gradient(cx: &mut GradContext<'_>) -> Result<()> {
    let target = Target { ids: cx.inputs()[1], dimension: Along::of(cx.op())?.dimension };
    let (grad, whole) = (cx.grad()?, cx.var_type(cx.inputs()[0])?);
    cx.set(0, |program| {
        let zeros = target.zeros(program, whole.dims())?;
        target.put(program, zeros, grad, Scatter::Add)
    })
}

fn put_gradient(cx: &mut GradContext<'_>) -> Result<()> {
    let PutAlong { dimension, rule } = PutAlong::of(cx.op())?;
    let (target, grad, updates) = (Target { ids: cx.inputs()[1], dimension }, cx.grad()?, cx.inputs()[2]);
    match rule {
        // As in PyTorch, an update that a later one overwrites gets the gradient too.
        Scatter::Replace => {
            cx.set(2, |program| target.take(program, grad))?;
            let part = cx.var_type(updates)?;
            cx.set(0, |program| {
                let zeros = target.zeros(program, part.dims())?;
                target.put(program, grad, zeros, rule)
            })
        }
        Scatter::Add => {
            cx.set(2, |program| target.take(program, grad))?;
            cx.set(0, |_| Ok(grad))
        }
        Scatter::Mul => {
            let whole = cx.inputs()[0];
            cx.set(2, |program| factor_gradient(program, target, [whole, updates], grad))?;
            cx.set(0, |program| target.put(program, grad, updates, rule))
        }
        Scatter::Min | Scatter::Max => extreme_gradient(cx, target),
    }
}

/// 1 where the two are equal, and 0 elsewhere.
fn matches(program: &mut Program, a: Var, b: Var) -> Result<Var> {
    apply_stretched(program, "equal", &[a, b]).and_then(|flags| cast(program, flags, DType::F32))
}

/// The gradient times the other factors. Those that are 0 are counted, as nothing can be divided by them.
fn factor_gradient(
    program: &mut Program,
    target: Target,
    [whole, factors]: [Var; 2],
    grad: Var,
) -> Result<Var> {
    let zero = constant(program, &Tensor::scalar(0f32))?;
    let is_zero = matches(program, factors, zero)?;
    let nonzero = add(program, factors, is_zero)?;
    let dims = program.var_type(whole)?.dims().to_vec();
    let none = target.zeros(program, &dims)?;
    let zeros =
        target.put(program, none, is_zero, Scatter::Add).and_then(|counts| target.take(program, counts))?;
    let others_are_nonzero = apply_stretched(program, "equal", &[zeros, is_zero])?;
    let product = target.put(program, whole, nonzero, Scatter::Mul)?;
    let scaled = mul(program, grad, product).and_then(|scaled| target.take(program, scaled))?;
    let without_own = div(program, scaled, nonzero)?;
    select(program, others_are_nonzero, without_own, zero)
}

/// All that equal the extreme get equal shares.
fn extreme_gradient(cx: &mut GradContext<'_>, target: Target) -> Result<()> {
    let (grad, whole, updates, result) = (cx.grad()?, cx.inputs()[0], cx.inputs()[2], cx.outputs()[0]);
    let program = cx.program();
    let stays = matches(program, whole, result)?;
    let wins = target.take(program, result).and_then(|extremes| matches(program, updates, extremes))?;
    let winners = target.put(program, stays, wins, Scatter::Add)?;
    let share = div(program, grad, winners)?;
    cx.set(2, |program| target.take(program, share).and_then(|share| mul(program, share, wins)))?;
    cx.set(0, |program| mul(program, share, stays))
}

//! Pooling: the greatest element of each window, or their mean.
//!
//! `oarlock.max_pool` also gives the number of the tap that has won, so its gradient needs neither the images
//! nor the results. A mean is `oarlock.sum_pool`, divided by how many taps count.

use anyhow::{Result, ensure};
use oarlock_ir::{
    Attributes, DType, OpSchema, Output, Program, Property, Schemas, Tensor, Var, VarType, attributes,
};

use super::window::{Slide, Window, check_slides, images, stacked};
use crate::tensor::arithmetic::div;
use crate::tensor::constant::constant;

attributes! {
    /// The attributes of all pooling ops.
    #[derive(Copy)]
    pub struct Pool {
        /// The window's way from line to line.
        pub down: Slide,
        /// Its way along a line.
        pub across: Slide,
    }
}

impl Pool {
    /// The op that gives each window's greatest element and its tap. Of equal ones the first wins, and NaN
    /// wins over any number.
    pub const MAX: &str = "oarlock.max_pool";
    /// The op whose inputs are the results' gradients and the taps.
    pub const MAX_GRAD: &str = "oarlock.max_pool_grad";
    /// The op that gives each window's sum.
    pub const SUM: &str = "oarlock.sum_pool";
    /// The op whose input is the sums' gradients.
    pub const SUM_GRAD: &str = "oarlock.sum_pool_grad";

    /// The results' type from that of the images, or the other way round.
    fn other_side(self, x: &VarType, is_result: bool) -> Result<VarType> {
        check_slides([self.down, self.across])?;
        let sizes = [[self.down.image, self.across.image], [self.down.result, self.across.result]];
        let (stack, channels) = images(x, sizes[usize::from(is_result)])?;
        Ok(stacked(&stack, channels, sizes[usize::from(!is_result)]))
    }
}

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    let max = OpSchema::typed(Pool::MAX, |cx, pool: Pool| {
        let result = pool.other_side(&cx.exactly::<1>()?[0], false)?;
        let taps = result.with_dtype(DType::I32);
        Ok(vec![Output::New(result), Output::New(taps)])
    });
    let max = max.gradient(|cx| {
        let (op, operands) = (Pool::of(cx.op())?.op(Pool::MAX_GRAD), [cx.grad()?, cx.outputs()[1]]);
        cx.set(0, |program| program.apply(op, &operands))
    });
    let max_grad = OpSchema::typed(Pool::MAX_GRAD, |cx, pool: Pool| {
        let [grad, taps] = cx.exactly()?;
        ensure!(*taps == grad.with_dtype(DType::I32), "{taps} is not a tap for each element of {grad}");
        Ok(vec![Output::New(pool.other_side(grad, true)?)])
    });
    let [sum, sum_grad] = [(Pool::SUM, false), (Pool::SUM_GRAD, true)].map(|(kind, is_result)| {
        OpSchema::typed(kind, move |cx, pool: Pool| {
            Ok(vec![Output::New(pool.other_side(&cx.exactly::<1>()?[0], is_result)?)])
        })
    });
    let sum = sum.gradient(|cx| {
        let (op, grad) = (Pool::of(cx.op())?.op(Pool::SUM_GRAD), cx.grad()?);
        cx.set(0, |program| program.apply(op, &[grad]))
    });
    let all = [max, max_grad, sum, sum_grad];
    all.into_iter().try_for_each(|schema| schemas.add(schema.with_property(Property::RowBlocks)))
}

/// The op's first result, with lines, and its attributes.
/// A kernel lists a window's taps. So beyond this size, a window may not be mostly padding.
const LARGE_WINDOW: usize = 1024;

fn apply(program: &mut Program, kind: &str, x: Var, window: &Window) -> Result<(Var, Pool)> {
    let slides @ [down, across] = window.over(window.split(program.var_type(x)?)?.1)?;
    for slide in slides {
        let most = LARGE_WINDOW.max(2 * slide.image + 1);
        ensure!(
            slide.taps <= most,
            "a window of {} elements is too large for an axis of {}",
            slide.taps,
            slide.image
        );
        let reads_image = |step| slide.taps_within(step, slide.before..slide.before + slide.image) > 0;
        ensure!((0..slide.result).all(reads_image), "a window holds nothing but padding");
    }
    let (pool, x) = (Pool { down, across }, window.with_lines(program, x)?);
    Ok((program.apply_many(pool.op(kind), &[x])?[0], pool))
}

pub(crate) fn max(program: &mut Program, x: Var, window: &Window) -> Result<Var> {
    let (greatest, _) = apply(program, Pool::MAX, x, window)?;
    window.without_lines(program, greatest)
}

pub(crate) fn average(program: &mut Program, x: Var, window: &Window, counts_padding: bool) -> Result<Var> {
    let (sums, Pool { down, across }) = apply(program, Pool::SUM, x, window)?;
    // What `ceil_mode` adds beyond the padding never counts.
    let counts = |slide: Slide, after: usize| {
        let end = slide.before + slide.image;
        let counted = if counts_padding { 0..end + after } else { slide.before..end };
        (0..slide.result).map(move |step| slide.taps_within(step, counted.clone()) as f32)
    };
    let [below, beside] = window.after();
    let counts = counts(down, below).flat_map(|lines| counts(across, beside).map(move |taps| lines * taps));
    let counts = constant(program, &Tensor::new([down.result, across.result], counts.collect())?)?;
    div(program, sums, counts).and_then(|means| window.without_lines(program, means))
}

//! Convolution, as three ops that are each other's gradients.
//!
//! They relate images, results and a weight of `[result channels, image channels / groups, taps, taps]`.
//! `oarlock.conv` makes the results, `oarlock.conv_transpose` the images, and `oarlock.conv_weight_grad` the
//! weight, each from the other two. The first two may add a bias.

use anyhow::{Result, bail, ensure};
use oarlock_ir::{
    Attributes, DType, GradContext, OpSchema, Output, Program, Property, Schemas, ShapeContext, Var, VarType,
    attributes,
};

use super::window::{Slide, Window, check_slides, images, stacked};
use crate::tensor::broadcast::sum_dimensions;
use crate::tensor::sums::sum_to;
use crate::tensor::view::reshape;

attributes! {
    /// The attributes of all three ops.
    #[derive(Copy)]
    pub struct Convolution {
        /// The window's way from line to line.
        pub down: Slide,
        /// Its way along a line.
        pub across: Slide,
        /// Into how many runs the channels are cut. A run of the result reads only its own run of the image.
        pub groups: usize,
    }
}

impl Convolution {
    /// The op whose inputs are images, the weight, and perhaps a bias.
    pub const FORWARD: &str = "oarlock.conv";
    /// The op whose inputs are results, the weight, and perhaps a bias.
    pub const TRANSPOSE: &str = "oarlock.conv_transpose";
    /// The op whose inputs are images and results.
    pub const WEIGHT_GRAD: &str = "oarlock.conv_weight_grad";

    /// The lines and columns of an image, and those of a result.
    fn sizes(self) -> Result<[[usize; 2]; 2]> {
        check_slides([self.down, self.across])?;
        Ok([[self.down.image, self.across.image], [self.down.result, self.across.result]])
    }

    fn weight_type(self, [image, result]: [usize; 2]) -> Result<VarType> {
        let groups = self.groups;
        ensure!(
            groups > 0 && image.is_multiple_of(groups) && result.is_multiple_of(groups),
            "{image} and {result} channels cannot both be cut into {groups} groups"
        );
        Ok(VarType::fixed(DType::F32, [result, image / groups, self.down.taps, self.across.taps]))
    }
}

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    for (kind, side) in [(Convolution::FORWARD, 0), (Convolution::TRANSPOSE, 1)] {
        let schema = OpSchema::typed(kind, move |cx, convolution| shape(cx, convolution, side));
        schemas.add(schema.with_property(Property::RowBlocks).gradient(gradient))?;
    }
    let schema = OpSchema::typed(Convolution::WEIGHT_GRAD, |cx, convolution: Convolution| {
        let ([x, y], sizes) = (cx.exactly()?, convolution.sizes()?);
        let ((stack, image), (other_stack, result)) = (images(x, sizes[0])?, images(y, sizes[1])?);
        ensure!(stack == other_stack, "the stacks differ: {x} and {y}");
        Ok(vec![Output::New(convolution.weight_type([image, result])?)])
    });
    schemas.add(schema.sums_rows().with_property(Property::RowBlocks))
}

/// `side` is 0 if the op reads images, and 1 if it reads results.
fn shape(cx: &ShapeContext<'_>, convolution: Convolution, side: usize) -> Result<Vec<Output>> {
    let [x, weight, bias @ ..] = cx.inputs() else { bail!("expected images, a weight and perhaps a bias") };
    let sizes = convolution.sizes()?;
    let (stack, given) = images(x, sizes[side])?;
    let &[result @ (1..), per_group @ (1..), _, _] = weight.dims() else {
        bail!("{weight} is no weight of a convolution")
    };
    let mut channels = [per_group.saturating_mul(convolution.groups), result];
    channels[side] = given;
    let (expected, made) = (convolution.weight_type(channels)?, channels[1 - side]);
    ensure!(*weight == expected, "{x} needs a weight of {expected}, but it is {weight}");
    let expected = [VarType::fixed(DType::F32, [made])];
    ensure!(bias.is_empty() || bias == expected, "the bias must be {}, but is {}", expected[0], bias[0]);
    Ok(vec![Output::New(stacked(&stack, made, sizes[1 - side]))])
}

fn gradient(cx: &mut GradContext<'_>) -> Result<()> {
    let (convolution, grad, x, weight) =
        (Convolution::of(cx.op())?, cx.grad()?, cx.inputs()[0], cx.inputs()[1]);
    let (reverse, sides) = match cx.op().kind() {
        Convolution::FORWARD => (Convolution::TRANSPOSE, [x, grad]),
        _ => (Convolution::FORWARD, [grad, x]),
    };
    cx.set(1, |program| program.apply(convolution.op(Convolution::WEIGHT_GRAD), &sides))?;
    if let Some(&bias) = cx.inputs().get(2) {
        let (axes, channels) = (cx.var_type(grad)?.dims().len(), cx.var_type(bias)?.width());
        let in_image: Vec<bool> = (0..axes).map(|axis| axis + 2 >= axes).collect();
        cx.set(2, |program| {
            let of_images = sum_dimensions(program, grad, &in_image)?;
            sum_to(program, of_images, &[channels, 1, 1]).and_then(|sums| reshape(program, sums, &[channels]))
        })?;
    }
    cx.set(0, |program| program.apply(convolution.op(reverse), &[grad, weight]))
}

/// The operands and settings of [`Ops::conv`](crate::Ops::conv) and
/// [`Ops::conv_transpose`](crate::Ops::conv_transpose).
#[derive(Clone, Debug)]
#[must_use]
pub struct Conv {
    weight: Var,
    window: Window,
    bias: Option<Var>,
    groups: usize,
}

impl Conv {
    /// The weight is `[outputs, inputs / groups]` and then the window's size. For a transposed convolution
    /// it starts with `[inputs, outputs / groups]`.
    pub fn new(weight: Var, window: Window) -> Self {
        Self { weight, window, bias: None, groups: 1 }
    }

    /// Adds a value to each channel of the output.
    pub fn bias(self, bias: Var) -> Self {
        Self { bias: Some(bias), ..self }
    }

    /// Cuts the input's and the output's channels into so many runs, which are convolved apart. Default: 1.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    pub(crate) fn forward(&self, program: &mut Program, x: Var) -> Result<Var> {
        let slides = self.window.over(self.window.split(program.var_type(x)?)?.1)?;
        self.apply(program, Convolution::FORWARD, x, slides)
    }

    pub(crate) fn transposed(&self, program: &mut Program, x: Var, output_padding: &[usize]) -> Result<Var> {
        let slides = self.window.onto(self.window.split(program.var_type(x)?)?.1, output_padding)?;
        self.apply(program, Convolution::TRANSPOSE, x, slides)
    }

    fn apply(&self, program: &mut Program, kind: &str, x: Var, [down, across]: [Slide; 2]) -> Result<Var> {
        let (weight, size) = (program.var_type(self.weight)?, self.window.size());
        ensure!(weight.dims().get(2..) == Some(size), "the weight {weight} is not for a window of {size:?}");
        let mut inputs =
            vec![self.window.with_lines(program, x)?, self.window.with_lines(program, self.weight)?];
        inputs.extend(self.bias);
        let result = program.apply(Convolution { down, across, groups: self.groups }.op(kind), &inputs)?;
        self.window.without_lines(program, result)
    }
}

//! Convolution and pooling.

use anyhow::{Context, Result, bail, ensure};
use oarlock_engine::extend::Statement;
use oarlock_engine::{Conv, Ops, Program, Var, Window};

use super::call::Call;
use super::lowering::Lowering;
use super::value::{Dim, Frame, MIXES_ROWS, Value};

pub const CONV: &str = "auto_pad dilations group kernel_shape pads strides";
pub const CONV_TRANSPOSE: &str =
    "auto_pad dilations group kernel_shape output_padding output_shape pads strides";
pub const MAX_POOL: &str = "auto_pad ceil_mode dilations kernel_shape pads storage_order strides";
pub const AVERAGE_POOL: &str = "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides";

/// A list of `count` sizes, which are small enough to compute with.
fn sizes(call: &Call, name: &str, count: usize) -> Result<Option<Vec<usize>>> {
    let Some(attribute) = call.node.attribute(name) else { return Ok(None) };
    let size = |&size: &i64| i32::try_from(size).ok()?.try_into().ok();
    let found: Option<Vec<usize>> = attribute.ints.iter().map(size).collect();
    let found = found.filter(|sizes| sizes.len() == count);
    found.map(Some).with_context(|| format!("its {name} must be {count} sizes"))
}

/// The sizes of the first input's images.
fn image<'a>(call: &'a Call) -> Result<&'a [usize]> {
    let x = call.input(0)?;
    ensure!(
        matches!(x.rank(), 3 | 4),
        "only images with 1 or 2 axes are supported, but it has {:?}",
        x.dims()
    );
    ensure!(x.rows().axis().is_none_or(|axis| axis < 2), MIXES_ROWS);
    ensure!(!x.shape()[1..].contains(&0), "its images are empty");
    Ok(&x.shape()[2..])
}

/// What the attributes say about a window of some size.
struct Settings {
    size: Vec<usize>,
    strides: Vec<usize>,
    dilations: Vec<usize>,
    /// At the start of each axis, and then at its end.
    pads: Vec<usize>,
    /// If the padding is left to the op: whether an odd element of it comes first.
    same: Option<bool>,
}

impl Settings {
    fn new(call: &Call, size: &[usize]) -> Result<Self> {
        let axes = size.len();
        let list =
            |name, count, default| sizes(call, name, count).map(|it| it.unwrap_or(vec![default; count]));
        let (strides, dilations) = (list("strides", axes, 1)?, list("dilations", axes, 1)?);
        ensure!(![size, &strides, &dilations].concat().contains(&0), "it has a size or a step of 0");
        let (pads, same) = match call.text("auto_pad") {
            b"" | b"NOTSET" => (list("pads", 2 * axes, 0)?, None),
            b"VALID" => (vec![0; 2 * axes], None),
            text @ (b"SAME_UPPER" | b"SAME_LOWER") => (vec![0; 2 * axes], Some(text == b"SAME_LOWER")),
            _ => bail!("its auto_pad is none that ONNX defines"),
        };
        Ok(Self { size: size.into(), strides, dilations, pads, same })
    }

    /// The elements from the first to the last that so many steps read.
    fn span(&self, axis: usize, steps: usize) -> usize {
        (steps - 1) * self.strides[axis] + (self.size[axis] - 1) * self.dilations[axis] + 1
    }

    fn share_padding(&mut self, axis: usize, total: usize, is_odd_first: bool) {
        let before = if is_odd_first { total.div_ceil(2) } else { total / 2 };
        (self.pads[axis], self.pads[self.size.len() + axis]) = (before, total - before);
    }

    fn window(&self) -> Window {
        let (before, after) = self.pads.split_at(self.size.len());
        Window::new(&self.size).strides(&self.strides).dilations(&self.dilations).padding(before, after)
    }

    fn over(mut self, image: &[usize]) -> Window {
        for (axis, &len) in image.iter().enumerate() {
            if let Some(is_odd_first) = self.same {
                let total = self.span(axis, len.div_ceil(self.strides[axis])).saturating_sub(len);
                self.share_padding(axis, total, is_odd_first);
            }
        }
        self.window()
    }
}

impl Lowering<'_> {
    /// Applies an op that makes an image of each image.
    fn on_images(&mut self, x: &Value, op: impl FnOnce(&mut Program, Var) -> Result<Var>) -> Result<Value> {
        let var = self.framed(x, Frame::of(&[x])?)?;
        let result = op(self.program, var)?;
        let dims = self.program.var_type(result)?.dims();
        // Pooling may have the batch as its channels.
        let kept = 1 + x.rows().axis().unwrap_or(0);
        let shape = [&x.shape()[..kept], &dims[dims.len() + kept - x.rank()..]].concat();
        self.live(result, &shape, x.rows())
    }

    /// An input that all rows share, if the node has it.
    pub(super) fn shared_input(&mut self, call: &Call, index: usize) -> Result<Option<Var>> {
        let Some(value) = call.optional(index) else { return Ok(None) };
        ensure!(!value.has_rows(), "its weights must be the same for every row");
        self.var(value, value.shape()).map(Some)
    }

    fn conv(&mut self, call: &Call, window: Window) -> Result<Conv> {
        let groups = call.int("group").unwrap_or(1).try_into().context("its group is negative")?;
        let weight = self.shared_input(call, 1)?.context("it has no weight")?;
        let conv = Conv::new(weight, window).groups(groups);
        Ok(self.shared_input(call, 2)?.into_iter().fold(conv, Conv::bias))
    }

    /// The value that `x` is the ReLU of, if the last op has made it so.
    fn before_relu(&mut self, x: &Value) -> Result<Option<Value>> {
        match (x, self.program.statements().last()) {
            (Value::Live(view), Some(Statement::Apply { op, inputs, outputs }))
                if op.kind() == "relu" && *outputs == [view.var] && !view.swapped =>
            {
                self.live(inputs[0], x.shape(), x.rows()).map(Some)
            }
            _ => Ok(None),
        }
    }
}

fn conv_settings(call: &Call) -> Result<Settings> {
    let (axes, weight) = (image(call)?.len(), call.input(1)?.shape());
    call.input(0)?.axis_in_row(1)?;
    ensure!(weight.len() == axes + 2, "a weight of {weight:?} does not fit images with {axes} axes");
    let declared = sizes(call, "kernel_shape", axes)?;
    ensure!(declared.is_none_or(|size| size == weight[2..]), "its kernel_shape is not that of its weight");
    Settings::new(call, &weight[2..])
}

pub fn conv(to: &mut Lowering, call: &Call) -> Result<Value> {
    let conv = to.conv(call, conv_settings(call)?.over(image(call)?))?;
    to.on_images(call.input(0)?, |program, x| program.conv(x, &conv))
}

pub fn conv_transpose(to: &mut Lowering, call: &Call) -> Result<Value> {
    let (mut settings, given) = (conv_settings(call)?, image(call)?);
    let mut extra = sizes(call, "output_padding", given.len())?.unwrap_or(vec![0; given.len()]);
    let scaled = || given.iter().zip(&settings.strides).map(|(len, stride)| len * stride).collect();
    let wanted = sizes(call, "output_shape", given.len())?.or_else(|| settings.same.map(|_| scaled()));
    for (axis, wanted) in wanted.into_iter().flatten().enumerate() {
        let whole = settings.span(axis, given[axis]) + extra[axis];
        settings.share_padding(axis, whole.saturating_sub(wanted), settings.same.unwrap_or(true));
        extra[axis] += wanted.saturating_sub(whole);
    }
    let conv = to.conv(call, settings.window())?;
    to.on_images(call.input(0)?, |program, x| program.conv_transpose(x, &conv, &extra))
}

fn pool_window(call: &Call) -> Result<Window> {
    let image = image(call)?;
    let size = sizes(call, "kernel_shape", image.len())?.context("it has no kernel_shape")?;
    // With `auto_pad`, the result has one size in either mode.
    let rounds_up = call.flag("ceil_mode", false) && matches!(call.text("auto_pad"), b"" | b"NOTSET");
    Ok(Settings::new(call, &size)?.over(image).ceil_mode(rounds_up))
}

pub fn max_pool(to: &mut Lowering, call: &Call) -> Result<Value> {
    let (x, window) = (call.input(0)?, pool_window(call)?);
    let pool = |program: &mut Program, x| program.max_pool(x, &window);
    // The two commute, gradients included. With the ReLU last, the backward pass needs none of the larger images.
    match to.before_relu(x)? {
        Some(x) => to.on_images(&x, pool).and_then(|pooled| to.map(&pooled, Program::relu)),
        None => to.on_images(x, pool),
    }
}

pub fn average_pool(to: &mut Lowering, call: &Call) -> Result<Value> {
    let (window, counts_padding) = (pool_window(call)?, call.flag("count_include_pad", false));
    to.on_images(call.input(0)?, |program, x| program.average_pool(x, &window, counts_padding))
}

/// The axes after the channels, of which there may be any number.
fn image_axes(x: &Value) -> Result<Vec<usize>> {
    ensure!(x.rank() > 2, "{:?} is no stack of images", x.dims());
    (2..x.rank()).map(|axis| x.axis_in_row(axis as i64)).collect()
}

pub fn global_average_pool(to: &mut Lowering, call: &Call) -> Result<Value> {
    to.sum(call.input(0)?, &image_axes(call.input(0)?)?, true)
}

pub fn global_max_pool(to: &mut Lowering, call: &Call) -> Result<Value> {
    let (x, axes) = (call.input(0)?, image_axes(call.input(0)?)?.len());
    x.axis_in_row(1)?;
    let whole = Dim::product(&x.dims()[2..])?;
    let lines = to.regroup(x, 2..x.rank(), &[whole])?;
    let greatest = to.on_images(&lines, |program, x| program.max_pool(x, &Window::new(&[whole.size])))?;
    to.regroup(&greatest, 2..3, &vec![Dim::ONE; axes])
}

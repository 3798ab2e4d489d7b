//! Ops that move blocks of an image between its axes and its channels.

use anyhow::{Context, Result, bail, ensure};
use oarlock_engine::Scatter;

use super::call::Call;
use super::known::Known;
use super::lowering::Lowering;
use super::number::Number;
use super::value::{Dim, Value};
use crate::tensor::element_count;

/// The batch's axis, the other sizes of an image, and the side of a block.
fn image(call: &Call) -> Result<(Dim, [usize; 3], usize)> {
    let x = call.input(0)?;
    let &[_, channels, height, width] = x.shape() else {
        bail!("expected 4 axes, found the shape {:?}", x.dims())
    };
    (1..4).try_for_each(|axis| x.axis_in_row(axis).map(drop))?;
    let side = call.int("blocksize").and_then(|side| u16::try_from(side).ok()).filter(|&side| side > 0);
    Ok((x.dims()[0], [channels, height, width], side.context("its blocksize is not a size")?.into()))
}

fn reorder(
    to: &mut Lowering,
    call: &Call,
    first: Dim,
    [split, joined]: [&[usize]; 2],
    order: [usize; 6],
) -> Result<Value> {
    let dims = |sizes: &[usize]| {
        [first].into_iter().chain(sizes.iter().copied().map(Dim::fixed)).collect::<Vec<_>>()
    };
    let blocks = to.reshape(call.input(0)?, &dims(split))?;
    let moved = to.transpose(&blocks, &order)?;
    to.reshape(&moved, &dims(joined))
}

/// Whether a block's position varies faster than the channel, as in PyTorch.
fn is_channel_first(call: &Call) -> Result<bool> {
    match call.text("mode") {
        b"" | b"DCR" => Ok(false),
        b"CRD" => Ok(true),
        other => bail!("the mode {:?} is not supported", String::from_utf8_lossy(other)),
    }
}

pub fn depth_to_space(to: &mut Lowering, call: &Call) -> Result<Value> {
    let (first, [depth, height, width], side) = image(call)?;
    let channels = depth / (side * side);
    let (split, order) = match is_channel_first(call)? {
        true => ([channels, side, side, height, width], [0, 1, 4, 2, 5, 3]),
        false => ([side, side, channels, height, width], [0, 3, 4, 1, 5, 2]),
    };
    reorder(to, call, first, [&split, &[channels, height * side, width * side]], order)
}

pub fn space_to_depth(to: &mut Lowering, call: &Call) -> Result<Value> {
    let (first, [channels, height, width], side) = image(call)?;
    let (height, width) = (height / side, width / side);
    let order = if is_channel_first(call)? { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
    reorder(
        to,
        call,
        first,
        [&[channels, height, side, width, side], &[channels * side * side, height, width]],
        order,
    )
}

/// Adds overlapping blocks up to an image, as `nn.Fold` does. What falls on the padding goes to a spare entry.
pub fn columns_to_image(to: &mut Lowering, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let size = |number: i64| {
        u32::try_from(number).map(i64::from).ok().with_context(|| format!("{number} is not a size"))
    };
    let [image, block] =
        [1, 2].map(|index| call.input(index)?.known()?.read(|number: Number| size(number.int()?)));
    let (image, block) = (image?, block?);
    let list = |name: &str, len: usize, default: i64| {
        let list = call.node.attribute(name).map_or_else(|| vec![default; len], |list| list.ints.clone());
        ensure!(
            list.len() == len && list.iter().all(|it| (default..1 << 24).contains(it)),
            "its {name} do not fit"
        );
        Ok(list)
    };
    let rank = image.len();
    let (dilations, strides, pads) =
        (list("dilations", rank, 1)?, list("strides", rank, 1)?, list("pads", 2 * rank, 0)?);
    ensure!(x.rank() == 3 && block.len() == rank, "its blocks do not fit the shape {:?}", x.dims());
    let reach =
        |axis: usize| image[axis] + pads[axis] + pads[rank + axis] - dilations[axis] * (block[axis] - 1) - 1;
    let steps: Vec<_> = (0..rank).map(|axis| (reach(axis).div_euclid(strides[axis]) + 1).max(0)).collect();
    let unsigned = |sizes: &[i64]| sizes.iter().map(|&size| size as usize).collect::<Vec<_>>();
    let [pixels, inside, blocks] = [&image, &block, &steps].map(|sizes| element_count(&unsigned(sizes)));
    let (pixels, inside, blocks) = (pixels?, inside?, blocks?);
    ensure!(to.folds(&[inside, blocks])?, "its blocks are too many");

    let pixel = |at: usize| {
        let (mut within, mut number, mut pixel, mut stride) =
            ((at / blocks) as i64, (at % blocks) as i64, 0, 1);
        for axis in (0..rank).rev() {
            let entry =
                number % steps[axis] * strides[axis] + within % block[axis] * dilations[axis] - pads[axis];
            if !(0..image[axis]).contains(&entry) {
                return pixels as i64;
            }
            (pixel, stride) = (pixel + entry * stride, stride * image[axis]);
            (within, number) = (within / block[axis], number / steps[axis]);
        }
        pixel
    };
    let channels = Dim::fixed(x.shape()[1] / inside.max(1));
    let columns = to.regroup(x, 1..3, &[channels, Dim::fixed(inside * blocks)])?;
    let targets = to.expand(&Value::Known(Known::ints((0..inside * blocks).map(pixel))), &columns.dims())?;
    let zeros =
        to.expand(&Value::scalar(x.dtype(), 0.0)?, &[x.dims()[0], channels, Dim::fixed(pixels + 1)])?;
    let sums = to.scatter_elements([&zeros, &targets, &columns], 2, Scatter::Add)?;
    let sums = to.slice(&sums, 2, 0..pixels)?;
    to.regroup(&sums, 2..3, &unsigned(&image).into_iter().map(Dim::fixed).collect::<Vec<_>>())
}

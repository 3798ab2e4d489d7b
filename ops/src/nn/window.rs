//! The geometry of a window that slides over images, which convolutions and pooling share.
//!
//! Their ops see the last three dimensions of a value as channels, lines and columns, and all that comes
//! before as a stack of images. An image with one axis has a single line.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use oarlock_ir::{AttrValue, DType, Op, Program, Var, VarType};

use crate::tensor::view::reshape;

/// Keeps a kernel's padded copy of a channel within reason, and the sums of positions from overflow.
const MOST_POSITIONS: usize = 1 << 28;

/// Where a convolution or a pooling looks. Each list has an entry for each axis of an image: one or two.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Window {
    size: Vec<usize>,
    strides: Vec<usize>,
    dilations: Vec<usize>,
    before: Vec<usize>,
    after: Vec<usize>,
    ceil_mode: bool,
}

impl Window {
    /// A window of this size, which moves by 1 and stays within the image.
    pub fn new(size: &[usize]) -> Self {
        let [strides, dilations, before, after] = [1, 1, 0, 0].map(|value| vec![value; size.len()]);
        Self { size: size.into(), strides, dilations, before, after, ceil_mode: false }
    }

    /// Sets how far the window moves.
    pub fn strides(self, strides: &[usize]) -> Self {
        Self { strides: strides.into(), ..self }
    }

    /// Sets the distance between the elements that it reads.
    pub fn dilations(self, dilations: &[usize]) -> Self {
        Self { dilations: dilations.into(), ..self }
    }

    /// Pads the image at the start and at the end of each axis.
    pub fn padding(self, before: &[usize], after: &[usize]) -> Self {
        Self { before: before.into(), after: after.into(), ..self }
    }

    /// Whether to keep a last window that reaches past the padding, if it starts before the image's end.
    pub fn ceil_mode(self, ceil_mode: bool) -> Self {
        Self { ceil_mode, ..self }
    }

    pub(super) fn size(&self) -> &[usize] {
        &self.size
    }

    /// The dimensions of `x` up to its channels, and those of an image.
    pub(super) fn split<'a>(&self, x: &'a VarType) -> Result<(&'a [usize], &'a [usize])> {
        let Self { size, strides, dilations, before, after, .. } = self;
        let (axes, lists) = (size.len(), [size, strides, dilations, before, after]);
        ensure!(matches!(axes, 1 | 2), "a window has 1 or 2 axes, not {axes}");
        ensure!(lists.iter().all(|list| list.len() == axes), "{self:?} needs {axes} entries in each list");
        ensure!(!lists[..3].iter().any(|list| list.contains(&0)), "{self:?} has a size or a step of 0");
        ensure!(lists.into_iter().flatten().all(|&size| size <= MOST_POSITIONS), "{self:?} is too large");
        ensure!(x.dims().len() > axes, "{x} is no stack of images with channels and {axes} more axes");
        ensure!(!x.dims()[x.dims().len() - axes - 1..].contains(&0), "the images of {x} are empty");
        Ok(x.dims().split_at(x.dims().len() - axes))
    }

    /// The window's way over an image of this size, which `split` has given.
    pub(super) fn over(&self, image: &[usize]) -> Result<[Slide; 2]> {
        self.slides(|axis, mut slide| {
            let padded = slide.before + image[axis] + self.after[axis];
            let room =
                (padded + if self.ceil_mode { slide.stride - 1 } else { 0 }).checked_sub(slide.reach());
            let room = room.with_context(|| {
                format!("the window spans {} elements, but the padded image only {padded}", slide.reach())
            })?;
            (slide.image, slide.result) = (image[axis], room / slide.stride + 1);
            let starts_outside = (slide.result - 1) * slide.stride >= slide.before + slide.image;
            slide.result -= usize::from(self.ceil_mode && starts_outside);
            Ok(slide)
        })
    }

    /// The way that gives a result of this size, over the least image that does so, plus `extra`.
    pub(super) fn onto(&self, result: &[usize], extra: &[usize]) -> Result<[Slide; 2]> {
        ensure!(extra.len() == result.len(), "the output padding needs {} entries", result.len());
        self.slides(|axis, slide| {
            let spanned = (result[axis] - 1).saturating_mul(slide.stride).saturating_add(slide.reach());
            let image = spanned.saturating_add(extra[axis]).saturating_sub(slide.before + self.after[axis]);
            ensure!(image > 0, "the padding leaves nothing of the result");
            Ok(Slide { image, result: result[axis], ..slide })
        })
    }

    /// The padding at the end of the lines and of the columns.
    pub(super) fn after(&self) -> [usize; 2] {
        [self.after.iter().rev().nth(1).copied().unwrap_or(0), self.after[self.after.len() - 1]]
    }

    fn slides(&self, sized: impl Fn(usize, Slide) -> Result<Slide>) -> Result<[Slide; 2]> {
        let mut slides = [Slide::SINGLE; 2];
        for (axis, slide) in slides[2 - self.size.len()..].iter_mut().enumerate() {
            let (taps, stride, dilation) = (self.size[axis], self.strides[axis], self.dilations[axis]);
            *slide = sized(axis, Slide { taps, stride, dilation, before: self.before[axis], ..*slide })?;
        }
        check_slides(slides).map(|()| slides)
    }

    /// Gives an image with one axis its line.
    pub(super) fn with_lines(&self, program: &mut Program, x: Var) -> Result<Var> {
        let mut dims = program.var_type(x)?.dims().to_vec();
        if self.size.len() == 1 {
            dims.insert(dims.len() - 1, 1);
        }
        reshape(program, x, &dims)
    }

    /// Takes that line away again.
    pub(super) fn without_lines(&self, program: &mut Program, x: Var) -> Result<Var> {
        let mut dims = program.var_type(x)?.dims().to_vec();
        if self.size.len() == 1 {
            dims.remove(dims.len() - 2);
        }
        reshape(program, x, &dims)
    }
}

/// A window's way along one axis. Tap `t` of step `s` reads position `s * stride + t * dilation - before`
/// of the image, or padding if there is no such position.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slide {
    /// The length of the image.
    pub image: usize,
    /// The number of steps, which is the length of the result.
    pub result: usize,
    /// The elements that the window reads.
    pub taps: usize,
    /// The distance between steps.
    pub stride: usize,
    /// The distance between taps.
    pub dilation: usize,
    /// The padding before the image.
    pub before: usize,
}

impl Slide {
    /// The axis that an image with only one lacks.
    pub const SINGLE: Self = Self { image: 1, result: 1, taps: 1, stride: 1, dilation: 1, before: 0 };

    /// The fields, in their order.
    pub fn numbers(self) -> [usize; 6] {
        [self.image, self.result, self.taps, self.stride, self.dilation, self.before]
    }

    /// The length of the image with all padding that is read.
    pub fn padded(self) -> usize {
        ((self.result - 1) * self.stride + self.reach()).max(self.before + self.image)
    }

    fn reach(self) -> usize {
        (self.taps - 1) * self.dilation + 1
    }

    /// How many taps of a step read these positions of the padded image.
    pub(super) fn taps_within(self, step: usize, positions: Range<usize>) -> usize {
        let below =
            |end: usize| end.saturating_sub(step * self.stride).div_ceil(self.dilation).min(self.taps);
        below(positions.end) - below(positions.start)
    }
}

/// As an attribute, a slide is its [numbers](Slide::numbers).
impl AttrValue for Slide {
    fn read(op: &Op, name: &str) -> Result<Self> {
        let [image, result, taps, stride, dilation, before] = <Vec<usize>>::read(op, name)?[..] else {
            bail!("attribute `{name}` must be two lengths, the taps, a stride, a dilation and a padding");
        };
        Ok(Self { image, result, taps, stride, dilation, before })
    }

    fn write(&self, op: Op, name: &str) -> Op {
        self.numbers().to_vec().write(op, name)
    }
}

pub(super) fn check_slides(slides: [Slide; 2]) -> Result<()> {
    let is_modest = |slide: &Slide| slide.numbers().iter().all(|&number| number <= MOST_POSITIONS);
    ensure!(!slides.iter().any(|slide| slide.numbers()[..5].contains(&0)), "{slides:?} has a size of 0");
    ensure!(
        slides.iter().all(is_modest)
            && slides[0].padded().saturating_mul(slides[1].padded()) <= MOST_POSITIONS,
        "a padded image has more than 2^28 positions"
    );
    Ok(())
}

/// The type of the stack, and the channels of its images, which must have this size.
pub(super) fn images(x: &VarType, size: [usize; 2]) -> Result<(VarType, usize)> {
    ensure!(x.dtype() == DType::F32 && !x.is_growable(), "expected f32 images of one size, found {x}");
    match x.dims() {
        [stack @ .., channels @ (1..), lines, columns] if [*lines, *columns] == size => {
            Ok((x.with_dims(stack), *channels))
        }
        _ => bail!("expected channels of {} by {}, found {x}", size[0], size[1]),
    }
}

/// The reverse of [`images`].
pub(super) fn stacked(stack: &VarType, channels: usize, size: [usize; 2]) -> VarType {
    stack.with_dims([stack.dims(), &[channels], &size].concat())
}

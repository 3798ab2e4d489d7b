//! Windows of 3 by 3 that move by 1, by Winograd's minimal filtering, F(2x2, 3x3).
//!
//! A tile of 2 by 2 results reads a patch of 4 by 4. Sums and differences take both the patch and the filter to
//! 16 points, at which they are only multiplied, and take those products back to the tile. That is 16
//! multiplications in the place of 36. Over all channels and many tiles, each point's are one matrix product.
//! The images have their channels last meanwhile, so that the transforms work on vectors of channels.

use std::ops::{Add, Mul, Range, Sub};

use anyhow::Result;
use oarlock_product::{Matrix, Method, Precision, Product, Right, Start};

use super::algorithm::{Mapping, Shape, WeightSums};
use super::transpose::transpose;
use crate::scratch::{Floats, LINE, Scratch};
use crate::simd::vectorized;

const POINTS: usize = 16;
const TAPS: usize = 9;
const LANES: usize = 8;
/// With fewer channels, the transforms would cost more than they save.
const LEAST_CHANNELS: usize = 16;
/// With fewer tiles, so would reading the larger filter for each image.
const LEAST_TILES: usize = 9;
/// The tiles that go through a filter's products together, and those that one product of a sum adds.
const FILTERED_TILES: usize = 30;
const SUMMED_TILES: usize = 64;

pub(super) fn suits(Shape { down, across, groups, inputs, outputs }: Shape) -> bool {
    [down, across].iter().all(|slide| (slide.taps, slide.stride, slide.dilation) == (3, 1, 1))
        && [inputs, outputs].iter().all(|&count| count >= LEAST_CHANNELS && count.is_multiple_of(LANES))
        && groups == 1
        && down.result.div_ceil(2) * across.result.div_ceil(2) >= LEAST_TILES
}

/// Some neighbouring channels.
#[derive(Clone, Copy)]
struct Lanes([f32; LANES]);

macro_rules! lane_by_lane {
    ($($operator:ident $method:ident),*) => {$(
        impl $operator for Lanes {
            type Output = Self;

            #[inline(always)]
            fn $method(mut self, other: Self) -> Self {
                for lane in 0..LANES {
                    self.0[lane] = self.0[lane].$method(other.0[lane]);
                }
                self
            }
        }
    )*};
}
lane_by_lane!(Add add, Sub sub, Mul mul);

const ZERO: Lanes = Lanes([0.0; LANES]);
const HALF: Lanes = Lanes([0.5; LANES]);

#[inline(always)]
fn from_patch([a, b, c, d]: [Lanes; 4]) -> [Lanes; 4] {
    [a - c, b + c, c - b, d - b]
}

#[inline(always)]
fn from_filter([a, b, c]: [Lanes; 3]) -> [Lanes; 4] {
    [a, (a + c + b) * HALF, (a + c - b) * HALF, c]
}

/// The transpose of [`from_filter`].
#[inline(always)]
fn to_filter([a, b, c, d]: [Lanes; 4]) -> [Lanes; 3] {
    [a + (b + c) * HALF, (b - c) * HALF, (b + c) * HALF + d]
}

#[inline(always)]
fn to_tile([a, b, c, d]: [Lanes; 4]) -> [Lanes; 2] {
    [a + b + c, b - c + d]
}

/// The transpose of [`to_tile`].
#[inline(always)]
fn from_tile([a, b]: [Lanes; 2]) -> [Lanes; 4] {
    [a, a + b, a - b, b]
}

/// Where the elements of a square start, line by line, counted in vectors.
type Square<const SIDE: usize> = [[usize; SIDE]; SIDE];

fn square<const SIDE: usize>(start: impl Fn(usize, usize) -> usize) -> Square<SIDE> {
    std::array::from_fn(|line| std::array::from_fn(|column| start(line, column)))
}

/// Applies `rule` along both axes of each pair's first square, and puts the outcome in the second. Each element
/// of a square is `width` floats.
fn transform<const FROM: usize, const TO: usize>(
    from: &[f32],
    to: &mut [f32],
    width: usize,
    pairs: impl Iterator<Item = (Square<FROM>, Square<TO>)>,
    rule: impl Fn([Lanes; FROM]) -> [Lanes; TO],
) {
    let (from, to) = (from.as_chunks::<LANES>().0, to.as_chunks_mut::<LANES>().0);
    vectorized(
        #[inline(always)]
        || {
            for (sources, targets) in pairs {
                for vector in 0..width / LANES {
                    let mut columns = [[ZERO; FROM]; TO];
                    for (line, sources) in sources.iter().enumerate() {
                        let mut values = [ZERO; FROM];
                        for (value, source) in values.iter_mut().zip(sources) {
                            *value = Lanes(from[source + vector]);
                        }
                        for (column, value) in columns.iter_mut().zip(rule(values)) {
                            column[line] = value;
                        }
                    }
                    for (column, values) in columns.into_iter().enumerate() {
                        for (targets, value) in targets.iter().zip(rule(values)) {
                            to[targets[column] + vector] = value.0;
                        }
                    }
                }
            }
        },
    );
}

/// An image with its channels last. One more pixel follows it, which stands for all that lie outside.
struct Pixels<const SIDE: usize> {
    channels: usize,
    count: usize,
    /// The pixels that each tile has to do with.
    squares: Vec<Square<SIDE>>,
}

impl<const SIDE: usize> Pixels<SIDE> {
    /// The first tile's square starts `before` the image.
    fn new(channels: usize, size: [usize; 2], before: [isize; 2], tiles: [usize; 2]) -> Self {
        let count = size[0] * size[1];
        let inside =
            |axis: usize, at: usize| at.checked_add_signed(-before[axis]).filter(|&at| at < size[axis]);
        let of_tile = |tile: usize| {
            square(|line, column| {
                let found =
                    inside(0, tile / tiles[1] * 2 + line).zip(inside(1, tile % tiles[1] * 2 + column));
                found.map_or(count, |(line, column)| line * size[1] + column) * channels / LANES
            })
        };
        Self { channels, count, squares: (0..tiles[0] * tiles[1]).map(of_tile).collect() }
    }

    fn len(&self) -> usize {
        (self.count + 1) * self.channels
    }

    fn load(&self, image: &[f32], pixels: &mut [f32]) {
        transpose(image, self.count, pixels);
        pixels[image.len()..].fill(0.0);
    }

    /// The distance between the matrices of two points, which have a row for each of so many tiles. It is an
    /// odd number of cache lines, so that a tile's points fall into different sets.
    fn pitch(&self, tiles: usize) -> usize {
        (tiles * self.channels).next_multiple_of(LINE) | LINE
    }

    /// The squares of some tiles, each with that of its points.
    fn with_points(&self, tiles: &Range<usize>) -> impl Iterator<Item = (Square<SIDE>, Square<4>)> {
        let (pitch, width) = (self.pitch(tiles.len()) / LANES, self.channels / LANES);
        let first: Square<4> = square(|line, column| (4 * line + column) * pitch);
        let points = (0..tiles.len()).map(move |row| first.map(|line| line.map(|start| start + row * width)));
        self.squares[tiles.clone()].iter().copied().zip(points)
    }

    fn matrix<'a>(&self, points: &'a [f32], point: usize, tiles: &Range<usize>) -> Matrix<'a> {
        Matrix::new(&points[point * self.pitch(tiles.len())..], tiles.len(), self.channels, self.channels)
    }
}

/// The two sides of a convolution.
struct Tiling {
    patches: Pixels<4>,
    tiles: Pixels<2>,
    /// The tiles that are worked on together.
    batch: usize,
    method: Method,
}

impl Tiling {
    /// The transposed convolution is an ordinary one from the results to the images, with a mirrored filter.
    fn new(
        Shape { down, across, inputs, outputs, .. }: Shape,
        is_transposed: bool,
        most_tiles: usize,
    ) -> Self {
        let mut sides = [(inputs, [down.image, across.image]), (outputs, [down.result, across.result])];
        let mut before = [down.before as isize, across.before as isize];
        if is_transposed {
            sides.reverse();
            before = before.map(|before| 2 - before);
        }
        let [(inputs, read), (outputs, made)] = sides;
        let tiles = made.map(|len| len.div_ceil(2));
        let count = tiles[0] * tiles[1];
        Self {
            patches: Pixels::new(inputs, read, before, tiles),
            tiles: Pixels::new(outputs, made, [0; 2], tiles),
            batch: count.div_ceil(count.div_ceil(most_tiles)),
            method: Method::choose(Precision::F32, inputs, outputs),
        }
    }

    /// For the pixels of both sides, and for their points.
    fn scratch(&self) -> Result<Scratch<4>> {
        let Self { patches, tiles, batch, .. } = self;
        Scratch::new([
            patches.len(),
            tiles.len(),
            POINTS * patches.pitch(*batch),
            POINTS * tiles.pitch(*batch),
        ])
    }

    fn batches(&self) -> impl Iterator<Item = Range<usize>> {
        let count = self.tiles.squares.len();
        (0..count).step_by(self.batch).map(move |first| first..count.min(first + self.batch))
    }

    /// The elements that a filter has for each tap or point.
    fn pairs(&self) -> usize {
        self.patches.channels * self.tiles.channels
    }

    /// Where a filter has the elements of each tap or point.
    fn planes<const SIDE: usize>(&self) -> Square<SIDE> {
        square(|line, column| (SIDE * line + column) * self.pairs() / LANES)
    }
}

pub(super) struct Filter {
    tiling: Tiling,
    is_transposed: bool,
    scratch: Scratch<4>,
    /// For the weight by taps, and by points.
    weight_scratch: Scratch<2>,
    /// The right factor of each point.
    packed: Floats,
}

impl Filter {
    pub fn new(shape: Shape, is_transposed: bool) -> Result<Self> {
        let tiling = Tiling::new(shape, is_transposed, FILTERED_TILES);
        let span = tiling.method.packed_span(tiling.patches.channels, 0..tiling.tiles.channels);
        let weight_scratch = Scratch::new([TAPS, POINTS].map(|count| count * tiling.pairs()))?;
        let (scratch, packed) = (tiling.scratch()?, Floats::zeroed(POINTS * span.len())?);
        Ok(Self { tiling, is_transposed, scratch, weight_scratch, packed })
    }
}

impl Mapping for Filter {
    fn prepare(&mut self, weight: &[f32]) {
        let Self { tiling, is_transposed, weight_scratch, packed, .. } = self;
        let (inputs, outputs, mut taps) =
            (tiling.patches.channels, tiling.tiles.channels, tiling.planes::<3>());
        if *is_transposed {
            taps.as_flattened_mut().reverse();
        }
        weight_scratch.with(|[by_taps, by_points]| {
            transpose(weight, TAPS, by_taps);
            transform(by_taps, by_points, tiling.pairs(), [(taps, tiling.planes())].into_iter(), from_filter);
            let len = packed.len() / POINTS;
            for (point, packed) in by_points.chunks(tiling.pairs()).zip(packed.chunks_mut(len)) {
                let factor = match is_transposed {
                    true => Matrix::new(point, inputs, outputs, outputs),
                    false => Matrix::new(point, outputs, inputs, inputs).transposed(),
                };
                tiling.method.pack(factor, packed);
            }
        });
    }

    fn apply(&mut self, input: &[f32], _: &[f32], bias: Option<&[f32]>, output: &mut [f32]) {
        /// This point is added to all four results of a tile.
        const CENTRE: usize = 5;
        let Self { tiling, scratch, packed, .. } = self;
        let Tiling { patches, tiles, method, .. } = &*tiling;
        scratch.with(|[read, made, factors, products]| {
            patches.load(input, read);
            for batch in tiling.batches() {
                transform(read, factors, patches.channels, patches.with_points(&batch), from_patch);
                for (point, values) in packed.chunks(packed.len() / POINTS).enumerate() {
                    let right = Right::Packed { values, columns: tiles.channels };
                    let product = Product::new(patches.matrix(factors, point, &batch), right);
                    let product = Product { bias: bias.filter(|_| point == CENTRE), ..product };
                    product.run(*method, &mut products[point * tiles.pitch(batch.len())..]);
                }
                let pairs = tiles.with_points(&batch).map(|(pixels, points)| (points, pixels));
                transform(products, made, tiles.channels, pairs, to_tile);
            }
            transpose(&made[..output.len()], tiles.channels, output);
        });
    }
}

pub(super) struct Sums {
    tiling: Tiling,
    scratch: Scratch<4>,
    /// For the gradient by taps.
    weight_scratch: Scratch<1>,
    /// For each point, a row for each channel of the results.
    sums: Floats,
}

impl Sums {
    pub fn new(shape: Shape) -> Result<Self> {
        let tiling = Tiling::new(shape, false, SUMMED_TILES);
        let (scratch, weight_scratch) = (tiling.scratch()?, Scratch::new([TAPS * tiling.pairs()])?);
        Ok(Self { scratch, weight_scratch, sums: Floats::zeroed(POINTS * tiling.pairs())?, tiling })
    }
}

impl WeightSums for Sums {
    fn clear(&mut self) {
        self.sums.fill(0.0);
    }

    fn add(&mut self, image: &[f32], result: &[f32]) {
        let Self { tiling, scratch, sums, .. } = self;
        let Tiling { patches, tiles, method, .. } = &*tiling;
        scratch.with(|[image_pixels, result_pixels, image_points, result_points]| {
            patches.load(image, image_pixels);
            tiles.load(result, result_pixels);
            for batch in tiling.batches() {
                transform(
                    image_pixels,
                    image_points,
                    patches.channels,
                    patches.with_points(&batch),
                    from_patch,
                );
                transform(result_pixels, result_points, tiles.channels, tiles.with_points(&batch), from_tile);
                for (point, sums) in sums.chunks_mut(tiling.pairs()).enumerate() {
                    let left = tiles.matrix(result_points, point, &batch).transposed();
                    let product =
                        Product::new(left, Right::Plain(patches.matrix(image_points, point, &batch)));
                    Product { start: Start::Continue, ..product }.run(*method, sums);
                }
            }
        });
    }

    fn finish(&mut self, gradient: &mut [f32]) {
        let Self { tiling, weight_scratch, sums, .. } = self;
        weight_scratch.with(|[by_taps]| {
            transform(
                sums,
                by_taps,
                tiling.pairs(),
                [(tiling.planes(), tiling.planes())].into_iter(),
                to_filter,
            );
            transpose(by_taps, tiling.pairs(), gradient);
        });
    }
}

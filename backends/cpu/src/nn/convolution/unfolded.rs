//! Any convolution, as a product with the unfolded image: a matrix that has a row for each channel and tap,
//! and a column for each window. Only a band of its columns exists at a time, so that the cache holds it.

use std::ops::Range;

use anyhow::Result;
use oarlock_product::{Matrix, Method, Precision, Product, Right, Start};

use super::algorithm::{Mapping, Shape, WeightSums};
use super::transpose::transpose;
use crate::nn::plane::Plane;
use crate::scratch::{Floats, LINE, Scratch};
use crate::simd::vectorized;
use crate::strided;

/// The floats that a band and its results should have together.
const BAND_FLOATS: usize = 32 << 10;
/// Fewer windows would not repay reading the weight, and more would have the product copy the band.
const BAND_WINDOWS: Range<usize> = 64..448;

/// Neighbouring windows of one line.
struct Run {
    /// The first one's column in the band.
    column: usize,
    /// Where it starts in a padded channel.
    start: usize,
    len: usize,
}

struct Band {
    windows: Range<usize>,
    runs: Vec<Run>,
}

/// The bands of one group of channels.
struct Bands {
    shape: Shape,
    plane: Plane,
    all: Vec<Band>,
    /// The rows of a band.
    depth: usize,
    /// The distance between them: an odd number of cache lines, so that they spread over all sets.
    pitch: usize,
    method: Method,
}

impl Bands {
    fn new(shape: Shape) -> Self {
        let plane = Plane::new(shape.down, shape.across, 1);
        let (depth, total, line) = (shape.inputs * plane.taps.len(), plane.result_len(), shape.across.result);
        let most = (BAND_FLOATS / (depth + shape.outputs)).clamp(BAND_WINDOWS.start, BAND_WINDOWS.end);
        let width = total.div_ceil(total.div_ceil(most)).next_multiple_of(LINE);
        let band = |windows: Range<usize>| {
            let run = |index: usize| {
                let (first, end) = (windows.start.max(index * line), windows.end.min((index + 1) * line));
                let start = plane.line_start(index) + first % line * shape.across.stride;
                Run { column: first - windows.start, start, len: end - first }
            };
            let runs = (windows.start / line..windows.end.div_ceil(line)).map(run).collect();
            Band { windows, runs }
        };
        let all = (0..total).step_by(width).map(|first| band(first..total.min(first + width))).collect();
        let method = Method::choose(Precision::F32, depth, width);
        Self { shape, plane, all, depth, pitch: width | LINE, method }
    }

    /// For a padded group, a band, and so many rows of results.
    fn scratch(&self, result_rows: usize) -> Result<Scratch<3>> {
        let padded = self.plane.room().saturating_mul(self.shape.inputs);
        Scratch::new([padded, self.depth * self.pitch, result_rows * self.pitch])
    }

    /// The elements of one group of an image, of a result, and of the weight.
    fn group_lens(&self) -> [usize; 3] {
        let Shape { inputs, outputs, .. } = self.shape;
        [inputs * self.plane.image_len(), outputs * self.plane.result_len(), outputs * self.depth]
    }

    fn unfold(&self, band: &Band, padded: &[f32], matrix: &mut [f32]) {
        let (stride, mut rows) = (self.shape.across.stride, matrix.chunks_mut(self.pitch));
        for channel in padded.chunks(self.plane.padded_len()) {
            for (tap, row) in self.plane.taps.iter().zip(&mut rows) {
                for run in &band.runs {
                    let (from, to) = (&channel[tap + run.start..], &mut row[run.column..][..run.len]);
                    if stride == 1 {
                        to.copy_from_slice(&from[..run.len]);
                    } else {
                        to.iter_mut().enumerate().for_each(|(index, to)| *to = from[index * stride]);
                    }
                }
            }
        }
    }

    /// Adds each element of a dense band to the one that it would have been unfolded from.
    fn fold(&self, band: &Band, matrix: &[f32], padded: &mut [f32]) {
        let (stride, mut rows) = (self.shape.across.stride, matrix.chunks(band.windows.len()));
        vectorized(
            #[inline(always)]
            || {
                for channel in padded.chunks_mut(self.plane.padded_len()) {
                    for (tap, row) in self.plane.taps.iter().zip(&mut rows) {
                        for run in &band.runs {
                            let (from, to) = (&row[run.column..][..run.len], &mut channel[tap + run.start..]);
                            if stride == 1 {
                                strided::combine_run(&mut to[..run.len], from, |sum, value| sum + value);
                            } else {
                                from.iter().enumerate().for_each(|(index, from)| to[index * stride] += from);
                            }
                        }
                    }
                }
            },
        );
    }

    /// A band's columns of one group of a result.
    fn of_result<'a>(&self, band: &Band, result: &'a [f32]) -> Matrix<'a> {
        let len = self.plane.result_len();
        Matrix::new(result, self.shape.outputs, len, len).column_range(band.windows.clone())
    }
}

pub(super) struct Forward(Bands, Scratch<3>);

impl Forward {
    pub fn new(shape: Shape) -> Result<Self> {
        let bands = Bands::new(shape);
        bands.scratch(shape.outputs).map(|scratch| Self(bands, scratch))
    }
}

impl Mapping for Forward {
    fn apply(&mut self, image: &[f32], weight: &[f32], bias: Option<&[f32]>, result: &mut [f32]) {
        let Self(bands, scratch) = self;
        let ([image_len, result_len, weight_len], outputs) = (bands.group_lens(), bands.shape.outputs);
        scratch.with(|[room, matrix, sums]| {
            for (group, (image, result)) in
                image.chunks(image_len).zip(result.chunks_mut(result_len)).enumerate()
            {
                let padded = bands.plane.pad(image, 0.0, room);
                let weight = Matrix::new(&weight[group * weight_len..], outputs, bands.depth, bands.depth);
                let bias = bias.map(|bias| &bias[group * outputs..]);
                for band in &bands.all {
                    // With whole vectors, the product reads the band where it is.
                    let (len, width) = (band.windows.len(), band.windows.len().next_multiple_of(LINE));
                    if len < width {
                        matrix.chunks_mut(bands.pitch).for_each(|row| row[width - LINE..width].fill(0.0));
                    }
                    bands.unfold(band, padded, matrix);
                    let unfolded = Matrix::new(matrix, bands.depth, width, bands.pitch);
                    Product::new(weight, Right::Plain(unfolded)).run(bands.method, sums);
                    let channels = result.chunks_mut(bands.plane.result_len()).zip(sums.chunks(width));
                    vectorized(
                        #[inline(always)]
                        || {
                            for (index, (channel, sums)) in channels.enumerate() {
                                let (to, bias) =
                                    (&mut channel[band.windows.clone()], bias.map_or(0.0, |it| it[index]));
                                strided::combine_run(to, &sums[..len], |_, sum| sum + bias);
                            }
                        },
                    );
                }
            }
        });
    }
}

pub(super) struct Transpose(Bands, Scratch<3>);

impl Transpose {
    pub fn new(shape: Shape) -> Result<Self> {
        let bands = Bands::new(shape);
        bands.scratch(0).map(|scratch| Self(bands, scratch))
    }
}

impl Mapping for Transpose {
    fn apply(&mut self, result: &[f32], weight: &[f32], bias: Option<&[f32]>, image: &mut [f32]) {
        let Self(bands, scratch) = self;
        let [image_len, result_len, weight_len] = bands.group_lens();
        scratch.with(|[room, matrix, _]| {
            let groups = image.chunks_mut(image_len).zip(result.chunks(result_len));
            for ((image, result), weight) in groups.zip(weight.chunks(weight_len)) {
                let weight = Matrix::new(weight, bands.shape.outputs, bands.depth, bands.depth).transposed();
                bands.plane.collect(image, room, |padded| {
                    for band in &bands.all {
                        Product::new(weight, Right::Plain(bands.of_result(band, result)))
                            .run(bands.method, matrix);
                        bands.fold(band, matrix, padded);
                    }
                });
            }
        });
        for (channel, bias) in image.chunks_mut(bands.plane.image_len()).zip(bias.unwrap_or_default()) {
            channel.iter_mut().for_each(|value| *value += bias);
        }
    }
}

pub(super) struct Sums {
    bands: Bands,
    scratch: Scratch<3>,
    /// Each group's gradient, transposed. The product then has to rearrange the result, and not the larger band.
    sums: Floats,
}

impl Sums {
    pub fn new(shape: Shape) -> Result<Self> {
        let bands = Bands::new(shape);
        Ok(Self {
            scratch: bands.scratch(0)?,
            sums: Floats::zeroed(shape.groups * bands.group_lens()[2])?,
            bands,
        })
    }
}

impl WeightSums for Sums {
    fn clear(&mut self) {
        self.sums.fill(0.0);
    }

    fn add(&mut self, image: &[f32], result: &[f32]) {
        let Self { bands, scratch, sums } = self;
        let [image_len, result_len, weight_len] = bands.group_lens();
        scratch.with(|[room, matrix, _]| {
            let groups = image.chunks(image_len).zip(result.chunks(result_len));
            for ((image, result), sums) in groups.zip(sums.chunks_mut(weight_len)) {
                let padded = bands.plane.pad(image, 0.0, room);
                for band in &bands.all {
                    bands.unfold(band, padded, matrix);
                    if bands.shape.outputs == 1 {
                        add_dot_products(matrix, bands.pitch, &result[band.windows.clone()], sums);
                        continue;
                    }
                    let unfolded = Matrix::new(matrix, bands.depth, band.windows.len(), bands.pitch);
                    let product =
                        Product::new(unfolded, Right::Plain(bands.of_result(band, result).transposed()));
                    Product { start: Start::Continue, ..product }.run(bands.method, sums);
                }
            }
        });
    }

    fn finish(&mut self, gradient: &mut [f32]) {
        let len = self.bands.group_lens()[2];
        for (sums, gradient) in self.sums.chunks(len).zip(gradient.chunks_mut(len)) {
            transpose(sums, self.bands.shape.outputs, gradient);
        }
    }
}

/// For a depthwise convolution, whose product would fill one lane of each vector.
fn add_dot_products(matrix: &[f32], pitch: usize, vector: &[f32], sums: &mut [f32]) {
    vectorized(
        #[inline(always)]
        || {
            for (sum, row) in sums.iter_mut().zip(matrix.chunks(pitch)) {
                *sum += strided::sum_pairs(&row[..vector.len()], vector, |a, b| a * b);
            }
        },
    );
}

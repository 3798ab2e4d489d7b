//! Pooling, a channel at a time.
//!
//! A channel's columns are first dealt into as many phases as the stride is long. A tap of neighbouring
//! windows then reads neighbouring elements, and so a vector of windows is pooled at once.

use anyhow::Result;
use oarlock_backend::{Kernel, KernelRequest, Kernels};
use oarlock_ir::Attributes;
use oarlock_ops::nn::{Pool, Slide};

use super::plane::Plane;
use crate::define::{F32, define};
use crate::scratch::Scratch;
use crate::simd::vectorized;

const LANES: usize = 8;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, Pool::MAX, F32, max_kernel)?;
    define(kernels, Pool::SUM, F32, sum_kernel)?;
    define(kernels, Pool::MAX_GRAD, F32, gradient_kernel::<true>)?;
    define(kernels, Pool::SUM_GRAD, F32, gradient_kernel::<false>)
}

struct Phases {
    plane: Plane,
    /// How far each tap is from a window's first, among the phases.
    taps: Vec<usize>,
}

impl Phases {
    fn new(request: &KernelRequest<'_>) -> Result<(Self, Scratch<2>)> {
        let Pool { down, across } = Pool::of(request.op())?;
        // The stride of a single window says nothing, and may be of any length.
        let stride = if across.result == 1 { 1 } else { across.stride };
        let plane = Plane::new(down, Slide { stride, ..across }, stride);
        let phase = plane.padded_len() / stride;
        let taps = plane.taps.iter().map(|tap| tap % stride * phase + tap / stride).collect();
        // The lanes beyond the last window read a little further.
        let scratch = Scratch::new([plane.room(), plane.padded_len() + LANES])?;
        Ok((Self { plane, taps }, scratch))
    }

    /// `visit` gets the phases from some window on, and the number of that window among all.
    #[inline(always)]
    fn for_each_vector(
        &self,
        images: &[f32],
        fill: f32,
        [room, phases]: [&mut [f32]; 2],
        mut visit: impl FnMut(&[f32], usize),
    ) {
        let Plane { down, across, .. } = self.plane;
        let line_step = self.plane.line_start(1) / across.stride;
        for (index, channel) in images.chunks(self.plane.image_len()).enumerate() {
            deal(self.plane.pad(channel, fill, room), across.stride, phases);
            for line in 0..down.result {
                let first = (index * down.result + line) * across.result;
                for column in (0..across.result).step_by(LANES) {
                    visit(&phases[line * line_step + column..], first + column);
                }
            }
        }
    }
}

#[inline(always)]
fn deal(padded: &[f32], stride: usize, phases: &mut [f32]) {
    let (phases, len) = (&mut phases[..padded.len()], padded.len() / stride);
    match stride {
        1 => phases.copy_from_slice(padded),
        2 => {
            let (even, odd) = phases.split_at_mut(len);
            for ((even, odd), pair) in even.iter_mut().zip(odd).zip(padded.as_chunks().0) {
                [*even, *odd] = *pair;
            }
        }
        _ => {
            for (first, phase) in phases.chunks_mut(len).enumerate() {
                phase.iter_mut().zip(padded.chunks(stride)).for_each(|(to, run)| *to = run[first]);
            }
        }
    }
}

#[inline(always)]
fn load(values: &[f32], at: usize) -> [f32; LANES] {
    *values[at..].first_chunk().expect("the phases end with spare lanes")
}

/// Lanes beyond the end of a line land on later results, which are written afterwards.
#[inline(always)]
fn store<T: Copy>(results: &mut [T], lanes: [T; LANES]) {
    match results.first_chunk_mut() {
        Some(whole) => *whole = lanes,
        None => results.copy_from_slice(&lanes[..results.len()]),
    }
}

fn max_kernel(request: &KernelRequest<'_>) -> Result<Kernel> {
    let (phases, mut scratch) = Phases::new(request)?;
    Ok(Kernel::new(move |args| {
        let images = args.input::<f32>(0);
        let (results, winners) = args.output_pair::<f32, i32>([0, 1]);
        scratch.with(|buffers| greatest(&phases, images, results, winners, buffers));
        Ok(())
    }))
}

fn greatest(
    phases: &Phases,
    images: &[f32],
    results: &mut [f32],
    winners: &mut [i32],
    room: [&mut [f32]; 2],
) {
    vectorized(
        #[inline(always)]
        || {
            phases.for_each_vector(
                images,
                f32::NEG_INFINITY,
                room,
                #[inline(always)]
                |windows, first| {
                    let (mut best, mut winner) = (load(windows, 0), [0; LANES]);
                    for (number, &tap) in (1..).zip(&phases.taps[1..]) {
                        let values = load(windows, tap);
                        for lane in 0..LANES {
                            let wins = (values[lane] > best[lane]) | values[lane].is_nan();
                            best[lane] = if wins { values[lane] } else { best[lane] };
                            winner[lane] = if wins { number } else { winner[lane] };
                        }
                    }
                    store(&mut results[first..], best);
                    store(&mut winners[first..], winner);
                },
            );
        },
    );
}

fn sum_kernel(request: &KernelRequest<'_>) -> Result<Kernel> {
    let (phases, mut scratch) = Phases::new(request)?;
    Ok(Kernel::new(move |args| {
        let images = args.input::<f32>(0);
        scratch.with(|buffers| sums(&phases, images, args.output(0), buffers));
        Ok(())
    }))
}

fn sums(phases: &Phases, images: &[f32], results: &mut [f32], room: [&mut [f32]; 2]) {
    vectorized(
        #[inline(always)]
        || {
            phases.for_each_vector(
                images,
                0.0,
                room,
                #[inline(always)]
                |windows, first| {
                    let mut sums = [0.0; LANES];
                    for &tap in &phases.taps {
                        crate::strided::add_to(&mut sums, &load(windows, tap));
                    }
                    store(&mut results[first..], sums);
                },
            );
        },
    );
}

/// Adds each result's gradient to the tap that has won, or else to all.
fn gradient_kernel<const HAS_WINNERS: bool>(request: &KernelRequest<'_>) -> Result<Kernel> {
    let Pool { down, across } = Pool::of(request.op())?;
    let plane = Plane::new(down, across, 1);
    let mut scratch = Scratch::new([plane.room()])?;
    let of_line = |line| (0..across.result).map(move |column| (line, column * across.stride));
    let starts: Vec<usize> =
        (0..down.result).flat_map(of_line).map(|(line, column)| plane.line_start(line) + column).collect();
    Ok(Kernel::new(move |args| {
        let grads = args.input::<f32>(0).chunks(starts.len());
        let mut winners = if HAS_WINNERS { args.input::<i32>(1) } else { &[] }.chunks(starts.len());
        scratch.with(|[room]| {
            for (channel, grads) in args.output(0).chunks_mut(plane.image_len()).zip(grads) {
                plane.collect(channel, room, |sums| match winners.next() {
                    Some(winners) => {
                        for ((start, grad), &winner) in starts.iter().zip(grads).zip(winners) {
                            sums[start + plane.taps[winner as usize]] += grad;
                        }
                    }
                    None => {
                        for tap in &plane.taps {
                            starts.iter().zip(grads).for_each(|(start, grad)| sums[start + tap] += grad);
                        }
                    }
                });
            }
        });
        Ok(())
    }))
}

//! Convolution, pooling and group norm, forward and backward, against their definitions.

use oarlock_engine::{Conv, Ops, Window};

use super::array::{Array, ROWS, evaluate, indices};
use super::trained::train_once;
use crate::{Backend, Outcome, assert_fails};

/// Each field is for the lines and for the columns.
#[derive(Clone, Copy, Debug)]
struct Geometry {
    image: [usize; 2],
    size: [usize; 2],
    strides: [usize; 2],
    dilations: [usize; 2],
    before: [usize; 2],
    after: [usize; 2],
}

const PLAIN: Geometry = Geometry {
    image: [7, 6],
    size: [3, 3],
    strides: [1; 2],
    dilations: [1; 2],
    before: [0; 2],
    after: [0; 2],
};
const SAME: Geometry = Geometry { before: [1; 2], after: [1; 2], ..PLAIN };
const UNEVEN: Geometry = Geometry {
    image: [9, 8],
    size: [2, 3],
    strides: [3, 2],
    dilations: [2, 1],
    before: [1, 2],
    after: [0, 1],
};

impl Geometry {
    fn window(self) -> Window {
        Window::new(&self.size)
            .strides(&self.strides)
            .dilations(&self.dilations)
            .padding(&self.before, &self.after)
    }

    /// The whole windows along each axis, and the elements that are left over.
    fn steps(self) -> [[usize; 2]; 2] {
        let room = [0, 1].map(|axis| {
            self.before[axis] + self.image[axis] + self.after[axis]
                - (self.size[axis] - 1) * self.dilations[axis]
                - 1
        });
        [
            [0, 1].map(|axis| room[axis] / self.strides[axis] + 1),
            [0, 1].map(|axis| room[axis] % self.strides[axis]),
        ]
    }

    /// For each tap of the window at `step`, its position in the padded image.
    fn taps(self, step: &[usize]) -> Vec<[usize; 2]> {
        let place = |tap: &Vec<usize>| {
            [0, 1].map(|axis| step[axis] * self.strides[axis] + tap[axis] * self.dilations[axis])
        };
        indices(&self.size).iter().map(place).collect()
    }

    fn element(self, padded: [usize; 2]) -> Option<usize> {
        let inside =
            |axis: usize| padded[axis].checked_sub(self.before[axis]).filter(|&at| at < self.image[axis]);
        Some(inside(0)? * self.image[1] + inside(1)?)
    }
}

/// The shapes take the CPU through both of its algorithms, with one band or batch of tiles and with several.
pub fn convolutions_follow_their_definition(backend: Backend<'_>) -> Outcome {
    for (geometry, groups, inputs, outputs) in [
        (PLAIN, 1, 3, 4),
        (UNEVEN, 2, 2, 3),
        (SAME, 3, 1, 1),
        (Geometry { size: [1, 1], ..PLAIN }, 1, 9, 10),
        (Geometry { image: [23, 27], ..SAME }, 1, 1, 2),
        (Geometry { image: [2, 1], size: [4, 3], ..SAME }, 1, 2, 2),
        (SAME, 1, 16, 24),
        (Geometry { image: [15, 16], before: [3, 0], after: [0, 2], ..PLAIN }, 1, 16, 16),
    ] {
        let [result, left_over] = geometry.steps();
        let image = Array::sample(&[&[ROWS, groups * inputs], &geometry.image[..]].concat(), 0);
        let result = Array::sample(&[&[ROWS, groups * outputs], &result[..]].concat(), 1);
        let weight = Array::sample(&[&[groups * outputs, inputs], &geometry.size[..]].concat(), 2);
        let [mut of_result, mut of_image, mut of_both] =
            [&image, &result, &weight].map(|array| array.map(|_| 0.0));
        let (area, taps) = (geometry.image[0] * geometry.image[1], geometry.size[0] * geometry.size[1]);
        for (at, index) in indices(&result.shape).iter().enumerate() {
            for (tap, padded) in geometry.taps(&index[2..]).into_iter().enumerate() {
                let Some(element) = geometry.element(padded) else { continue };
                for input in 0..inputs {
                    let read = ((index[0] * groups + index[1] / outputs) * inputs + input) * area + element;
                    let factor = (index[1] * inputs + input) * taps + tap;
                    of_image.values[at] += image.values[read] * weight.values[factor];
                    of_result.values[read] += result.values[at] * weight.values[factor];
                    of_both.values[factor] += result.values[at] * image.values[read];
                }
            }
        }
        let sides = [(&image, &result, &of_image, &of_result), (&result, &image, &of_result, &of_image)];
        for (side, (x, slopes, unbiased, x_grad)) in sides.into_iter().enumerate() {
            let (bias, case) =
                (Array::sample(&slopes.shape[1..2], 3), format!("side {side} of {geometry:?}"));
            let (y, grads) = train_once(backend, &[x, &weight, &bias], slopes, |program, vars| {
                let conv = Conv::new(vars[1], geometry.window()).bias(vars[2]).groups(groups);
                if side == 0 {
                    program.conv(vars[0], &conv)
                } else {
                    program.conv_transpose(vars[0], &conv, &left_over)
                }
            })?;
            let mut bias_grad = bias.map(|_| 0.0);
            indices(&slopes.shape).iter().for_each(|index| bias_grad.values[index[1]] += slopes.at(index));
            Array::from_fn(&slopes.shape, |index| unbiased.at(index) + bias.values[index[1]])
                .assert_is(&y, &case);
            [x_grad, &of_both, &bias_grad]
                .iter()
                .zip(&grads)
                .for_each(|(exact, grad)| exact.assert_is(grad, &case));
        }
    }
    Ok(())
}

/// Max pooling, and the mean with and without the padding.
pub fn pooling_follows_its_definition(backend: Backend<'_>) -> Outcome {
    let halving = Geometry { size: [2, 2], strides: [2, 2], ..PLAIN };
    for (geometry, ceil_mode, result) in [
        (SAME, false, [7, 6]),
        (UNEVEN, false, [3, 5]),
        (UNEVEN, true, [4, 5]),
        (Geometry { image: [4, 22], ..halving }, false, [2, 11]),
        (halving, true, [4, 3]),
        (Geometry { strides: [2, 3], ..SAME }, true, [4, 3]),
        (Geometry { size: [7, 6], strides: [9, 9], ..PLAIN }, false, [1, 1]),
    ] {
        // Few different values make many ties.
        let x = Array::sample(&[&[ROWS, 2], &geometry.image[..]].concat(), 0).map(|x| (x - 1.0).round());
        let slopes = Array::sample(&[&[ROWS, 2], &result[..]].concat(), 1);
        for counts_padding in [None, Some(false), Some(true)] {
            let (mut y, mut grad) = (slopes.map(|_| 0.0), x.map(|_| 0.0));
            for (at, index) in indices(&slopes.shape).iter().enumerate() {
                let (taps, first) =
                    (geometry.taps(&index[2..]), (index[0] * 2 + index[1]) * x.shape[2] * x.shape[3]);
                let mut read: Vec<_> =
                    taps.iter().filter_map(|&tap| Some(first + geometry.element(tap)?)).collect();
                if counts_padding.is_none() {
                    read.sort_by(|&a, &b| x.values[b].partial_cmp(&x.values[a]).expect("no NaN"));
                    read.truncate(1);
                }
                let end = |axis: usize| geometry.before[axis] + geometry.image[axis] + geometry.after[axis];
                let padded = taps.iter().filter(|tap| tap[0] < end(0) && tap[1] < end(1)).count();
                let count = if counts_padding == Some(true) { padded } else { read.len() } as f64;
                for element in read {
                    y.values[at] += x.values[element] / count;
                    grad.values[element] += slopes.values[at] / count;
                }
            }
            let window = geometry.window().ceil_mode(ceil_mode);
            let (found, grads) = train_once(backend, &[&x], &slopes, |program, vars| match counts_padding {
                None => program.max_pool(vars[0], &window),
                Some(counts_padding) => program.average_pool(vars[0], &window, counts_padding),
            })?;
            let case = format!("{window:?}, {counts_padding:?}");
            y.assert_is(&found, &case);
            grad.assert_is(&grads[0], &case);
        }
    }
    let x = Array { shape: vec![1, 6], values: vec![f64::NAN, 1.0, 2.0, f64::NAN, -3.0, -4.0] };
    let halved = Window::new(&[2]).strides(&[2]);
    let found = evaluate(backend, &[x.tensor()], |program, vars| program.max_pool(vars[0], &halved))?;
    assert_eq!(format!("{:?}", found.as_slice::<f32>()?), "[NaN, NaN, -3.0]");
    Ok(())
}

/// On a batch, and on a fixed value.
pub fn group_norm_takes_runs_of_channels(backend: Backend<'_>) -> Outcome {
    for (shape, groups) in [([ROWS, 6, 4], 2), ([2, 3, 7], 3)] {
        let (x, len) = (Array::sample(&shape, 0), shape[1] / groups * shape[2]);
        let normal = x.values.chunks(len).flat_map(|run| {
            let mean = run.iter().sum::<f64>() / len as f64;
            let variance = run.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / len as f64;
            run.iter().map(move |x| (x - mean) / (variance + 0.25).sqrt())
        });
        let found =
            evaluate(backend, &[x.tensor()], |program, vars| program.group_norm(vars[0], groups, 0.25))?;
        Array { shape: shape.into(), values: normal.collect() }.assert_is(&found, "group norm");
    }
    Ok(())
}

/// Each error names its cause.
pub fn windows_that_do_not_fit_are_refused(backend: Backend<'_>) -> Outcome {
    let operands = [Array::sample(&[ROWS, 4, 6], 0).tensor(), Array::sample(&[2, 2, 3], 1).tensor()];
    let three = || Window::new(&[3]);
    for (window, groups, cause) in [
        (three(), 1, "needs a weight of f32[2, 4, 1, 3]"),
        (three(), 0, "0 groups"),
        (three().strides(&[0]), 2, "a step of 0"),
        (three().strides(&[1, 1]), 2, "1 entries in each list"),
        (three().dilations(&[3]), 2, "spans 7 elements"),
        (three().padding(&[usize::MAX], &[1]), 2, "too large"),
        (Window::new(&[2]), 2, "not for a window of [2]"),
        (Window::new(&[1, 1]), 2, "no stack of images"),
        (Window::new(&[]), 2, "1 or 2 axes"),
    ] {
        let conv = |weight| Conv::new(weight, window.clone()).groups(groups);
        assert_fails(
            evaluate(backend, &operands, |program, vars| program.conv(vars[0], &conv(vars[1]))),
            &[cause],
        );
    }
    let outside = three().padding(&[3], &[0]);
    let pooled = evaluate(backend, &operands, |program, vars| program.max_pool(vars[0], &outside));
    assert_fails(pooled, &["nothing but padding"]);
    Ok(())
}

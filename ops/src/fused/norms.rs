//! Softmax and layer norm as passes: folds over each group of neighbours, and then a map.

use oarlock_ir::DType;

use super::passes::{Axis, Element, Pass, Passes, Read};
use crate::scalar::Expression;

/// Records a formula of as many numbers as it names.
macro_rules! record {
    (|$($input:ident),*| $value:expr) => {
        Expression::record(|inputs| {
            let [$($input),*] = inputs.several();
            [$value]
        })
    };
}

/// Values whose rows are `count` groups of `len` elements, and those that have a number for each group.
struct Groups<'a> {
    passes: &'a mut Passes,
    count: usize,
    len: usize,
}

/// What a formula takes of a value.
#[derive(Clone, Copy)]
enum Take {
    /// Each element.
    Each(usize),
    /// The first element of the group.
    First(usize),
    /// The group's number.
    Own(usize),
}

use Take::{Each, First, Own};

impl<'a> Groups<'a> {
    fn of(passes: &'a mut Passes, value: usize, len: usize) -> Self {
        Self { count: passes.values[value].width / len, len, passes }
    }

    fn reads(&self, takes: &[Take]) -> Vec<Read> {
        let (count, len) = (self.count, self.len);
        let read = |&take: &Take| match take {
            Each(value) => self.passes.strided(value, &[(count, len as i64), (len, 1)]),
            First(value) => self.passes.strided(value, &[(count, len as i64), (len, 0)]),
            Own(value) => self.passes.strided(value, &[(count, 1), (len, 0)]),
        };
        takes.iter().map(read).collect()
    }

    fn map(&mut self, takes: &[Take], formula: Expression) -> usize {
        self.passes.map(DType::F32, Element::Formula(formula, Vec::new()), self.reads(takes))
    }

    fn terms(&self, takes: &[Take]) -> Vec<Read> {
        let along_group = |mut read: Read| {
            let inner: Vec<Axis> = read.axes.split_off(1);
            Read { inner, ..read }
        };
        self.reads(takes).into_iter().map(along_group).collect()
    }

    fn sum(&mut self, takes: &[Take], term: Expression) -> usize {
        self.passes.sum(term, self.terms(takes))
    }

    fn largest(&mut self, value: usize) -> usize {
        let pass = Pass::Fold { term: record!(|x| x), reads: self.terms(&[Each(value)]), is_largest: true };
        self.passes.add(DType::F32, self.count, pass)
    }
}

pub(super) fn softmax(passes: &mut Passes, x: usize, len: usize, is_log: bool) -> usize {
    let mut groups = Groups::of(passes, x, len);
    let shifted = [Each(x), Own(groups.largest(x))];
    if !is_log {
        let total = groups.sum(&shifted, record!(|x, top| (x - top).exp_of_negative()));
        let formula = record!(|x, top, total| (x - top).exp_of_negative() / total);
        return groups.map(&[shifted[0], shifted[1], Own(total)], formula);
    }
    // The largest's own 1 is left out of the sum, where it would swallow tiny terms.
    let ties = groups.sum(&shifted, record!(|x, top| (x - top).equals(0.0).select(1.0, 0.0)));
    let rest = groups
        .sum(&shifted, record!(|x, top| (x - top).equals(0.0).select(0.0, (x - top).exp_of_negative())));
    let formula = record!(|x, top, ties, rest| x - top - (rest + (ties - 1.0)).ln_one_plus());
    groups.map(&[shifted[0], shifted[1], Own(ties), Own(rest)], formula)
}

pub(super) fn softmax_grad(passes: &mut Passes, [grad, y]: [usize; 2], len: usize, is_log: bool) -> usize {
    let mut groups = Groups::of(passes, grad, len);
    let (total, formula) = match is_log {
        true => (
            groups.sum(&[Each(grad)], record!(|grad| grad)),
            record!(|grad, y, total| grad - total * y.exp_of_negative()),
        ),
        false => (
            groups.sum(&[Each(grad), Each(y)], record!(|grad, y| grad * y)),
            record!(|grad, y, total| (grad - total) * y),
        ),
    };
    groups.map(&[Each(grad), Each(y), Own(total)], formula)
}

/// The result, and one over each group's standard deviation.
pub(super) fn layer_norm(passes: &mut Passes, x: usize, len: usize, epsilon: f32) -> [usize; 2] {
    let (mut groups, len) = (Groups::of(passes, x, len), len as f32);
    // Measured from the first element, a large mean costs no precision.
    let total = groups.sum(&[Each(x), First(x)], record!(|x, first| x - first));
    let square = record!(|x, first, total| (x - first - total / len) * (x - first - total / len));
    let squares = groups.sum(&[Each(x), First(x), Own(total)], square);
    let factor = Element::Formula(record!(|squares| 1.0 / (squares / len + epsilon).sqrt()), Vec::new());
    let factors = groups.passes.map(DType::F32, factor, vec![groups.passes.in_step(squares)]);
    let formula = record!(|x, first, total, factor| (x - first - total / len) * factor);
    [groups.map(&[Each(x), First(x), Own(total), Own(factors)], formula), factors]
}

pub(super) fn layer_norm_grad(passes: &mut Passes, [grad, y, factors]: [usize; 3], len: usize) -> usize {
    let (mut groups, len) = (Groups::of(passes, grad, len), len as f32);
    let total = groups.sum(&[Each(grad)], record!(|grad| grad));
    let slope = groups.sum(&[Each(grad), Each(y)], record!(|grad, y| grad * y));
    let formula = record!(|grad, y, total, slope, factor| (grad - total / len - y * (slope / len)) * factor);
    groups.map(&[Each(grad), Each(y), Own(total), Own(slope), Own(factors)], formula)
}

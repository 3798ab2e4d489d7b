//! The update of a working set, once for each distinct key.

use anyhow::{Context, Result, ensure};
use oarlock_ir::{OpSchema, Output, Schemas, ShapeContext, attributes};

use super::operands::{gradient_type, working_set_type};
use super::rule::SparseRule;
use crate::step::gate::verdict_type;

attributes! {
    /// The attributes of `push_sparse`: as much of a [`SparseRule`] as an update needs, and the gradients' scale.
    #[derive(Copy)]
    pub struct Push {
        /// See [`SparseRule::width`].
        pub width: usize,
        /// See [`SparseRule::rate`].
        pub rate: f32,
        /// See [`SparseRule::initial_squares`].
        pub initial_squares: f32,
        /// See [`SparseRule::bound`].
        pub bound: f32,
        /// See [`SparseRule::embedx_threshold`].
        pub embedx_threshold: f32,
        /// What turns the gradients into sums over rows. The engine adds it when it compiles training.
        pub scale: Option<f64>,
        /// Whether they must also be multiplied by the number of rows on all places.
        pub by_rows: bool,
    }
}

impl Push {
    /// The attributes for this rule, with no scale yet.
    pub fn new(rule: &SparseRule) -> Self {
        let SparseRule { width, rate, initial_squares, bound, embedx_threshold, .. } = *rule;
        Self { width, rate, initial_squares, bound, embedx_threshold, scale: None, by_rows: false }
    }

    /// The rule, with the default for whatever an update does not need.
    pub fn rule(self) -> Result<SparseRule> {
        let Self { width, rate, initial_squares, bound, embedx_threshold, .. } = self;
        let rule = SparseRule { rate, initial_squares, bound, embedx_threshold, ..SparseRule::new(width) };
        rule.validate().map(|()| rule)
    }

    /// The `scale` of [`SparseRule::push`], for a batch of this many rows.
    pub fn factor(self, total_rows: usize) -> Result<f32> {
        Ok(descent_scale(self.scale.context("attribute `scale` is missing")?, self.by_rows, total_rows))
    }
}

/// What makes gradients descent directions summed over rows.
pub(crate) fn descent_scale(scale: f64, by_rows: bool, total_rows: usize) -> f32 {
    (-scale * if by_rows { total_rows as f64 } else { 1.0 }) as f32
}

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    schemas.add(OpSchema::typed("push_sparse", shape))
}

/// The inputs are the working set, its gradient, in which positions may repeat, and any verdict.
fn shape(cx: &ShapeContext<'_>, push: Push) -> Result<Vec<Output>> {
    let rule = push.rule()?;
    let expected = [working_set_type(&rule), gradient_type(&rule), verdict_type()];
    ensure!(
        cx.inputs() == expected || cx.inputs() == &expected[..2],
        "expected {}, {} and perhaps a verdict",
        expected[0],
        expected[1]
    );
    Ok(vec![Output::InPlace(0)])
}

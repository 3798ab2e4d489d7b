//! Running an optimizer's rule over parameters: in a kernel, or on a server's blocks.
//!
//! The rules are the formulas in `oarlock_ops::scalar`. The loops are compiled anew for each.

use std::marker::PhantomData;

use anyhow::{Result, bail, ensure};
use oarlock_backend::{BlockGradient, Kernel, KernelRequest, Kernels, UpdateRule, UpdateStep};
use oarlock_ir::Op;
use oarlock_ops::scalar::{Real, Rule, RuleUser, Step};
use oarlock_ops::step::{OPTIMIZERS, Update, verdict};

use super::update_tiles::{Elementwise, Selected, update_all_rows, update_dense, update_own_rows};
use crate::define::{F32, define};

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    let kernel = |request: &KernelRequest<'_>| {
        let update = Update::of(request.op())?;
        Ok(update.rule.give_to(ForKernel { update, request }))
    };
    OPTIMIZERS.iter().try_for_each(|op| define(kernels, op, F32, kernel))
}

/// The code of an optimizer op, for a parameter server to run on its blocks.
pub fn update_rule(optimizer: &Op) -> Result<Box<dyn UpdateRule>> {
    Update::of(optimizer).map(|update| update.rule.give_to(ForServer(update)))
}

/// An optimizer whose rule `R` keeps `N` values for each element, and has `K` constants.
struct Updater<R, const N: usize, const K: usize>(Update, PhantomData<fn() -> R>);

impl<R: Rule<N, K>, const N: usize, const K: usize> Updater<R, N, K> {
    /// The rule for the update with this number. Gradients are first multiplied by `factor`.
    fn for_step(&self, rate: f64, number: f64, factor: f64) -> impl Elementwise<N> + use<R, N, K> {
        let step = Step { rate: Real(rate), number: Real(number), settings: self.0.settings.map(Real) };
        let (constants, factor) = (R::constants(step).map(|constant| Real(constant.0 as f32)), factor as f32);
        #[inline(always)]
        move |values, grad| R::update(constants, values, grad * factor)
    }

    fn update_rows(
        &self,
        values: [&mut [f32]; N],
        rows: Selected<'_>,
        rule: impl Elementwise<N>,
    ) -> Result<()> {
        ensure!(rows.ids.is_sorted_by(|a, b| a < b), "a sparse gradient must come through `merge_rows`");
        if self.0.visits_all_rows {
            update_all_rows(values, rows, rule);
        } else {
            update_own_rows(values, rows, rule);
        }
        Ok(())
    }
}

struct ForKernel<'a> {
    update: Update,
    request: &'a KernelRequest<'a>,
}

impl RuleUser for ForKernel<'_> {
    type Made = Kernel;

    fn make<R: Rule<N, K>, const N: usize, const K: usize>(self) -> Kernel {
        let (updater, inputs) = (Updater::<R, N, K>(self.update, PhantomData), self.request.inputs());
        let controls = inputs.len() - 2;
        let sparse: Vec<bool> = inputs[..controls].chunks(N + 1).map(|group| group[1].is_sparse()).collect();
        Kernel::new(move |args| {
            let (verdict, rate) = (args.input::<f64>(controls), args.input::<f32>(controls + 1)[0]);
            if verdict[verdict::APPLY] == 0.0 {
                return Ok(());
            }
            let rule = updater.for_step(rate.into(), verdict[verdict::UPDATES], verdict[verdict::FACTOR]);
            for (parameter, &sparse) in sparse.iter().enumerate() {
                let input = parameter * (N + 1) + 1;
                let (grads, rows) = (args.input::<f32>(input), sparse.then(|| args.growable_input(input)));
                let values = args.outputs::<f32, N>(std::array::from_fn(|index| parameter * N + index));
                match rows.map(|rows| Selected { ids: rows.ids(), grads, width: rows.var_type().width() }) {
                    Some(rows) => updater.update_rows(values, rows, rule)?,
                    None => update_dense(values, grads, rule),
                }
            }
            Ok(())
        })
    }
}

struct ForServer(Update);

impl RuleUser for ForServer {
    type Made = Box<dyn UpdateRule>;

    fn make<R: Rule<N, K>, const N: usize, const K: usize>(self) -> Self::Made {
        Box::new(Updater::<R, N, K>(self.0, PhantomData))
    }
}

impl<R: Rule<N, K>, const N: usize, const K: usize> UpdateRule for Updater<R, N, K> {
    fn state_count(&self) -> usize {
        N - 1
    }

    fn apply(
        &self,
        slots: &mut [Vec<f32>],
        width: usize,
        gradient: BlockGradient<'_>,
        step: &UpdateStep,
    ) -> Result<()> {
        let Ok(slots) = <&mut [Vec<f32>; N]>::try_from(slots) else { bail!("the rule takes {N} slots") };
        let len = slots[0].len();
        ensure!(
            slots.iter().all(|slot| slot.len() == len) && len.is_multiple_of(width),
            "the slots must hold equal numbers of whole rows"
        );
        let has_row = |&id: &i64| (id as usize).checked_mul(width).is_some_and(|start| start < len.max(1));
        let values = slots.each_mut().map(|slot| &mut slot[..]);
        let rule = self.for_step(step.rate, step.number as f64, step.factor);
        match gradient {
            BlockGradient::Dense(grads) if grads.len() == len => update_dense(values, grads, rule),
            BlockGradient::Selected(ids, grads)
                if grads.len() == ids.len() * width && ids.iter().all(has_row) =>
            {
                self.update_rows(values, Selected { ids, grads, width }, rule)?;
            }
            _ => bail!("the gradient does not fit a block of {len} elements"),
        }
        Ok(())
    }
}

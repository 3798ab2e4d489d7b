//! Running an optimizer's rule over parameters: in a kernel, or on a server's blocks.
//!
//! The rules are the formulas in `oarlock_ops::scalar`. The loops are compiled anew for each.

use std::marker::PhantomData;
use std::ops::Range;

use anyhow::{Result, bail, ensure};
use oarlock_backend::{
    Args, BlockGradient, Kernel, KernelRequest, Kernels, Operand, Part, Span, UpdateRule, UpdateStep,
};
use oarlock_ir::{Op, VarType};
use oarlock_ops::scalar::{Real, Rule, RuleUser, Step};
use oarlock_ops::step::{OPTIMIZERS, Update, verdict};

use super::update_tiles::{Elementwise, Selected, update_all_rows, update_dense, update_own_rows};
use crate::define::{F32, define};
use crate::pieces::{self, Piece};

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

    /// The part's inputs are the verdict, the rate and each stretch's gradient.
    fn update_stretches(&self, stretches: &[Stretch], args: &mut Args<'_>) -> Result<()> {
        let (verdict, rate) = (args.input::<f64>(0), args.input::<f32>(1)[0]);
        if verdict[verdict::APPLY] == 0.0 {
            return Ok(());
        }
        let rule = self.for_step(rate.into(), verdict[verdict::UPDATES], verdict[verdict::FACTOR]);
        for (index, Stretch { elements, row_width, .. }) in stretches.iter().enumerate() {
            let grads = args.input::<f32>(2 + index);
            let rows =
                row_width.map(|width| Selected::new(args.growable_input(2 + index).ids(), grads, width));
            let values = args.outputs::<f32, N>(std::array::from_fn(|value| index * N + value));
            match rows.transpose()? {
                Some(rows) => self.update_rows(values, rows.within(elements), rule),
                None => update_dense(values, grads, rule),
            }
        }
        Ok(())
    }

    fn update_rows(&self, values: [&mut [f32]; N], rows: Selected<'_>, rule: impl Elementwise<N>) {
        if self.0.visits_all_rows {
            update_all_rows(values, rows, rule);
        } else {
            update_own_rows(values, rows, rule);
        }
    }
}

/// Some elements of one parameter.
#[derive(Clone)]
struct Stretch {
    parameter: usize,
    elements: Range<usize>,
    /// Set if the gradient is sparse. The stretch is then whole rows.
    row_width: Option<usize>,
}

impl Stretch {
    fn new(parameter: usize, span: Span, gradient: &VarType) -> Option<Self> {
        let (Span::Elements(elements), row_width) = (span, gradient.is_sparse().then(|| gradient.width()))
        else {
            return None;
        };
        let [start, end] =
            [elements.start, elements.end].map(|edge| edge.next_multiple_of(row_width.unwrap_or(1)));
        (start < end).then_some(Self { parameter, elements: start..end, row_width })
    }
}

struct ForKernel<'a> {
    update: Update,
    request: &'a KernelRequest<'a>,
}

impl RuleUser for ForKernel<'_> {
    type Made = Kernel;

    fn make<R: Rule<N, K>, const N: usize, const K: usize>(self) -> Kernel {
        let (inputs, crew) = (self.request.inputs(), self.request.crew());
        let controls = inputs.len() - 2;
        let groups: Vec<&[VarType]> = inputs[..controls].chunks(N + 1).collect();
        let parameters: Vec<VarType> = groups.iter().map(|group| group[0].clone()).collect();
        Kernel::from_parts(pieces::share_out(&parameters, crew).filter_map(|(worker, pieces)| {
            let stretch =
                |Piece { variable, span }: Piece| Stretch::new(variable, span, &groups[variable][1]);
            let stretches: Vec<Stretch> = pieces.into_iter().filter_map(stretch).collect();
            let (updater, listed) = (Updater::<R, N, K>(self.update, PhantomData), stretches.clone());
            let mut part = Part::new(move |args| updater.update_stretches(&stretches, args));
            part = part
                .reads(Operand::Input(controls), Span::Whole)
                .reads(Operand::Input(controls + 1), Span::Whole);
            for Stretch { parameter, elements, row_width } in &listed {
                let gradient = if row_width.is_some() { Span::Whole } else { elements.clone().into() };
                part = part.reads(Operand::Input(parameter * (N + 1) + 1), gradient);
                part = (0..N).fold(part, |part, value| part.writes(parameter * N + value, elements.clone()));
            }
            (!listed.is_empty()).then(|| crew.assign(part, worker))
        }))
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
                self.update_rows(values, Selected::new(ids, grads, width)?, rule);
            }
            _ => bail!("the gradient does not fit a block of {len} elements"),
        }
        Ok(())
    }
}

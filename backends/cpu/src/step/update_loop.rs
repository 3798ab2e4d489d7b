//! Running an optimizer's rule over parameters: in a kernel, or on a server's blocks.

use anyhow::{Result, bail, ensure};
use oarlock_backend::{Args, BlockGradient, Kernel, KernelRequest, UpdateRule, UpdateStep};
use oarlock_ir::Op;
use oarlock_ops::step::verdict;

use super::update_tiles::{Elementwise, update_all_rows, update_dense, update_own_rows};

/// What changes from one update to the next.
#[derive(Clone, Copy)]
pub(crate) struct Step {
    pub rate: f64,
    pub number: f64,
}

/// What is made of a rule: a kernel, or what a server runs.
pub(crate) trait RuleUser: Sized {
    type Made;

    fn take<const N: usize, R: Elementwise<N>>(
        self,
        rule: Rule<N, impl Fn(Step) -> R + Send + Sync + 'static>,
    ) -> Self::Made;

    /// `ignores_zeros` says that a gradient of 0 changes nothing, so that absent rows need no visit.
    fn make<const N: usize, R: Elementwise<N>>(
        self,
        op: &Op,
        ignores_zeros: bool,
        for_step: impl Fn(Step) -> R + Send + Sync + 'static,
    ) -> Result<Self::Made> {
        Ok(self.take(Rule { visits_all_rows: !ignores_zeros && !op.flag("lazy")?, for_step }))
    }
}

pub(crate) struct Rule<const N: usize, F> {
    visits_all_rows: bool,
    for_step: F,
}

impl<const N: usize, R: Elementwise<N>, F: Fn(Step) -> R> Rule<N, F> {
    /// `selected` has the ids and the width of a sparse gradient's rows.
    fn update_parameter(
        &self,
        mut values: [&mut [f32]; N],
        (grads, selected): (&[f32], Option<(&[i64], usize)>),
        factor: f32,
        rule: R,
    ) -> Result<()> {
        let Some((ids, width)) = selected else {
            update_dense(&mut values, grads, factor, rule);
            return Ok(());
        };
        ensure!(ids.is_sorted_by(|a, b| a < b), "a sparse gradient must come through `merge_rows`");
        if self.visits_all_rows {
            update_all_rows(&mut values, (ids, grads, width), factor, rule);
        } else {
            update_own_rows(&mut values, (ids, grads, width), factor, rule);
        }
        Ok(())
    }
}

impl RuleUser for &KernelRequest<'_> {
    type Made = Kernel;

    fn take<const N: usize, R: Elementwise<N>>(
        self,
        rule: Rule<N, impl Fn(Step) -> R + Send + Sync + 'static>,
    ) -> Kernel {
        let controls = self.inputs().len() - 2;
        let sparse: Vec<bool> =
            self.inputs()[..controls].chunks(N + 1).map(|group| group[1].is_sparse()).collect();
        Kernel::new(move |args: &mut Args<'_>| {
            let (verdict, rate) = (args.input::<f64>(controls), args.input::<f32>(controls + 1)[0]);
            if verdict[verdict::APPLY] == 0.0 {
                return Ok(());
            }
            let factor = verdict[verdict::FACTOR] as f32;
            let elementwise = (rule.for_step)(Step { rate: rate.into(), number: verdict[verdict::UPDATES] });
            for (parameter, &sparse) in sparse.iter().enumerate() {
                let input = parameter * (N + 1) + 1;
                let (grads, rows) = (args.input::<f32>(input), sparse.then(|| args.growable_input(input)));
                let selected = rows.map(|rows| (rows.ids(), rows.var_type().width()));
                let values = args.outputs::<f32, N>(std::array::from_fn(|index| parameter * N + index));
                rule.update_parameter(values, (grads, selected), factor, elementwise)?;
            }
            Ok(())
        })
    }
}

pub(crate) struct ForServer;

impl RuleUser for ForServer {
    type Made = Box<dyn UpdateRule>;

    fn take<const N: usize, R: Elementwise<N>>(
        self,
        rule: Rule<N, impl Fn(Step) -> R + Send + Sync + 'static>,
    ) -> Self::Made {
        Box::new(rule)
    }
}

impl<const N: usize, R: Elementwise<N>, F: Fn(Step) -> R + Send + Sync + 'static> UpdateRule for Rule<N, F> {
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
        let has_row = |&id: &i64| (id as usize).checked_mul(width).is_some_and(|start| start < len.max(1));
        let gradient = match gradient {
            BlockGradient::Dense(grads) if grads.len() == len => (grads, None),
            BlockGradient::Selected(ids, grads)
                if grads.len() == ids.len() * width && ids.iter().all(has_row) =>
            {
                (grads, Some((ids, width)))
            }
            _ => bail!("the gradient does not fit a block of {len} elements"),
        };
        ensure!(
            slots.iter().all(|slot| slot.len() == len) && len.is_multiple_of(width),
            "the slots must hold equal numbers of whole rows"
        );
        let elementwise = (self.for_step)(Step { rate: step.rate, number: step.number as f64 });
        self.update_parameter(
            slots.each_mut().map(|slot| &mut slot[..]),
            gradient,
            step.factor as f32,
            elementwise,
        )
    }
}

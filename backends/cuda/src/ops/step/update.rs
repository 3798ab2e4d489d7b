//! The optimizers. One launch updates all of an op's dense parameters.

use anyhow::Result;
use oarlock_backend::{Args, Kernel, KernelRequest, Kernels};

use crate::driver::Address;
use crate::ops::define::{F32, define, input, output};
use crate::queue::{Entry, Queue};

/// As `RuleKind` in `kernels/step/update.cu`.
#[derive(Clone, Copy, PartialEq)]
enum Rule {
    Sgd,
    Momentum,
    Adagrad,
    Adam,
}

impl Rule {
    /// The parameter and its state.
    fn outputs(self) -> usize {
        match self {
            Self::Sgd => 1,
            Self::Momentum | Self::Adagrad => 2,
            Self::Adam => 3,
        }
    }
}

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "sgd", F32, |request, queue| {
        let momentum = request.op().float("momentum")?;
        kernel(request, queue, if momentum == 0.0 { Rule::Sgd } else { Rule::Momentum }, [momentum, 0.0, 0.0])
    })?;
    define(kernels, "adagrad", F32, |request, queue| {
        kernel(request, queue, Rule::Adagrad, [0.0, 0.0, request.op().float("epsilon")?])
    })?;
    define(kernels, "adam", F32, |request, queue| {
        let op = request.op();
        kernel(request, queue, Rule::Adam, [op.float("beta1")?, op.float("beta2")?, op.float("epsilon")?])
    })
}

fn kernel(request: &KernelRequest<'_>, queue: Queue, rule: Rule, settings: [f64; 3]) -> Result<Kernel> {
    let (op, decay) = (request.op(), request.op().float("weight_decay")?);
    let decays = if rule == Rule::Adam && op.flag("decoupled")? { [0.0, decay] } else { [decay, 0.0] };
    let ([first, second, epsilon], [coupled, decoupled]) =
        (settings.map(f64::to_bits), decays.map(f64::to_bits));
    let ignores_zeros = matches!(rule, Rule::Sgd | Rule::Adagrad) && decay == 0.0;
    let visits_all_rows = !ignores_zeros && !op.flag("lazy")?;
    let gradient = move |parameter: usize| parameter * (rule.outputs() + 1) + 1;
    let (sparse, dense): (Vec<usize>, Vec<usize>) = (0..request.outputs().len() / rule.outputs())
        .partition(|&parameter| request.inputs()[gradient(parameter)].is_sparse());
    let entry = move |args: &Args<'_>, parameter: usize| {
        let mut tensors = [input(args, gradient(parameter)).address, 0, 0, 0];
        (0..rule.outputs())
            .for_each(|slot| tensors[1 + slot] = output(args, parameter * rule.outputs() + slot).address);
        Entry { tensors, count: output(args, parameter * rule.outputs()).count }
    };
    Ok(Kernel::new(move |args| {
        let [verdict, rate] = [2, 1].map(|back| input(args, args.input_count() - back).address);
        let rule = [rule as u64, first, second, epsilon, coupled, decoupled, verdict, rate];
        queue.for_table("update_dense", dense.iter().map(|&parameter| entry(args, parameter)), |_| rule)?;
        for &parameter in &sparse {
            let (whole, rows) = (entry(args, parameter), args.growable_input(gradient(parameter)));
            let width = rows.var_type().width();
            let count = if visits_all_rows { whole.count } else { rows.rows() * width };
            let sizes = [rows.rows(), width, count, visits_all_rows.into()].map(|size| size as u64);
            let ids = [rows.ids_address() as Address];
            queue.for_each("update_sparse", count, &[&whole.tensors, &ids, &sizes, &rule, &queue.fault()])?;
        }
        Ok(())
    }))
}

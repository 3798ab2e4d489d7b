//! The optimizers. One launch updates all of an op's dense parameters.

use anyhow::Result;
use oarlock_backend::{Args, Kernel, KernelRequest, Kernels};
use oarlock_ops::step::{OPTIMIZERS, Update};

use crate::driver::Address;
use crate::ops::define::{F32, define, input, output};
use crate::queue::{Entry, Queue};

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    OPTIMIZERS.iter().try_for_each(|op| define(kernels, op, F32, kernel))
}

fn kernel(request: &KernelRequest<'_>, queue: Queue) -> Result<Kernel> {
    let Update { rule, settings, visits_all_rows, .. } = Update::of(request.op())?;
    let values = rule.values();
    let gradient = move |parameter: usize| parameter * (values + 1) + 1;
    let (sparse, dense): (Vec<usize>, Vec<usize>) = (0..request.outputs().len() / values)
        .partition(|&parameter| request.inputs()[gradient(parameter)].is_sparse());
    let entry = move |args: &Args<'_>, parameter: usize| {
        let mut tensors = [input(args, gradient(parameter)).address, 0, 0, 0];
        (0..values).for_each(|slot| tensors[1 + slot] = output(args, parameter * values + slot).address);
        Entry { tensors, count: output(args, parameter * values).count }
    };
    let [first, second, third, fourth, fifth] = settings.map(f64::to_bits);
    Ok(Kernel::new(move |args| {
        let [verdict, rate] = [2, 1].map(|back| input(args, args.input_count() - back).address);
        let rule = [rule as u64, first, second, third, fourth, fifth, verdict, rate];
        queue.for_table("update_dense", dense.iter().map(|&parameter| entry(args, parameter)), |_| rule)?;
        for &parameter in &sparse {
            let (whole, rows) = (entry(args, parameter), args.growable_input(gradient(parameter)));
            let width = rows.var_type().width();
            let height = whole.count / width.max(1);
            let count = if visits_all_rows { whole.count } else { rows.rows() * width };
            let sizes = [rows.rows(), height, width, count, visits_all_rows.into()].map(|size| size as u64);
            let ids = [rows.ids_address() as Address];
            queue.for_each("update_sparse", count, &[&whole.tensors, &ids, &sizes, &rule, &queue.fault()])?;
        }
        Ok(())
    }))
}

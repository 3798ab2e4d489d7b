//! Recurrent layers, with a few launches for each step.

use anyhow::Result;
use oarlock_backend::{Args, Kernel, KernelRequest, Kernels};
use oarlock_ir::Attributes;
use oarlock_ops::nn::{Cell, Recurrence};

use crate::driver::Address;
use crate::ops::define::{F32, define, input, output};

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, Recurrence::FORWARD, F32, |request, queue| {
        let layer = Layer::new(request)?;
        let phases = 1 + u64::from(layer.recurrence.cell == Cell::GruResetFirst);
        Ok(Kernel::new(move |args| {
            let (count, fields) = layer.fields(args, [1, 2].map(|index| output(args, index).address));
            for (steps, phase) in layer.steps().flat_map(|steps| (0..phases).map(move |phase| (steps, phase)))
            {
                queue.for_each(
                    "recurrence_forward",
                    count,
                    &[&fields, &steps, &[phase, input(args, 3).address]],
                )?;
            }
            Ok(())
        }))
    })?;
    define(kernels, Recurrence::BACKWARD, F32, |request, queue| {
        let layer = Layer::new(request)?;
        let has_memory_grads = request.inputs().len() - usize::from(layer.recurrence.masked) > 6;
        Ok(Kernel::new(move |args| {
            let (count, fields) = layer.fields(args, [3, 4].map(|index| input(args, index).address));
            let carried = output(args, 1);
            let rest = [
                input(args, 5).address,
                if has_memory_grads { input(args, 6).address } else { 0 },
                carried.address,
                output(args, 2).address,
                if layer.recurrence.cell == Cell::Gru { output(args, 3).address } else { 0 },
            ];
            queue.zero(carried.address, carried.count * size_of::<f32>())?;
            for (steps, phase) in
                layer.steps().rev().flat_map(|steps| (0..3).map(move |phase| (steps, phase)))
            {
                queue.for_each("recurrence_backward", count, &[&fields, &steps, &[phase], &rest])?;
            }
            Ok(())
        }))
    })
}

struct Layer {
    recurrence: Recurrence,
    steps: usize,
    units: usize,
}

impl Layer {
    fn new(request: &KernelRequest<'_>) -> Result<Self> {
        let (gates, weight) = (request.inputs()[0].dims(), request.inputs()[1].dims());
        Ok(Self {
            recurrence: Recurrence::of(request.op())?,
            steps: gates[gates.len() - 2],
            units: weight[1],
        })
    }

    /// The units of all sequences, and a kernel's `Recurrence` up to its `step`.
    fn fields(&self, args: &Args<'_>, [hidden, inner]: [Address; 2]) -> (usize, [u64; 11]) {
        let (Recurrence { cell, masked, .. }, initial) = (self.recurrence, input(args, 2));
        let count = initial.count / cell.states();
        let kind = match cell {
            Cell::Tanh => 0,
            Cell::Relu => 1,
            Cell::Gru => 2,
            Cell::GruResetFirst => 3,
            Cell::Lstm => 4,
        };
        let [total, gate_count, steps, units] =
            [count, cell.gates(), self.steps, self.units].map(|it| it as u64);
        let taken = if masked { input(args, args.input_count() - 1).address } else { 0 };
        let (gates, weight) = (output(args, 0).address, input(args, 1).address);
        (count, [total, kind, gate_count, steps, units, gates, weight, initial.address, hidden, inner, taken])
    }

    /// Each step in its turn, with the one before it.
    fn steps(&self) -> impl DoubleEndedIterator<Item = [u64; 2]> {
        let step =
            |taken: usize| if self.recurrence.reversed { self.steps - 1 - taken } else { taken } as u64;
        (0..self.steps).map(move |taken| [step(taken), taken.checked_sub(1).map_or(u64::MAX, step)])
    }
}

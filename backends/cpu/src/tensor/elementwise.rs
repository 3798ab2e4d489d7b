//! The kernels of all element-wise `f32` ops: activations, their gradients, and arithmetic.
//!
//! There are three loops, by the op's inputs. Each is compiled anew for each formula in
//! `oarlock_ops::scalar`, with the formula inlined, and works in place on the first input.

use anyhow::Result;
use oarlock_backend::{Kernel, KernelRequest, Kernels};
use oarlock_ops::scalar::{self, Formula, Real, SETTINGS, Saved, Visitor};
use oarlock_ops::tensor::Walk;

use crate::define::{F32, define};
use crate::simd::vectorized;
use crate::strided;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    scalar::visit(&mut Definer(kernels))
}

struct Definer<'a>(&'a mut Kernels);

impl Visitor for Definer<'_> {
    fn activation<Value: Formula, Gradient: Formula>(&mut self, _: Saved) -> Result<()> {
        define(self.0, Value::KIND, F32, single::<Value>)?;
        define(self.0, Gradient::KIND, F32, paired::<Gradient>)
    }

    fn linear<F: Formula>(&mut self) -> Result<()> {
        define(self.0, F::KIND, F32, single::<F>)
    }

    fn arithmetic<F: Formula>(&mut self) -> Result<()> {
        define(self.0, F::KIND, F32, broadcast::<F>)
    }
}

fn settings<F: Formula>(request: &KernelRequest<'_>) -> Result<[Real<f32>; SETTINGS]> {
    Ok(scalar::settings(request.op(), F::ATTRS)?.map(Real))
}

fn single<F: Formula>(request: &KernelRequest<'_>) -> Result<Kernel> {
    let settings = settings::<F>(request)?;
    Ok(Kernel::new(move |args| {
        let values = args.output::<f32>(0);
        vectorized(
            #[inline(always)]
            move || {
                for value in values {
                    *value = F::apply(Real(*value), Real(0.0), settings).0;
                }
            },
        );
        Ok(())
    }))
}

fn paired<F: Formula>(request: &KernelRequest<'_>) -> Result<Kernel> {
    let settings = settings::<F>(request)?;
    Ok(Kernel::new(move |args| {
        let others = args.input::<f32>(1);
        let values = args.output::<f32>(0);
        vectorized(
            #[inline(always)]
            move || {
                for (value, &other) in values.iter_mut().zip(others) {
                    *value = F::apply(Real(*value), Real(other), settings).0;
                }
            },
        );
        Ok(())
    }))
}

fn broadcast<F: Formula>(request: &KernelRequest<'_>) -> Result<Kernel> {
    let settings = settings::<F>(request)?;
    let walk = Walk::broadcast(&request.inputs()[0], &request.inputs()[1]);
    // An operand with rows is a single value in some blocks only, and bits must not depend on the blocks.
    let has_shortcut = F::with_two(Real(0f32)).is_some() && !request.inputs()[1].has_rows();
    Ok(Kernel::new(move |args| {
        let (walk, others) = (&walk, args.input::<f32>(1));
        let values = args.output::<f32>(0);
        vectorized(
            #[inline(always)]
            move || match others {
                [2.0] if has_shortcut => {
                    for value in values {
                        *value = F::with_two(Real(*value)).map_or(*value, |result| result.0);
                    }
                }
                _ => strided::combine(
                    walk,
                    values,
                    others,
                    #[inline(always)]
                    move |a, b| F::apply(Real(a), Real(b), settings).0,
                ),
            },
        );
        Ok(())
    }))
}

//! The schemas of the activations, which follow from their entries in `scalar/activations.rs`.

use std::marker::PhantomData;

use anyhow::{Result, ensure};
use oarlock_ir::{Attributes, Op, OpSchema, Output, Property, Schemas, ShapeContext};

use crate::scalar::{self, Formula, SETTINGS, Saved, Visitor};

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    scalar::visit(&mut Definer(schemas))
}

/// The inputs are a gradient, which changes in place, and a value of the same type.
fn grad_shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let [grad, y] = cx.dense_f32()?;
    ensure!(grad == y, "the gradient is {grad}, but the output is {y}");
    Ok(vec![Output::InPlace(0)])
}

/// The attributes of the op `F` and of its gradient.
struct Settings<F>([f32; SETTINGS], PhantomData<F>);

impl<F: Formula> Attributes for Settings<F> {
    const NAMES: &[&str] = F::ATTRS;

    fn read(op: &Op) -> Result<Self> {
        let settings = scalar::settings(op, F::ATTRS)?;
        for (name, setting) in F::ATTRS.iter().zip(settings) {
            ensure!(!setting.is_nan(), "`{name}` must be a number, but is NaN");
        }
        Ok(Self(settings, PhantomData))
    }

    fn write(&self, op: Op) -> Op {
        F::ATTRS.iter().zip(self.0).fold(op, |op, (name, setting)| op.with(name, f64::from(setting)))
    }
}

/// Passes over arithmetic, whose schemas are with the tensor ops.
struct Definer<'a>(&'a mut Schemas);

impl Visitor for Definer<'_> {
    fn activation<Value: Formula, Gradient: Formula>(&mut self, saved: Saved) -> Result<()> {
        let gradient = OpSchema::typed(Gradient::KIND, |cx, _: Settings<Value>| grad_shape(cx));
        let schema = OpSchema::typed(Value::KIND, |cx, _: Settings<Value>| {
            cx.dense_f32::<1>().map(|_| vec![Output::InPlace(0)])
        });
        let [mut schema, mut gradient] =
            [schema, gradient].map(|it| it.row_wise().with_property(Property::RowBlocks));
        if Value::KIND == "relu" {
            schema = schema.with_property(Property::Rectifier);
            gradient = gradient.with_property(Property::RectifierGradient);
        }
        self.0.add(gradient)?;
        self.0.add(schema.gradient(move |cx| {
            let op = Settings::<Value>::of(cx.op())?.op(Gradient::KIND);
            let operands = [cx.grad()?, if saved == Saved::Input { cx.inputs()[0] } else { cx.outputs()[0] }];
            cx.set(0, |program| program.apply(op, &operands))
        }))
    }

    fn linear<F: Formula>(&mut self) -> Result<()> {
        Ok(())
    }

    fn arithmetic<F: Formula>(&mut self) -> Result<()> {
        Ok(())
    }
}

//! The element-wise ops' formulas as data, for whoever prints them.

use std::sync::LazyLock;

use anyhow::Result;

use super::all::visit;
use super::expression::Expression;
use super::formula::{Formula, Saved, Visitor};

/// An element-wise op.
#[derive(Debug)]
#[non_exhaustive]
pub struct Elementwise {
    /// The op's name.
    pub kind: &'static str,
    /// The names of its attributes.
    pub attrs: &'static [&'static str],
    /// As [`Formula::record`] gives it.
    pub expression: Expression,
}

/// The element-wise ops.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Formulas {
    /// Those whose inputs have one shape.
    pub maps: Vec<Elementwise>,
    /// Those whose second input is broadcast.
    pub arithmetic: Vec<Elementwise>,
}

/// All of them, recorded once.
pub static FORMULAS: LazyLock<Formulas> = LazyLock::new(|| {
    let mut formulas = Formulas::default();
    visit(&mut formulas).expect("recording cannot fail");
    formulas
});

impl Formulas {
    pub(crate) fn find(&self, kind: &str) -> Option<&Elementwise> {
        self.maps.iter().chain(&self.arithmetic).find(|op| op.kind == kind)
    }
}

impl Elementwise {
    fn of<F: Formula>() -> Self {
        Self { kind: F::KIND, attrs: F::ATTRS, expression: F::record() }
    }
}

impl Visitor for Formulas {
    fn activation<Value: Formula, Gradient: Formula>(&mut self, _: Saved) -> Result<()> {
        self.maps.extend([Elementwise::of::<Value>(), Elementwise::of::<Gradient>()]);
        Ok(())
    }

    fn linear<F: Formula>(&mut self) -> Result<()> {
        self.maps.push(Elementwise::of::<F>());
        Ok(())
    }

    fn arithmetic<F: Formula>(&mut self) -> Result<()> {
        self.arithmetic.push(Elementwise::of::<F>());
        Ok(())
    }
}

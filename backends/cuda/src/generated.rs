//! The kernels that have been printed for a place's fused ops.
//!
//! A plan asks for all of its kernels before it runs any. So compiling waits for the first call, and
//! then takes them all as one module.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};

use crate::driver::{Handle, Module};
use crate::queue::Queue;
use crate::source;

/// One kernel's text. Its name follows from the text.
#[derive(Clone)]
pub(crate) struct Printed {
    pub name: String,
    pub text: String,
}

#[derive(Default)]
pub(crate) struct Generated {
    /// Ordered by name, so that the same plan finds its module in the cache on disk.
    waiting: BTreeMap<String, String>,
    loaded: HashMap<String, Handle>,
}

impl Generated {
    /// Has the next module include this kernel, unless an earlier one has.
    pub fn expect(&mut self, Printed { name, text }: &Printed) {
        if !self.loaded.contains_key(name) {
            self.waiting.insert(name.clone(), text.clone());
        }
    }

    pub fn load(&mut self, queue: &Queue, kernel: &Printed) -> Result<Handle> {
        if !self.loaded.contains_key(&kernel.name) {
            self.expect(kernel);
            let (kernels, texts): (Vec<_>, Vec<_>) = std::mem::take(&mut self.waiting).into_iter().unzip();
            let module = Module { source: source::for_generated() + &texts.concat(), kernels };
            let functions = queue.gpus.driver.load(queue.gpu(), &module);
            let functions =
                functions.context("cannot compile the fused ops; turning op fusion off avoids them")?;
            self.loaded.extend(module.kernels.into_iter().zip(functions));
        }
        Ok(self.loaded[&kernel.name])
    }
}

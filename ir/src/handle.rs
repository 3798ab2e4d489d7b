//! The nodes of a [`Graph`](crate::Graph).

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::{Op, Place};

/// Names a [`VarHandle`] or a [`DummyVarHandle`] within its graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct VarId(pub(crate) u32);

/// Names an [`OpHandle`] within its graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OpId(pub(crate) u32);

impl VarId {
    /// The handle's position among the graph's var handles, for side tables.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl OpId {
    /// The handle's position among the graph's op handles, for side tables.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for OpId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "op{}", self.0)
    }
}

/// One version of a variable on one place. At most one op writes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VarHandle {
    pub(crate) name: Arc<str>,
    pub(crate) version: u32,
    pub(crate) place: Place,
}

impl VarHandle {
    /// The variable's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Higher versions are written later.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// Where the value is.
    pub fn place(&self) -> Place {
        self.place
    }
}

/// A handle without data. It only makes its readers wait for its writer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DummyVarHandle;

/// An op in a graph, with its operands.
#[derive(Clone, Debug)]
pub struct OpHandle {
    pub(crate) op: Op,
    pub(crate) place: Option<Place>,
    pub(crate) condition_name: Option<Arc<str>>,
    pub(crate) condition: Option<VarId>,
    /// The inputs, then the outputs, without dummies.
    pub(crate) operands: SmallVec<[VarId; 4]>,
    pub(crate) input_count: usize,
}

impl OpHandle {
    /// A handle that runs `op` on the place of its operands.
    pub fn new(op: Op) -> Self {
        Self {
            op,
            place: None,
            condition_name: None,
            condition: None,
            operands: SmallVec::new(),
            input_count: 0,
        }
    }

    /// Sets the place, for an op that has no operands to take it from.
    #[must_use]
    pub fn on(mut self, place: Place) -> Self {
        self.place = Some(place);
        self
    }

    /// Runs the op only when the boolean variable `condition`, seen from the first place, is true.
    /// Otherwise its outputs in the scopes stay as they were, or start as zeros if they are new.
    #[must_use]
    pub fn when(mut self, condition: &str) -> Self {
        self.condition_name = Some(condition.into());
        self
    }

    /// What the handle does.
    pub fn op(&self) -> &Op {
        &self.op
    }

    /// Where a compute op runs. For a collective, the place of its first operand.
    pub fn place(&self) -> Place {
        self.place.unwrap_or_default()
    }

    /// The variable that gates the op.
    pub fn condition(&self) -> Option<VarId> {
        self.condition
    }

    /// The inputs in order, without dummies.
    pub fn inputs(&self) -> &[VarId] {
        &self.operands[..self.input_count]
    }

    /// The outputs in order, without dummies.
    pub fn outputs(&self) -> &[VarId] {
        &self.operands[self.input_count..]
    }
}

impl From<Op> for OpHandle {
    fn from(op: Op) -> Self {
        Self::new(op)
    }
}

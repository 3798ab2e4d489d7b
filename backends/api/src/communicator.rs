//! A communicator turns each collective into parts that the engine can schedule like any kernel's.

use std::fmt;
use std::sync::Arc;

use anyhow::{Error, Result};
use oarlock_ir::{CollectiveKind, Place, VarType, World};
use oarlock_ops::comm::Reduction;

use crate::{DeviceContext, Kernel};

/// A collective to carry out over `N` places, on one or more variables.
///
/// Operands come variable by variable, and within a variable in place order. Variables that lie
/// side by side in memory are presented as one.
///
/// | Kind | Inputs of a variable | Outputs | Changed in place |
/// |---|---|---|---|
/// | all-reduce | `N` | `N` | all |
/// | reduce | `N` | 1 | the root's |
/// | broadcast | 1 | `N` | the root's |
/// | gather | `N` | 1 | none |
/// | all-gather, reduce-scatter | `N` | `N` | none |
///
/// Selected rows are never combined: their reduce and all-reduce come as gather and all-gather.
///
/// Across ranks, places count rank by rank. A reduce or gather delivers to the root place of every
/// rank, and a broadcast sends the value of rank 0.
#[derive(Clone, Copy)]
pub struct Collective<'a> {
    label: &'a str,
    spans_ranks: bool,
    kind: CollectiveKind,
    reduction: Reduction,
    root: Place,
    variables: &'a [VarType],
    contexts: &'a [Arc<dyn DeviceContext>],
}

impl<'a> Collective<'a> {
    #[doc(hidden)]
    pub fn new(
        (kind, reduction): (CollectiveKind, Reduction),
        root: Place,
        variables: &'a [VarType],
        contexts: &'a [Arc<dyn DeviceContext>],
    ) -> Self {
        Self { label: "collective", spans_ranks: false, kind, reduction, root, variables, contexts }
    }

    #[doc(hidden)]
    #[must_use]
    pub fn labelled(self, label: &'a str, spans_ranks: bool) -> Self {
        Self { label, spans_ranks, ..self }
    }

    /// The op's kind and its variables' names, for messages and for checking that ranks agree.
    pub fn label(&self) -> &'a str {
        self.label
    }

    /// Whether the places of other ranks take part.
    pub fn spans_ranks(&self) -> bool {
        self.spans_ranks
    }

    /// The pattern of the exchange.
    pub fn kind(&self) -> CollectiveKind {
        self.kind
    }

    /// How elements are combined.
    pub fn reduction(&self) -> Reduction {
        self.reduction
    }

    /// The destination of a reduce or gather, or the source of a broadcast.
    pub fn root(&self) -> Place {
        self.root
    }

    /// The type of each variable's inputs, which is the same on every place.
    pub fn variables(&self) -> &'a [VarType] {
        self.variables
    }

    /// The context of each place.
    pub fn contexts(&self) -> &'a [Arc<dyn DeviceContext>] {
        self.contexts
    }
}

impl fmt::Debug for Collective<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Collective({:?} of {:?})", self.kind, self.variables)
    }
}

/// Moves data between the places of a runtime.
pub trait Communicator: Send + Sync + 'static {
    /// Turns a collective into parts, which run on the places' communication streams. No part may
    /// wait for another, since there may be only one thread.
    fn lower(&self, collective: &Collective<'_>) -> Result<Kernel>;

    /// The processes that this communicator connects.
    fn world(&self) -> World {
        World::ALONE
    }

    /// Called before each run of a plan that has [remote](crate::Part::remote) parts.
    fn begin_run(&self) {}

    /// Called when such a run has failed, so that other ranks need not wait for this one.
    fn abandon(&self, error: &Error) {
        let _ = error;
    }
}

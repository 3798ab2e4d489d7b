//! A communicator turns each collective into parts that the engine can schedule like any kernel's.

use std::fmt;
use std::sync::Arc;

use anyhow::{Error, Result};
use oarlock_ir::{CollectiveKind, Place, VarType, World};
use oarlock_ops::comm::Reduction;

use crate::context::DeviceContext;
use crate::crew::Crew;
use crate::kernel::Kernel;
use crate::ticket::Ticket;

/// What the engine makes a [`Collective`] from.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "each field is the method of `Collective` that has its name")]
pub struct CollectiveFields<'a> {
    pub label: &'a str,
    pub spans_ranks: bool,
    pub kind: CollectiveKind,
    pub reduction: Reduction,
    pub root: Place,
    pub variables: &'a [VarType],
    pub contexts: &'a [Arc<dyn DeviceContext>],
    pub crew: Crew,
}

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
    fields: CollectiveFields<'a>,
    ticket: Ticket,
}

impl<'a> From<CollectiveFields<'a>> for Collective<'a> {
    fn from(fields: CollectiveFields<'a>) -> Self {
        Self { fields, ticket: Ticket::fresh() }
    }
}

impl From<&Collective<'_>> for Ticket {
    fn from(collective: &Collective<'_>) -> Self {
        collective.ticket
    }
}

impl<'a> Collective<'a> {
    /// Another collective with this one's places and reduction, which stays within the process. A
    /// communicator across ranks can have the one for host memory lower it, and then
    /// [map the operands](crate::Part::map_operands) of the parts to those of the op.
    #[must_use]
    pub fn local(&self, kind: CollectiveKind, root: Place, variables: &'a [VarType]) -> Self {
        CollectiveFields { spans_ranks: false, kind, root, variables, ..self.fields }.into()
    }

    /// The op's kind and its variables' names, for messages and for checking that ranks agree.
    pub fn label(&self) -> &'a str {
        self.fields.label
    }

    /// Whether the places of other ranks take part.
    pub fn spans_ranks(&self) -> bool {
        self.fields.spans_ranks
    }

    /// The pattern of the exchange.
    pub fn kind(&self) -> CollectiveKind {
        self.fields.kind
    }

    /// How elements are combined.
    pub fn reduction(&self) -> Reduction {
        self.fields.reduction
    }

    /// The destination of a reduce or gather, or the source of a broadcast.
    pub fn root(&self) -> Place {
        self.fields.root
    }

    /// The type of each variable's inputs, which is the same on every place.
    pub fn variables(&self) -> &'a [VarType] {
        self.fields.variables
    }

    /// The workers that the collective can count on.
    pub fn crew(&self) -> Crew {
        self.fields.crew
    }

    /// The context of each place.
    pub fn contexts(&self) -> &'a [Arc<dyn DeviceContext>] {
        self.fields.contexts
    }
}

impl fmt::Debug for Collective<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Collective({:?} of {:?})", self.fields.kind, self.fields.variables)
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

//! The op handles that talk to parameter servers.

use oarlock_ir::{Attributes, OpHandle, VarType};

use super::rpc::{Barrier, Prefetch, Receiving, Sending, Served};
use super::split::Split;

/// Sends gradients to the servers: an input for each split, and no output.
///
/// A dense variable's parts are sent from where they lie. Selected rows go to the part that holds
/// their id, which is rebased; their order and repeats are kept. A part without rows is not sent.
/// The op ends when every server has acknowledged.
#[derive(Clone, Debug)]
#[must_use]
pub struct SendOpHandle(Sending);

impl SendOpHandle {
    /// A handle for one variable.
    pub fn new(split: &Split) -> Self {
        Self(Sending { splits: vec![split.clone()], asynchronous: false })
    }

    /// Adds a variable. Small ones share a message.
    pub fn and(mut self, split: &Split) -> Self {
        self.0.splits.push(split.clone());
        self
    }

    /// Ends the op once its messages are queued. The next op that waits reports their failure.
    pub fn asynchronous(self) -> Self {
        Self(Sending { asynchronous: true, ..self.0 })
    }
}

/// Fetches variables from the servers and joins their parts: no input, and an output for each split.
#[derive(Clone, Debug)]
#[must_use]
pub struct RecvOpHandle(Receiving);

impl RecvOpHandle {
    /// A handle for one variable, of a fixed shape.
    pub fn new(split: &Split, ty: VarType) -> Self {
        Self(Receiving { variables: Vec::new() }).and(split, ty)
    }

    /// Adds a variable. Small ones share a message.
    pub fn and(mut self, split: &Split, ty: VarType) -> Self {
        self.0.variables.push(Served { split: split.clone(), ty });
        self
    }
}

/// Fetches some rows of a variable from the servers. Its input holds `i64` ids, and its output a row
/// for each, with the ids' LoD. An id that repeats travels once.
#[derive(Clone, Debug)]
#[must_use]
pub struct PrefetchOpHandle(Prefetch);

impl PrefetchOpHandle {
    /// A handle for rows of a variable of type `table`.
    pub fn new(split: &Split, table: VarType) -> Self {
        Self(Prefetch { table: Served { split: split.clone(), ty: table }, padding_id: None })
    }

    /// Gives zeros for this id.
    pub fn padding_id(self, id: i64) -> Self {
        Self(Prefetch { padding_id: Some(id), ..self.0 })
    }
}

/// Waits for this rank's earlier sends, and for the other ranks. It has no operands but dummies.
#[derive(Clone, Debug)]
#[must_use]
pub struct BarrierOpHandle(Barrier);

impl BarrierOpHandle {
    /// A handle that only waits.
    pub fn new() -> Self {
        Self(Barrier { rate: None })
    }

    /// A handle that also has the servers apply what was sent, at this learning rate: in sync mode
    /// the mean over the ranks; otherwise this rank's part, without waiting for the others.
    pub fn updating(rate: f64) -> Self {
        Self(Barrier { rate: Some(rate) })
    }
}

impl Default for BarrierOpHandle {
    fn default() -> Self {
        Self::new()
    }
}

macro_rules! into_op_handle {
    ($($name:ident: $kind:literal),*) => {$(
        impl From<$name> for OpHandle {
            fn from(handle: $name) -> Self {
                handle.0.op($kind).into()
            }
        }
    )*};
}

into_op_handle!(SendOpHandle: "send", RecvOpHandle: "recv", PrefetchOpHandle: "prefetch", BarrierOpHandle: "barrier");

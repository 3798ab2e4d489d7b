//! The op handles that talk to parameter servers.

use oarlock_ir::{Op, OpHandle, VarType};

use super::Split;

/// Sends gradients to the servers: an input for each split, and no output.
///
/// A dense variable's parts are sent from where they lie. Selected rows go to the part that holds
/// their id, which is rebased; their order and repeats are kept. A part without rows is not sent.
/// The op ends when every server has acknowledged.
#[derive(Clone, Debug)]
#[must_use]
pub struct SendOpHandle(Op);

impl SendOpHandle {
    /// A handle for one variable.
    pub fn new(split: &Split) -> Self {
        Self(Op::new("send")).and(split)
    }

    /// Adds a variable. Small ones share a message.
    pub fn and(self, split: &Split) -> Self {
        let index = Split::count_in(&self.0);
        Self(split.write(self.0, index))
    }

    /// Ends the op once its messages are queued. The next op that waits reports their failure.
    pub fn asynchronous(self) -> Self {
        Self(self.0.with("asynchronous", true))
    }
}

/// Fetches variables from the servers and joins their parts: no input, and an output for each split.
#[derive(Clone, Debug)]
#[must_use]
pub struct RecvOpHandle(Op);

impl RecvOpHandle {
    /// A handle for one variable, of a fixed shape.
    pub fn new(split: &Split, ty: VarType) -> Self {
        Self(Op::new("recv")).and(split, ty)
    }

    /// Adds a variable. Small ones share a message.
    pub fn and(self, split: &Split, ty: VarType) -> Self {
        let index = Split::count_in(&self.0);
        Self(split.write(self.0, index).with(&format!("type{index}"), ty))
    }
}

/// Fetches some rows of a variable from the servers. Its input holds `i64` ids, and its output a row
/// for each, with the ids' LoD. An id that repeats travels once.
#[derive(Clone, Debug)]
#[must_use]
pub struct PrefetchOpHandle(Op);

impl PrefetchOpHandle {
    /// A handle for rows of a variable of type `table`.
    pub fn new(split: &Split, table: VarType) -> Self {
        Self(split.write(Op::new("prefetch"), 0).with("type0", table))
    }

    /// Gives zeros for this id.
    pub fn padding_id(self, id: i64) -> Self {
        Self(self.0.with("padding_id", id))
    }
}

/// Waits for this rank's earlier sends, and for the other ranks. It has no operands but dummies.
#[derive(Clone, Debug)]
#[must_use]
pub struct BarrierOpHandle(Op);

impl BarrierOpHandle {
    /// A handle that only waits.
    pub fn new() -> Self {
        Self(Op::new("barrier"))
    }

    /// A handle that also has the servers apply what was sent, at this learning rate: in sync mode
    /// the mean over the ranks; otherwise this rank's part, without waiting for the others.
    pub fn updating(rate: f64) -> Self {
        Self(Op::new("barrier").with("rate", rate))
    }
}

impl Default for BarrierOpHandle {
    fn default() -> Self {
        Self::new()
    }
}

macro_rules! into_op_handle {
    ($($name:ident),*) => {$(
        impl From<$name> for OpHandle {
            fn from(handle: $name) -> Self {
                handle.0.into()
            }
        }
    )*};
}

into_op_handle!(SendOpHandle, RecvOpHandle, PrefetchOpHandle, BarrierOpHandle);

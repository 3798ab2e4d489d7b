//! The op handles that graphs are built from by hand. Pass one to `Graph::add_op`.
//!
//! A collective's operands come variable by variable, and within a variable in place order.

use oarlock_ir::{Attributes, Op, OpHandle, VarType};

use crate::comm::collective::Exchange;
use crate::comm::reduction::Reduction;
use crate::comm::transfer::FeedType;
use crate::sparse::push::Push;
use crate::sparse::rule::SparseRule;
use crate::step::seed::LossSeed;

macro_rules! handle {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        pub struct $name(OpHandle);

        impl From<$name> for OpHandle {
            fn from(handle: $name) -> Self {
                handle.0
            }
        }
    };
    ($(#[$doc:meta])* $name:ident copies $kind:literal) => {
        handle!($(#[$doc])* $name);

        impl $name {
            /// A new handle.
            pub fn new() -> Self {
                Self(Op::new($kind).into())
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self::new()
            }
        }
    };
    ($(#[$doc:meta])* $name:ident reduces $kind:literal) => {
        handle!($(#[$doc])* $name);

        impl $name {
            /// A handle that combines elements by `reduction`.
            pub fn new(reduction: Reduction) -> Self {
                Self(reducing($kind, reduction))
            }
        }
    };
    ($(#[$doc:meta])* $name:ident merges $kind:literal) => {
        handle!($(#[$doc])* $name);

        impl $name {
            /// A handle that combines elements by `reduction` when the variable `condition` is true.
            pub fn new(reduction: Reduction, condition: &str) -> Self {
                Self(reducing($kind, reduction).when(condition))
            }
        }
    };
}

fn reducing(kind: &str, reduction: Reduction) -> OpHandle {
    Exchange { reduction: Some(reduction), within_rank: false }.op(kind).into()
}

handle!(
    /// Combines a variable over all places, and leaves the result on each: `N` inputs, `N` outputs.
    /// Selected rows are concatenated in place order.
    AllReduceOpHandle reduces "all_reduce"
);
handle!(
    /// One all-reduce of `M` dense variables: `M * N` inputs and outputs. Nothing is packed.
    FusedAllReduceOpHandle reduces "fused_all_reduce"
);
handle!(
    /// An all-reduce that runs only when a boolean in the first local scope is true.
    GradMergeAllReduceOpHandle merges "grad_merge_all_reduce"
);
handle!(
    /// A fused all-reduce that runs only when a boolean in the first local scope is true.
    FusedGradMergeAllReduceOpHandle merges "fused_grad_merge_all_reduce"
);
handle!(
    /// Combines a variable over all places, on the place of its one output: `N` inputs.
    /// Selected rows are concatenated in place order.
    ReduceOpHandle reduces "reduce"
);
handle!(
    /// One reduce of `M` dense variables to one place: `M * N` inputs, `M` outputs.
    FusedReduceOpHandle reduces "fused_reduce"
);
handle!(
    /// Combines a tensor over all places, and deals the rows out in runs of `ceil(rows / N)`:
    /// `N` inputs, `N` outputs.
    ReduceScatterOpHandle reduces "reduce_scatter"
);
handle!(
    /// Copies a value, with its LoD or row ids, to every place: one input, `N` outputs.
    BroadcastOpHandle copies "broadcast"
);
handle!(
    /// One broadcast of `M` values from one place: `M` inputs, `M * N` outputs.
    FusedBroadcastOpHandle copies "fused_broadcast"
);
handle!(
    /// Concatenates selected rows in place order, on the place of its one output: `N` inputs.
    GatherOpHandle copies "gather"
);
handle!(
    /// Concatenates values along axis 0 in place order, on every place: `N` inputs, `N` outputs.
    AllGatherOpHandle copies "all_gather"
);
handle!(
    /// Copies its one input back to the caller. The engine adds one for each name that a run fetches.
    FetchOpHandle copies "fetch"
);

handle!(
    /// Fills its one output with the place's share of the fed value of the same name.
    FeedOpHandle
);

impl FeedOpHandle {
    /// A handle for a value of this type.
    pub fn new(ty: VarType) -> Self {
        Self(FeedType { ty }.op("feed").into())
    }
}

handle!(
    /// Starts the backward pass. From a per-row loss and, optionally, per-row weights, it gives
    /// each row's gradient: its weight times a scale.
    ScaleLossGradOpHandle
);

impl ScaleLossGradOpHandle {
    /// Scales by one over the number of rows on all places, so that uneven shares weigh right.
    pub fn by_rows() -> Self {
        Self(Op::new("scale_loss_grad").into())
    }

    /// Scales by a constant.
    pub fn by(scale: f64) -> Self {
        Self(LossSeed { scale: Some(scale) }.op("scale_loss_grad").into())
    }
}

handle!(
    /// From a working set and sequences of `i32` positions in it to each one's show, click, `embed_w`
    /// and `embedx`. A working set is one sequence, of rows as [`SparseRule`] lays them out.
    PullSparseOpHandle copies "pull_sparse"
);

handle!(
    /// Updates a working set in place. Its inputs are the working set and selected rows of height 2^31:
    /// show, click and gradients, by position. Repeats are added up before the one update.
    PushSparseOpHandle
);

impl PushSparseOpHandle {
    /// For gradients of a mean over `rows` rows.
    pub fn new(rule: &SparseRule, rows: usize) -> Self {
        Self(Push { scale: Some(rows as f64), ..Push::new(rule) }.op("push_sparse").into())
    }
}

//! Test bodies that every backend must pass, and the helpers that they share.
//!
//! A backend's own tests expand [`op_handle_tests!`] with a function from a number of places to a
//! `RuntimeBuilder`.

pub mod models;
pub mod op_handles;
pub mod proxy;
pub mod ranks;
pub mod tensor_ops;
pub mod threads;
pub mod traces;
pub mod values;

use std::fmt::Debug;

use oarlock_engine::RuntimeBuilder;

/// Sets a runtime up with this many places of the device under test.
pub type Backend<'a> = &'a dyn Fn(usize) -> RuntimeBuilder;

/// What a test body returns.
pub type Outcome = anyhow::Result<()>;

/// Asserts that `result` is an error whose chain of messages holds every one of `parts`.
#[track_caller]
pub fn assert_fails<T: Debug>(result: anyhow::Result<T>, parts: &[&str]) -> anyhow::Error {
    let error = result.expect_err(&format!("expected an error with {parts:?}"));
    let message = format!("{error:#}");
    assert!(parts.iter().all(|part| message.contains(part)), "expected {parts:?} in: {message}");
    error
}

/// Defines a `#[test]` for each body in [`op_handles`], run on the given [`Backend`] function.
/// A second argument, `ignore = "reason"`, marks them all as ignored.
#[macro_export]
macro_rules! op_handle_tests {
    ($backend:expr $(, ignore = $reason:literal)?) => {
        $crate::op_handle_tests! { @each op_handles [$(#[ignore = $reason])?] $backend;
            dense_reduce_sums_on_any_place
            sparse_reduce_concatenates_on_any_place
            gather_concatenates_on_any_place
            fused_reduce_sums_each_variable
            storage_may_be_shared_between_two_runs
            sparse_output_outgrows_the_input_that_it_shares
            reduce_refuses_mismatched_inputs
            broadcast_copies_lod_and_ids
            fused_broadcast_copies_each_variable
            all_gather_joins_in_place_order
            reduce_scatter_deals_rows_out
            sparse_all_reduce_concatenates_everywhere
            every_dtype_takes_every_reduction
            halves_keep_their_range_in_a_mean
            sums_run_in_place_order
            fused_all_reduce_takes_any_layout
            grad_merge_follows_its_condition
            grad_merge_waits_for_a_computed_condition
            grad_merge_names_a_bad_condition
        }
    };
    (@each $module:ident $attributes:tt $backend:expr; $($body:ident)*) => {
        $($crate::op_handle_tests! { @one $module $attributes $backend; $body })*
    };
    (@one $module:ident [$($attribute:tt)*] $backend:expr; $body:ident) => {
        #[test]
        $($attribute)*
        fn $body() -> $crate::Outcome {
            $crate::$module::$body(&$backend)
        }
    };
}

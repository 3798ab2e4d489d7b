//! Bodies that test the general tensor ops on any backend.

mod array;
mod batch;
mod modes;
mod positions;
mod precision;
mod recurrent;
mod sliding;
mod trained;
mod values;

pub use batch::*;
pub use modes::*;
pub use positions::*;
pub use precision::*;
pub use recurrent::*;
pub use sliding::*;
pub use values::*;

/// Defines a `#[test]` for each body in [`tensor_ops`](crate::tensor_ops), run on the given
/// [`Backend`](crate::Backend) function.
#[macro_export]
macro_rules! tensor_op_tests {
    ($backend:expr $(, ignore = $reason:literal)?) => {
        $crate::op_handle_tests! { @each tensor_ops [$(#[ignore = $reason])?] $backend;
            arithmetic_broadcasts_as_numpy_does
            functions_of_one_element
            bf16_rounds_the_factors_of_products
            integers_wrap_and_divide_toward_zero
            masks_compare_combine_and_select
            casts_round_and_saturate
            products_of_stacks_and_vectors
            softmax_and_layer_norm_on_any_axis
            sums_and_means_over_any_axes
            every_dtype_moves
            slices_clamp_their_bounds
            gather_picks_along_any_axis
            convolutions_follow_their_definition
            pooling_follows_its_definition
            group_norm_takes_runs_of_channels
            windows_that_do_not_fit_are_refused
            recurrent_layers_equal_their_steps
            recurrent_layers_that_do_not_fit_are_refused
            a_loss_of_the_batch_is_exact_on_uneven_places
            a_loss_of_the_batch_is_exact_in_pieces
            rows_meet_as_on_one_device
            elements_are_gathered_along_any_axis
            elements_are_scattered_by_every_rule
            an_index_out_of_range_fails_the_run
            sorting_is_stable_and_takes_nan_as_largest
            whole_numbers_share_bits
            sums_run_along_any_axis
            padding_fills_or_repeats
            noise_ignores_places_and_has_its_moments
            batch_norm_uses_the_whole_batch
            batch_norm_survives_a_large_mean_and_a_single_row
            running_statistics_wait_for_the_gate
            dropout_ignores_places_and_merges
            dropout_keeps_its_share_and_never_repeats
        }
    };
}

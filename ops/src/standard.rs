//! The set of standard ops, and how their names keep clear of those that users choose.

use anyhow::Result;
use oarlock_ir::Schemas;

use crate::{comm, fused, nn, sparse, step, tensor};

/// What the name of every new standard op starts with. No other op's name may.
///
/// The first release's ops have bare names, such as `matmul`. Another bare name could be one that a
/// user has registered already, or has written in a graph's text.
pub const STANDARD_PREFIX: &str = "oarlock.";

/// The schemas of all standard ops.
pub fn schemas() -> Result<Schemas> {
    let mut schemas = Schemas::default();
    let families = [
        tensor::FAMILIES,
        step::FAMILIES,
        nn::FAMILIES,
        sparse::FAMILIES,
        comm::FAMILIES,
        &[fused::register],
    ]
    .concat();
    families.iter().try_for_each(|register| register(&mut schemas)).map(|()| schemas)
}

#[cfg(test)]
mod tests {
    use oarlock_ir::Op;

    use super::*;

    /// Never add to these: give a new op the prefix.
    const BARE_NAMES: &str = "
        abs abs_grad accumulate adagrad adam add advance_position all_gather all_reduce barrier batch_norm
        batch_norm_grad batch_norm_sums batched_matmul binary_cross_entropy broadcast cast channel_moments
        channel_statistics clear clip clip_grad concat count_rows cross_entropy cvm cvm_grad dgc_apply
        dgc_select div dropout embedding embedding_grad equal erf erf_grad exp exp_grad expand feed fetch
        fused_all_reduce fused_broadcast fused_grad_merge_all_reduce fused_reduce gate gather gelu gelu_grad
        gelu_tanh gelu_tanh_grad grad_merge_accumulate grad_merge_all_reduce identity inspect layer_norm
        layer_norm_grad leaky_relu leaky_relu_grad less less_or_equal log log_grad log_softmax
        log_softmax_grad loss_totals matmul maximum maximum_slope merge_rows minimum mul pow pow_base_slope
        pow_exponent_slope prefetch prefetch_sparse pull_pooled pull_pooled_grad pull_sparse
        pull_sparse_grad push_sparse reciprocal reciprocal_grad recv reduce reduce_scatter relu relu_grad
        repeat_columns repeat_to reshape scale scale_loss_grad scale_rows select send send_sparse
        sequence_pool sequence_pool_grad server_norm server_update sgd share_position sigmoid sigmoid_grad
        slice softmax softmax_grad sqrt sqrt_grad square_sum squared_error sub sum_along sum_columns sum_to
        take take_grad tanh tanh_grad to_dense transpose unview update_running wrap_ids";

    #[test]
    fn the_bare_names_are_exactly_those_of_the_first_release() -> Result<()> {
        let schemas = schemas()?;
        let mut bare: Vec<&str> = schemas.iter().map(|schema| schema.kind()).collect();
        bare.retain(|kind| !kind.starts_with(STANDARD_PREFIX));
        bare.sort_unstable();
        assert_eq!(bare, BARE_NAMES.split_whitespace().collect::<Vec<_>>());
        Ok(())
    }

    #[test]
    fn every_standard_op_refuses_an_unknown_attribute() -> Result<()> {
        for schema in schemas()?.iter() {
            let checked = schema.check_attributes(&Op::new(schema.kind()).with("colour", 1));
            let is_refused = checked.is_err_and(|error| error.to_string().contains("`colour` is unknown"));
            assert!(is_refused, "`{}` does not declare its attributes", schema.kind());
        }
        Ok(())
    }
}

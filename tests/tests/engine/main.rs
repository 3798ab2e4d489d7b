//! The engine, tested through its public API.

mod activations;
mod bad_graphs;
mod device;
mod equivalence;
mod extending;
mod failures;
mod feeds;
mod fusion;
mod gradients;
mod layers;
mod masks;
mod one_step;
mod optimizers;
mod position_gradients;
mod probe;
mod random_graphs;
mod random_programs;
mod sharing;
mod snapshots;
mod sparse;
mod stopping;
mod strategies;
mod table;
mod tensor_gradients;
mod tensor_programs;
mod text;
mod traces;
mod weighting;

mod cpu {
    oarlock_tests::op_handle_tests!(|places| oarlock_engine::Runtime::builder().cpu_places(places));
    oarlock_tests::tensor_op_tests!(|places| oarlock_engine::Runtime::builder().cpu_places(places));
}

mod queued {
    oarlock_tests::op_handle_tests!(crate::device::queued_places);
}

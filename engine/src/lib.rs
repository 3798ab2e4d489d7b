//! A dataflow execution engine for data-parallel training.

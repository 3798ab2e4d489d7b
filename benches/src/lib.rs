//! Oarlock's benchmarks.

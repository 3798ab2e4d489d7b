//! Data files as batches for Oarlock.

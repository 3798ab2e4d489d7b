//! Data-parallel training from the command line.

//! Oarlock's programs and SSA graphs.

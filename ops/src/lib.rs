//! Oarlock's op handles: collectives and compute ops.

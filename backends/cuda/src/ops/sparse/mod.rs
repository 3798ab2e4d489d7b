//! The kernels of the sparse table.

mod table;

use super::define::Register;

pub(super) const FAMILIES: &[Register] = &[table::register];

//! The kernels that go with collectives.

mod rows;

use super::define::Register;

pub(super) const FAMILIES: &[Register] = &[rows::register];

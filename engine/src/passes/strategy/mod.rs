//! How the places' gradients meet, and who updates the parameters.
//!
//! That is one `choice`, among the `local` strategies, `compressed` gradients and parameter `servers`.
//! The other passes do not know which was made: they call the `stages` that every strategy has.

mod choice;
mod compressed;
mod local;
mod servers;
mod stages;

pub(crate) use choice::choose_strategy;
pub(crate) use servers::{Servers, slice_parameters};
pub(crate) use stages::UpdateStrategy;

//! Prints a fused op as one kernel.
//!
//! The op's [passes](oarlock_ops::fused::Passes) say what each value is made of. The `schedule` puts them into
//! phases, with a barrier after each, and gives a home to the values that outlive their phase. `print`
//! writes that as C, which calls on `kernels/fused/tiles.cu`. Nothing in the text depends on the number of rows.

mod positions;
mod print;
mod schedule;

pub(crate) use print::print;
pub(crate) use schedule::Schedule;

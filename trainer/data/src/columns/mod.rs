//! Which column plays which part. The options decide first, and then a column's name and its effect on the
//! label give hints. Tables and the slot formats share all of this.

pub mod binding;
pub mod effect;
pub mod header;
pub mod inputs;
pub mod names;
pub mod roles;

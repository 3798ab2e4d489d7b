//! Tests of the sparse table.

mod common;
mod damage;
mod dates;
mod life_cycle;
mod limits;
mod model;
mod plain;
mod saves;
mod tiers;
mod work;

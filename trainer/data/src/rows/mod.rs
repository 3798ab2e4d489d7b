//! Rows as every format gives them, before a schema scales their features and encodes their labels.

pub mod labels;
pub mod lots;
pub mod moments;
pub mod raw;
pub mod reader;

//! The C that finds an element. Its arithmetic is unsigned, so a negative stride wraps around and back.

use oarlock_ir::DType;
use oarlock_ops::fused::{Axis, Read};

use super::schedule::{Home, Schedule};

pub(super) fn type_name(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool => "u8",
        DType::I32 => "int",
        DType::I64 => "i64",
        _ => "float",
    }
}

/// A term to add to a position.
pub(super) fn times(count: &str, stride: i64) -> String {
    match stride {
        0 => String::new(),
        1 => format!(" + {count}"),
        _ => format!(" {} {count} * {}u", if stride < 0 { '-' } else { '+' }, stride.unsigned_abs()),
    }
}

impl Schedule {
    /// The element of a value that is kept in memory.
    pub(super) fn element(&self, value: usize, position: &str) -> String {
        let found = &self.passes.values[value];
        let name = type_name(found.dtype);
        let in_tile = |memory, offset| {
            format!("(({name}*)({memory} + {offset}))[{position} - tile.from * {}u]", self.piece_of(value))
        };
        match self.homes[value] {
            Home::Operand(operand) if found.has_rows => {
                format!("(({name}*)p.operands[{operand}] + tile.row * {})[{position}]", found.width)
            }
            Home::Operand(operand) => format!("(({name}*)p.operands[{operand}])[{position}]"),
            Home::Shared(offset) => in_tile("shared", offset),
            Home::Spilled(offset) => in_tile("spilled", offset),
            Home::Register => unreachable!("a value that a later phase reads has a home"),
        }
    }

    /// The element that the result `i` reads, where `inner` count along the read's inner axes.
    pub(super) fn read(&self, read: &Read, inner: &[&str]) -> String {
        let value = &self.passes.values[read.value];
        // The rows are an axis without end. Neighbours are joined where they can be, which saves a division.
        let rows = Axis { len: 0, stride: if value.has_rows { value.width as i64 } else { 0 } };
        let mut axes: Vec<Axis> = vec![rows];
        for &axis in read.axes.iter().filter(|axis| axis.len > 1) {
            match axes.last_mut().filter(|outer| outer.stride == axis.stride * axis.len as i64) {
                Some(outer) => *outer = Axis { len: outer.len * axis.len, ..axis },
                None => axes.push(axis),
            }
        }
        let (mut position, mut within) = (format!("{}u", read.offset), 1);
        for Axis { len, stride } in axes.into_iter().rev() {
            let count = if within == 1 { "i".into() } else { format!("i / {within}u") };
            position += &times(&if len == 0 { count } else { format!("{count} % {len}u") }, stride);
            within *= len;
        }
        position.extend(read.inner.iter().zip(inner).map(|(axis, count)| times(count, axis.stride)));
        self.element(read.value, position.strip_prefix("0u + ").unwrap_or(&position))
    }
}

//! How many of the data's keys the model has never seen. They pool to zeros, so a high share is how a
//! user finds out that a column's ids have changed their spelling or their meaning.

use std::collections::{BTreeMap, HashMap};
use std::fmt::{self, Display};

use anyhow::{Context, Result};
use oarlock_data::KeyCount;
use oarlock_engine::Tensor;
use oarlock_messages::quoted;
use serde::{Serialize, Serializer};

/// Fewer keys may all be new by chance.
const FEWEST_KEYS: usize = 20;

/// The share of each sparse column's keys that a model has never seen. It displays the columns that have
/// any, and serializes as a map from names to shares.
#[derive(Clone, Debug, Default)]
pub struct UnknownKeys(Vec<Column>);

#[derive(Clone, Debug)]
struct Column {
    name: String,
    keys: usize,
    unknown: usize,
}

impl Column {
    fn share(&self) -> f64 {
        self.unknown as f64 / self.keys.max(1) as f64
    }
}

impl UnknownKeys {
    /// The second column of one name is `NAME #2`, and so on.
    pub(crate) fn new(slots: &[&str]) -> Self {
        let mut repeats = HashMap::new();
        let column = |&name: &&str| {
            let name = match *repeats.entry(name.to_owned()).and_modify(|count| *count += 1).or_insert(1) {
                1 => name.to_owned(),
                count => format!("{name} #{count}"),
            };
            Column { name, keys: 0, unknown: 0 }
        };
        Self(slots.iter().map(column).collect())
    }

    /// From the counts that the data has made.
    pub(crate) fn counted(counts: &[KeyCount]) -> Self {
        let mut this = Self::new(&Vec::from_iter(counts.iter().map(|count| &*count.name)));
        for (column, count) in this.0.iter_mut().zip(counts) {
            (column.keys, column.unknown) = (count.keys, count.unknown);
        }
        this
    }

    /// `positions` has each slot's keys, row after row, as indices into `is_known`.
    pub(crate) fn add(&mut self, positions: &Tensor, is_known: &[bool]) -> Result<()> {
        let offsets = positions.lod().levels().last().context("slots have offsets")?;
        let (positions, slots) = (positions.as_slice::<i32>()?, self.0.len());
        for (ends, slot) in offsets.windows(2).zip((0..slots).cycle()) {
            let keys = &positions[ends[0]..ends[1]];
            self.0[slot].keys += keys.len();
            self.0[slot].unknown += keys.iter().filter(|&&key| !is_known[key as usize]).count();
        }
        Ok(())
    }

    pub(crate) fn has_no_columns(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether any key was unknown.
    pub fn are_any(&self) -> bool {
        self.0.iter().any(|column| column.unknown > 0)
    }
}

impl Serialize for UnknownKeys {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0
            .iter()
            .map(|column| (&column.name, column.share()))
            .collect::<BTreeMap<_, _>>()
            .serialize(serializer)
    }
}

/// The columns that have any, the worst first.
impl Display for UnknownKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut columns: Vec<_> = self.0.iter().filter(|column| column.unknown > 0).collect();
        columns.sort_by(|a, b| b.share().total_cmp(&a.share()));
        let describe =
            |column: &&Column| format!("{:.2}% in {}", 100.0 * column.share(), quoted(&column.name));
        // So many are more often another spelling, or other codes, than new things.
        let are_most = |column: &&Column| column.keys >= FEWEST_KEYS && column.share() > 0.9;
        f.write_str(if columns.iter().any(are_most) { "warning: " } else { "" })?;
        write!(f, "Unknown keys: {}", columns.iter().map(describe).collect::<Vec<_>>().join(", "))
    }
}

//! A table's columns as the tabular model reads them. What is learnt of each column is stored with the run.
//!
//! A row becomes, in this order: each [`Number`], scaled; a flag for each number that can be missing; a flag for
//! each level of each list; and the code of each [`Category`].

mod category;
mod fitting;
mod number;

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use crate::rows::raw::RawRows;
pub use category::{Category, Level, Origin};
pub(crate) use fitting::{Table, adopt, extend, fit};
pub use number::{DatePart, Number};

/// What the tabular model reads of a table. Columns that teach nothing are not among these.
#[derive(Clone, Serialize, Deserialize)]
pub struct Features {
    /// Amounts, and the parts of dates.
    pub numbers: Vec<Number>,
    /// The columns that may have several values in a row.
    pub lists: Vec<Category>,
    /// The columns that have one.
    pub categories: Vec<Category>,
    /// How many of all these a later run has added, when a column began to vary.
    #[serde(default)]
    pub added: usize,
}

/// Calls `visit` with each row's numbers, and its keys in each of `slots`.
fn for_each_row<'a>(rows: &'a RawRows, mut visit: impl FnMut(&'a [f64], &[&'a [u64]])) {
    let (width, slots) = (rows.numbers.len() / rows.rows.max(1), rows.counts.len() / rows.rows.max(1));
    let (mut rest, mut cells) = (&rows.keys[..], Vec::with_capacity(slots));
    for row in 0..rows.rows {
        cells.clear();
        for &count in &rows.counts[row * slots..][..slots] {
            let (own, later) = rest.split_at(count.into());
            cells.push(own);
            rest = later;
        }
        visit(&rows.numbers[row * width..][..width], &cells);
    }
}

impl Features {
    /// The numbers that have a flag.
    pub fn flagged(&self) -> impl Iterator<Item = &Number> {
        self.numbers.iter().filter(|number| number.can_be_missing)
    }

    /// Where the categories' codes start in a row.
    pub fn first_code(&self) -> usize {
        self.width() - self.categories.len()
    }

    /// The values in a row.
    pub fn width(&self) -> usize {
        self.origins().count()
    }

    /// The column that each value of a row comes from.
    pub fn origins(&self) -> impl Iterator<Item = Origin> {
        let numbers = self.numbers.iter().chain(self.flagged()).map(|number| Origin::Dense(number.column));
        let lists = self.lists.iter().flat_map(|list| list.levels.iter().map(|_| list.origin));
        numbers.chain(lists).chain(self.categories.iter().map(|category| category.origin))
    }

    /// Whether they could have been learnt from this many dense and sparse columns.
    pub(crate) fn fit(&self, dense: usize, slots: usize) -> bool {
        let exists = |origin| match origin {
            Origin::Dense(column) => column < dense,
            Origin::Sparse(slot) => slot < slots,
        };
        self.origins().all(exists)
            && self.added < self.numbers.len() + self.lists.len() + self.categories.len()
            && self.numbers.iter().all(Number::is_valid)
            && self.lists.iter().chain(&self.categories).all(|category| !category.levels.is_empty())
            && self.lists.iter().all(|list| matches!(list.origin, Origin::Sparse(_)))
    }

    /// Gives what replaces the numbers and keys of parsed rows by their features.
    pub(crate) fn encoder(self: std::sync::Arc<Self>) -> impl Fn(&mut RawRows) + Send + Sync {
        let codes = |categories: &[Category]| Vec::from_iter(categories.iter().map(Category::codes));
        let (lists, categories, width) = (codes(&self.lists), codes(&self.categories), self.width());
        move |rows| {
            let mut features = Vec::with_capacity(rows.rows * width);
            for_each_row(rows, |numbers, cells| {
                features.extend(self.numbers.iter().map(|number| number.scaled(numbers[number.column])));
                features.extend(self.flagged().map(|number| f32::from(numbers[number.column].is_nan())));
                for (list, codes) in self.lists.iter().zip(&lists) {
                    let first = features.len();
                    features.resize(first + list.levels.len(), 0.0);
                    let Origin::Sparse(slot) = list.origin else { continue };
                    for code in cells[slot].iter().filter_map(|&key| codes.get(&Some(key))) {
                        features[first + code - 1] = 1.0;
                    }
                }
                for (category, codes) in self.categories.iter().zip(&categories) {
                    let code = codes.get(&category.origin.key(numbers, cells));
                    features.push(code.map_or(0.0, |&code| code as f32));
                }
            });
            (rows.features, rows.numbers, rows.keys, rows.counts) = (features, vec![], vec![], vec![]);
            rows.texts = Default::default();
        }
    }

    /// Gives what counts, for each sparse column that is read, the keys of parsed rows and those among them that
    /// training did not see.
    pub(crate) fn key_counter(&self) -> impl Fn(&RawRows, &mut [KeyCount]) {
        let seen = |category: &Category| -> FxHashSet<u64> {
            category.codes().into_keys().flatten().chain(category.rare_keys.clone()).collect()
        };
        let known: Vec<_> = self.sparse().map(|(slot, category)| (slot, seen(category))).collect();
        move |rows, counts| {
            for_each_row(rows, |_, cells| {
                for ((slot, seen), count) in known.iter().zip(&mut *counts) {
                    count.keys += cells[*slot].len();
                    count.unknown += cells[*slot].iter().filter(|key| !seen.contains(key)).count();
                }
            });
        }
    }

    /// The lists and categories that come from sparse columns, each with its slot.
    pub(crate) fn sparse(&self) -> impl Iterator<Item = (usize, &Category)> {
        self.lists.iter().chain(&self.categories).filter_map(|category| match category.origin {
            Origin::Sparse(slot) => Some((slot, category)),
            Origin::Dense(_) => None,
        })
    }
}

/// How many of a column's values a tabular model did not see in training.
#[derive(Clone, Debug)]
pub struct KeyCount {
    /// The column's name.
    pub name: String,
    /// All its values.
    pub keys: usize,
    /// The new ones.
    pub unknown: usize,
}

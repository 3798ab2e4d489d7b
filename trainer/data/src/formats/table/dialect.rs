//! How the training table was spelled. A run stores this, so that new tables give the same keys and amounts.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::cell::dates::{DateSpelling, Temporal};
use crate::cell::keys::KeyRule;
use crate::cell::number::{DecimalMark, is_missing};
use crate::columns::roles::Columns;
use crate::options::DataOptions;
use crate::rows::labels::canonical;
use crate::text::separator::Separator;

/// The training data's spelling.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Dialect {
    pub list_separator: Option<String>,
    /// These two settle what new data leaves open.
    pub separator: Option<Separator>,
    pub decimal: Option<DecimalMark>,
    /// If it is absent, as in format 1, cells are hashed as they stand.
    pub keys: KeyRule,
    /// By column, the length to which zeros padded its ids. Format 1 has none.
    pub digits: Vec<(usize, u8)>,
    /// By column, the unit that its amounts were written with. Format 1 has none.
    pub units: Vec<(usize, String)>,
    /// Whether all the sparse columns hold numbers that were judged to be ids. Never so in format 1.
    pub has_only_guessed_ids: bool,
    /// The columns that hold dates or times. A dense one has their seconds, and a sparse one a key for each moment.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub temporal: Vec<(usize, Temporal)>,
    /// How those columns were spelled.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dates: Vec<(usize, DateSpelling)>,
    /// In ascending order, the dense columns of yes and no. Each says whether it can hold nothing else, as a column
    /// of ones and zeros could.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub flags: Vec<(usize, bool)>,
    /// The sparse columns that had lists in a frame.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lists: Vec<usize>,
    /// In ascending order, the dense and sparse columns that taught the model nothing, which new data may lack.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unread: Vec<usize>,
    /// The classes of `--classes` that a label is just as it stands, such as `NA` or `1.0`.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub literal_labels: BTreeSet<String>,
    /// Whether rows are to tell the text of each key, as they must while a tabular model's levels are learnt.
    #[serde(skip)]
    pub gives_texts: bool,
}

impl Dialect {
    pub fn new(DataOptions { read: options, classes, .. }: &DataOptions) -> Self {
        let is_word =
            |class: &str| class.bytes().all(|byte| byte.is_ascii_alphanumeric()) && !is_missing(class);
        let is_plain = |class: &str| is_word(class) && canonical(class) == class;
        Self {
            literal_labels: classes.iter().filter(|class| !is_plain(class)).cloned().collect(),
            list_separator: options.list_separator.clone(),
            separator: options.dialect.separator.clone(),
            decimal: options.dialect.decimal,
            keys: KeyRule::Value,
            ..Self::default()
        }
    }

    /// Pads the ids of all the columns that share their keys as those of any one of them are.
    pub fn pad_alike(&mut self, columns: &Columns) {
        for &(column, first) in columns.shared.iter().chain(&columns.shared) {
            let digits = self.key_digits(column).max(self.key_digits(first)) as u8;
            self.digits.retain(|entry| entry.0 != column && entry.0 != first);
            self.digits.extend([(first, digits), (column, digits)].into_iter().filter(|_| digits > 0));
        }
    }

    pub fn temporal(&self, column: usize) -> Option<Temporal> {
        self.temporal.iter().find(|entry| entry.0 == column).map(|entry| entry.1)
    }

    pub fn is_unread(&self, column: usize) -> bool {
        self.unread.binary_search(&column).is_ok()
    }

    pub fn key_digits(&self, column: usize) -> usize {
        self.digits.iter().find(|entry| entry.0 == column).map_or(0, |entry| entry.1.into())
    }
}

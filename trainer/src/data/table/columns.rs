//! Which columns are features, label and weight, and where another table keeps them.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

use super::layout::Layout;
use crate::console::{ensure_usage, listed, note, quoted};
use crate::data::options::ColumnOptions;

/// The training table's columns. The numbers index `names`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Columns {
    pub names: Vec<String>,
    pub has_header: bool,
    pub features: Vec<usize>,
    pub sparse: Vec<usize>,
    pub list_separator: Option<String>,
    pub label: usize,
    pub weight: Option<usize>,
}

/// The positions, in one file, of the columns to read.
pub struct Positions {
    pub features: Vec<usize>,
    pub sparse: Vec<(usize, u64)>,
    pub list_separator: Option<String>,
    pub label: Option<usize>,
    pub weight: Option<usize>,
}

impl Columns {
    pub fn choose(layout: &Layout, options: &ColumnOptions, is_text: impl Fn(usize) -> bool) -> Result<Self> {
        let header = Header::new(&layout.names);
        let label = match &options.label {
            Some(name) => header.column(name).context("--label")?,
            None => header.find("label")?.unwrap_or(layout.names.len() - 1),
        };
        let weight =
            options.weight.as_ref().map(|name| header.column(name)).transpose().context("--weight")?;
        let dense = header.columns(&options.dense).context("--dense")?;
        let listed_sparse = header.columns(&options.sparse).context("--sparse")?;
        let ignored = header.columns(&options.ignore).context("--ignore")?;

        let mut roles = vec![None; layout.names.len()];
        let claims = [("the label", &[label][..]), ("--weight", weight.as_slice())];
        for (role, columns) in claims.into_iter().chain([
            ("--dense", &dense[..]),
            ("--sparse", &listed_sparse[..]),
            ("--ignore", &ignored[..]),
        ]) {
            for &column in columns {
                let earlier = roles[column].replace(role).unwrap_or(role);
                let name = quoted(&layout.names[column]);
                let hint = if column == label { ": choose the label with --label" } else { "" };
                ensure_usage!(earlier == role, "column {name} cannot be both {earlier} and {role}{hint}");
            }
        }
        let (mut features, mut sparse) = (Vec::new(), Vec::new());
        for (column, name) in layout.names.iter().enumerate() {
            match roles[column] {
                // pandas and R write row numbers in a column with no name.
                None if name.is_empty() || name == "Unnamed: 0" => {
                    note(format_args!("Column {} has no name and is left out; --dense keeps it", column + 1));
                }
                None if is_text(column) => sparse.push(column),
                Some("--sparse") => sparse.push(column),
                None | Some("--dense") => features.push(column),
                Some(_) => {}
            }
        }
        ensure!(
            features.len() + sparse.len() > 0,
            "expected feature columns beside the label, found only {} (--separator says what splits cells)",
            listed(&layout.names)
        );
        Ok(Self {
            names: layout.names.clone(),
            has_header: layout.has_header,
            features,
            sparse,
            list_separator: options.list_separator.clone(),
            label,
            weight,
        })
    }

    pub fn are_in_range(&self) -> bool {
        self.features
            .iter()
            .chain(&self.sparse)
            .chain([&self.label])
            .chain(&self.weight)
            .all(|&column| column < self.names.len())
    }

    /// Finds these columns in a file: by name, or by position if either side has no header.
    pub fn locate(&self, layout: &Layout, labelled: bool) -> Result<Positions> {
        let header = Header::new(&layout.names);
        let by_name = self.has_header && layout.has_header && self.names != layout.names;
        let present = if by_name { Vec::new() } else { self.in_file_order(layout.names.len(), labelled)? };
        let find = |column: usize| match by_name {
            true => header.find(&self.names[column]),
            false => Ok(present.binary_search(&column).ok()),
        };
        let require = |&column: &usize| {
            let name = quoted(&self.names[column]);
            find(column)?
                .with_context(|| format!("expected a column {name}, found {}", listed(&layout.names)))
        };
        Ok(Positions {
            features: self.features.iter().map(require).collect::<Result<_>>()?,
            sparse: (self.sparse.iter())
                .map(|column| {
                    Ok((require(column)?, crate::data::keys::column_seed(&key(&self.names[*column]))))
                })
                .collect::<Result<_>>()?,
            list_separator: self.list_separator.clone(),
            label: labelled.then(|| require(&self.label)).transpose()?,
            weight: self.weight.filter(|_| labelled).map(find).transpose()?.flatten(),
        })
    }

    /// The training columns that a file of `width` columns holds.
    fn in_file_order(&self, width: usize, labelled: bool) -> Result<Vec<usize>> {
        let all = 0..self.names.len();
        if width == all.len() {
            Ok(all.collect())
        } else if !labelled && width + 1 == all.len() {
            Ok(all.filter(|&column| column != self.label).collect())
        } else if !labelled && self.sparse.is_empty() && width == self.features.len() {
            Ok(self.features.clone())
        } else {
            bail!(
                "with no header to match by, expected the training data's {} columns, found {width}",
                all.len()
            )
        }
    }
}

/// Looks columns up by name.
struct Header<'a> {
    names: &'a [String],
    by_key: HashMap<String, Vec<usize>>,
}

/// `Sepal Length` and `sepal_length` are the same column.
fn key(name: &str) -> String {
    let words =
        name.split(|c: char| c.is_whitespace() || c == '_' || c == '-').filter(|word| !word.is_empty());
    // Upper case, because `ß` becomes `SS` there and does not come back.
    words.collect::<Vec<_>>().join(" ").to_uppercase().nfc().collect()
}

impl<'a> Header<'a> {
    fn new(names: &'a [String]) -> Self {
        let mut by_key: HashMap<_, Vec<_>> = HashMap::new();
        for (column, name) in names.iter().enumerate() {
            by_key.entry(key(name)).or_default().push(column);
        }
        Self { names, by_key }
    }

    fn find(&self, name: &str) -> Result<Option<usize>> {
        let Some(similar) = self.by_key.get(&key(name)) else { return Ok(None) };
        let exact: Vec<_> = similar.iter().copied().filter(|&column| self.names[column] == name).collect();
        let matches = if exact.is_empty() { similar } else { &exact };
        if let [first, second, ..] = matches[..] {
            bail!("columns {} and {} are both called {}", first + 1, second + 1, quoted(name));
        }
        Ok(matches.first().copied())
    }

    /// A column by name, else by 1-based number.
    fn column(&self, text: &str) -> Result<usize> {
        let count = self.names.len();
        let by_number = || text.trim().parse::<usize>().ok()?.checked_sub(1).filter(|&column| column < count);
        self.find(text)?.or_else(by_number).with_context(|| {
            format!(
                "there is no column {}: expected 1 to {count}, or one of {}",
                quoted(text),
                listed(self.names)
            )
        })
    }

    /// The columns of lists such as `id,4..14`.
    fn columns(&self, lists: &[String]) -> Result<Vec<usize>> {
        let mut columns = Vec::new();
        for list in lists {
            // A name may itself hold a comma or two dots.
            let items =
                if self.find(list)?.is_some() { vec![list.as_str()] } else { list.split(',').collect() };
            for item in items {
                match item.split_once("..") {
                    Some((first, last)) if self.find(item)?.is_none() => {
                        let range = self.column(first)?..=self.column(last)?;
                        ensure_usage!(!range.is_empty(), "the range {} runs backwards", quoted(item));
                        columns.extend(range);
                    }
                    _ => columns.push(self.column(item)?),
                }
            }
        }
        Ok(columns)
    }
}

//! Which columns or slots are dense, sparse, label and weight.

use anyhow::{Context, Result, bail, ensure};
use oarlock_messages::{UsageError, ensure_usage, listed, quoted};
use serde::{Deserialize, Serialize};

use super::header::Header;
use crate::options::{ColumnOptions, Wanted};

/// The training data's columns. The numbers index `names`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Columns {
    pub names: Vec<String>,
    pub has_header: bool,
    /// The dense columns.
    pub features: Vec<usize>,
    pub sparse: Vec<usize>,
    pub label: usize,
    pub weight: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Label,
    Weight,
    Dense,
    Sparse,
    Ignored,
}

impl Role {
    fn option(self) -> &'static str {
        match self {
            Role::Label => "the label",
            Role::Weight => "--weight",
            Role::Dense => "--dense",
            Role::Sparse => "--sparse",
            Role::Ignored => "--ignore",
        }
    }
}

/// Columns on their way to having a part each.
pub struct Roles<'a> {
    header: &'a Header<'a>,
    wanted: Wanted,
    pub label: usize,
    roles: Vec<Option<Role>>,
}

impl<'a> Roles<'a> {
    /// Gives the parts that the options name.
    pub fn claim(
        header: &'a Header,
        options: &ColumnOptions,
        default_label: impl FnOnce() -> Result<usize>,
        wanted: Wanted,
    ) -> Result<Self> {
        let label = match &options.label {
            Some(name) => header.column(name).context("--label")?,
            None => default_label()?,
        };
        let weight =
            options.weight.as_ref().map(|name| header.column(name)).transpose().context("--weight")?;
        let claims = [
            (Role::Label, vec![label]),
            (Role::Weight, weight.into_iter().collect()),
            (Role::Dense, header.columns(&options.dense).context("--dense")?),
            (Role::Sparse, header.columns(&options.sparse).context("--sparse")?),
            (Role::Ignored, header.columns(&options.ignore).context("--ignore")?),
        ];
        let mut roles = vec![None; header.names.len()];
        for (role, columns) in claims {
            for column in columns {
                let earlier = roles[column].replace(role).unwrap_or(role);
                let hint = if column == label { ": choose the label with --label" } else { "" };
                ensure_usage!(
                    earlier == role,
                    "column {} cannot be both {} and {}{hint}",
                    quoted(&header.names[column]),
                    earlier.option(),
                    role.option()
                );
            }
        }
        Ok(Self { header, wanted, label, roles })
    }

    pub fn unlisted(&self) -> Vec<usize> {
        self.having(None)
    }

    fn having(&self, role: Option<Role>) -> Vec<usize> {
        (0..self.roles.len()).filter(|&column| self.roles[column] == role).collect()
    }

    pub fn get(&self, column: usize) -> Option<Role> {
        self.roles[column]
    }

    pub fn set(&mut self, column: usize, role: Role) {
        self.roles[column] = Some(role);
    }

    /// Of the columns still unlisted, makes these sparse and the others dense.
    pub fn finish(mut self, sparse: &[usize], has_header: bool) -> Result<Columns> {
        let names = self.header.names;
        if self.wanted.is_dense() && !sparse.is_empty() {
            let shown = listed(sparse.iter().map(|&column| &names[column]));
            let advice = match self.header.is_table {
                true => {
                    format!("columns {shown} hold text: leave them out with --ignore {}", as_ranges(sparse))
                }
                false => format!("slots {shown} hold ids: name them in --dense or --ignore"),
            };
            bail!("the model reads only numbers, but the {advice}, or train on them with --model ctr");
        }
        sparse.iter().for_each(|&column| self.set(column, Role::Sparse));
        self.unlisted().into_iter().for_each(|column| self.set(column, Role::Dense));
        let (features, sparse) = (self.having(Some(Role::Dense)), self.having(Some(Role::Sparse)));
        ensure!(
            features.len() + sparse.len() > 0,
            "expected feature columns beside the label, found only {} (--separator says what splits cells)",
            listed(names)
        );
        ensure_usage!(
            self.wanted != Wanted::Ctr || !sparse.is_empty(),
            "a ctr model needs sparse columns, but all of these hold numbers: name those of ids with --sparse"
        );
        let weight = self.having(Some(Role::Weight)).pop();
        Ok(Columns { names: names.to_vec(), has_header, features, sparse, label: self.label, weight })
    }
}

/// Ascending columns as an option takes them: `2,4..6`.
fn as_ranges(columns: &[usize]) -> String {
    let runs = columns.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{}..{}", first + 1, last + 1),
        _ => (run[0] + 1).to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

impl Columns {
    /// Whether every column is one of `names` and has one part, as those of an edited file may not.
    pub fn are_consistent(&self) -> bool {
        let mut unused = vec![true; self.names.len()];
        let mut used = self.features.iter().chain(&self.sparse).chain([&self.label]).chain(&self.weight);
        used.all(|&column| unused.get_mut(column).is_some_and(std::mem::take))
    }

    pub fn add(&mut self, name: &str) -> usize {
        self.names.push(name.to_owned());
        self.names.len() - 1
    }

    pub fn roles(&self) -> Vec<Role> {
        let mut roles = vec![Role::Ignored; self.names.len()];
        self.features.iter().for_each(|&column| roles[column] = Role::Dense);
        self.sparse.iter().for_each(|&column| roles[column] = Role::Sparse);
        self.weight.iter().for_each(|&column| roles[column] = Role::Weight);
        roles[self.label] = Role::Label;
        roles
    }

    /// Refuses options that would give one of these columns another part. `header` has their names.
    pub fn check_unchanged(&self, header: &Header, options: &ColumnOptions) -> Result<()> {
        let label = options.label.as_ref().map(|name| header.column(name).map(|column| vec![column]));
        // New data may have columns that the earlier data lacked, and none of them is read.
        let items = options.ignore.iter().flat_map(|list| list.split(','));
        let ignored = items.filter_map(|item| header.columns(&[item.to_owned()]).ok()).flatten().collect();
        let claims = [
            (Role::Label, label.unwrap_or(Ok(Vec::new()))),
            (Role::Dense, header.columns(&options.dense)),
            (Role::Sparse, header.columns(&options.sparse)),
            (Role::Ignored, Ok(ignored)),
        ];
        let stored = self.roles();
        for (role, columns) in claims {
            let conflict =
                |error| format!("{} conflicts with the earlier run, where {error:#}", role.option());
            for column in columns.map_err(|error| UsageError(conflict(error)))? {
                ensure_usage!(
                    stored[column] == role,
                    "column {} cannot be {}: in the earlier run it is {}",
                    quoted(&self.names[column]),
                    role.option(),
                    stored[column].option()
                );
            }
        }
        Ok(())
    }
}

/// Whether `odd` of `all` values are too many to be slips, so that they decide their column's kind.
pub fn is_more_than_stray(odd: usize, all: usize) -> bool {
    odd > 0 && (odd == all || (odd > 1 && odd * 20 > all))
}

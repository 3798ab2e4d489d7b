//! Which columns or slots are dense, sparse, label and weight.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use oarlock_messages::{UsageError, ensure_usage, listed, note, quoted};
use serde::{Deserialize, Serialize};

use super::header::Header;
use super::inputs::{FilledInput, Filling, NamedInput};
use crate::cell::spelling::plain_name;
use crate::options::{ColumnOptions, Wanted};

/// The training data's columns. The numbers index `names`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Columns {
    pub names: Vec<String>,
    pub has_header: bool,
    /// The dense columns.
    pub features: Vec<usize>,
    pub sparse: Vec<usize>,
    /// A model with its own loss may have none. Every row's target is then 0.
    pub label: Option<usize>,
    pub weight: Option<usize>,
    /// The sparse columns that take another's keys, each with that other. It is the first of those that share.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shared: Vec<(usize, usize)>,
    /// An imported model's inputs, if they are filled by name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<FilledInput>,
    /// The column of `--group`, whatever other part it has. Only data that is scored has one.
    #[serde(skip)]
    pub group: Option<usize>,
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
    pub fn option(self) -> &'static str {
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
    pub header: &'a Header<'a>,
    pub wanted: Wanted,
    pub label: Option<usize>,
    pub inputs: Vec<FilledInput>,
    shared: Vec<(usize, usize)>,
    roles: Vec<Option<Role>>,
}

impl<'a> Roles<'a> {
    /// Gives the parts that the options name.
    pub fn claim(
        header: &'a Header,
        options: &ColumnOptions,
        default_label: impl FnOnce() -> Result<Option<usize>>,
        wanted: Wanted,
    ) -> Result<Self> {
        let label = match &options.label {
            Some(name) => Some(header.column(name).context("--label")?),
            None => default_label()?,
        };
        let weight =
            options.weight.as_ref().map(|name| header.column(name)).transpose().context("--weight")?;
        let shared = shared_keys(header, options)?;
        let claims = [
            (Role::Label, label.into_iter().collect()),
            (Role::Weight, weight.into_iter().collect()),
            (Role::Dense, header.columns(&options.dense).context("--dense")?),
            (Role::Sparse, header.columns(&options.sparse).context("--sparse")?),
            (Role::Sparse, shared.iter().flat_map(|&(column, first)| [column, first]).collect()),
            (Role::Ignored, header.columns(&options.ignore).context("--ignore")?),
        ];
        let mut roles = vec![None; header.names.len()];
        for (role, columns) in claims {
            for column in columns {
                let earlier = roles[column].replace(role).unwrap_or(role);
                let hint = if Some(column) == label { ": choose the label with --label" } else { "" };
                ensure_usage!(
                    earlier == role,
                    "column {} cannot be both {} and {}{hint}",
                    quoted(&header.names[column]),
                    earlier.option(),
                    role.option()
                );
            }
        }
        Ok(Self { header, wanted, label, inputs: Vec::new(), shared, roles })
    }

    pub fn unlisted(&self) -> Vec<usize> {
        self.having(None)
    }

    pub fn having(&self, role: Option<Role>) -> Vec<usize> {
        (0..self.roles.len()).filter(|&column| self.roles[column] == role).collect()
    }

    pub fn get(&self, column: usize) -> Option<Role> {
        self.roles[column]
    }

    pub fn set(&mut self, column: usize, role: Role) {
        self.roles[column] = Some(role);
    }

    /// Ignores these columns, and says why.
    pub fn leave_out(&mut self, columns: &[usize], reason: &str) {
        columns.iter().for_each(|&column| self.set(column, Role::Ignored));
        if !columns.is_empty() {
            let names = listed(columns.iter().map(|&column| &self.header.names[column]));
            note(format_args!("Left out, as {reason}: {names}"));
        }
    }

    /// Whether the model's inputs are filled by name, and none of them in this way.
    fn lacks_input(&self, filling: Filling) -> bool {
        !self.inputs.is_empty() && self.inputs.iter().all(|input| input.filling != filling)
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
        if self.lacks_input(Filling::Pooled) {
            self.leave_out(sparse, "the model reads no input called pooled");
        }
        if self.lacks_input(Filling::Dense) {
            self.leave_out(&self.unlisted(), "the model reads no input called dense");
        }
        self.unlisted().into_iter().for_each(|column| self.set(column, Role::Dense));
        let (features, sparse) = (self.having(Some(Role::Dense)), self.having(Some(Role::Sparse)));
        ensure!(
            features.len() + sparse.len() + self.inputs.len() > 0,
            "expected feature columns beside the label, found only {} (--separator says what splits cells)",
            listed(names)
        );
        ensure_usage!(
            self.wanted != Wanted::Ctr || !sparse.is_empty() || !self.inputs.is_empty(),
            "a ctr model needs sparse columns, but all of these hold numbers: name those of ids with --sparse"
        );
        let weight = self.having(Some(Role::Weight)).pop();
        let Self { label, shared, inputs, .. } = self;
        Ok(Columns {
            names: names.to_vec(),
            has_header,
            features,
            sparse,
            label,
            weight,
            shared,
            inputs,
            group: None,
        })
    }
}

/// The columns of `--share-keys`, as [`Columns::shared`] has them. Lists that overlap make one.
fn shared_keys(header: &Header, options: &ColumnOptions) -> Result<Vec<(usize, usize)>> {
    let mut firsts: Vec<_> = (0..header.names.len()).collect();
    for list in &options.share_keys {
        let columns = header.columns(std::slice::from_ref(list)).context("--share-keys")?;
        ensure_usage!(
            columns.iter().any(|&column| column != columns[0]),
            "--share-keys takes two or more columns, as in item,history, but found only {}",
            quoted(list)
        );
        let joined: Vec<_> = columns.iter().map(|&column| firsts[column]).collect();
        let least = joined.iter().copied().min().unwrap_or_default();
        firsts.iter_mut().filter(|first| joined.contains(first)).for_each(|first| *first = least);
    }
    Ok(firsts.into_iter().enumerate().filter(|(column, first)| column != first).collect())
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
        let mut used = self.features.iter().chain(&self.sparse).chain(&self.label).chain(&self.weight);
        let is_sparse = |column: &usize| self.sparse.contains(column);
        let can_be_filled = |FilledInput { input, filling }: &FilledInput| match filling {
            Filling::Dense => input.is_float(),
            Filling::Pooled => input.may_hold_table_rows() && input.dims[0] == self.pooled_slots().len(),
            Filling::History(column) => input.may_hold_table_rows() && is_sparse(column),
            Filling::Mask(column) => is_sparse(column),
            Filling::Column(column) => *column < self.names.len(),
        };
        used.all(|&column| unused.get_mut(column).is_some_and(std::mem::take))
            && self.shared.iter().all(|(column, first)| is_sparse(column) && is_sparse(first))
            && self.inputs.iter().all(can_be_filled)
    }

    /// The columns that reach the model as they stand, each with its input.
    pub fn unscaled(&self) -> impl Iterator<Item = (usize, &NamedInput)> {
        self.inputs.iter().filter_map(|FilledInput { input, filling }| match filling {
            Filling::Column(column) => Some((*column, input)),
            _ => None,
        })
    }

    /// The positions in `sparse` of the columns that are not histories.
    pub fn pooled_slots(&self) -> Vec<usize> {
        (0..self.sparse.len()).filter(|&slot| !self.is_history(self.sparse[slot])).collect()
    }

    fn is_history(&self, column: usize) -> bool {
        self.inputs.iter().any(|it| [Filling::History(column), Filling::Mask(column)].contains(&it.filling))
    }

    /// Leaves only these of the model's inputs, and the columns that they need.
    pub fn keep_inputs(&mut self, inputs: &[NamedInput]) {
        let pooled: Vec<_> = self.sparse.iter().copied().filter(|&column| !self.is_history(column)).collect();
        self.inputs.retain(|filled| inputs.contains(&filled.input));
        let [has_dense, has_pooled] = [Filling::Dense, Filling::Pooled]
            .map(|filling| self.inputs.iter().any(|it| it.filling == filling));
        let is_needed = |column: &usize| self.is_history(*column) || has_pooled && pooled.contains(column);
        self.sparse = self.sparse.iter().copied().filter(is_needed).collect();
        self.features.retain(|_| has_dense);
    }

    /// The first of the columns that share their keys with this one.
    pub fn key_owner(&self, column: usize) -> usize {
        self.shared.iter().find(|pair| pair.0 == column).map_or(column, |pair| pair.1)
    }

    /// For each sparse column, the name that its cells are hashed with.
    pub fn key_names(&self) -> Vec<String> {
        let (mut namesakes, mut own) = (HashMap::new(), HashMap::new());
        for &column in &self.sparse {
            let name = &self.names[column];
            let count = *namesakes.entry(plain_name(name)).and_modify(|count| *count += 1).or_insert(1);
            own.insert(column, if count == 1 { name.clone() } else { format!("{name} #{count}") });
        }
        let owners = self.sparse.iter().map(|&column| self.key_owner(column));
        owners.map(|owner| own.get(&owner).unwrap_or(&self.names[owner]).clone()).collect()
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
        self.label.iter().for_each(|&column| roles[column] = Role::Label);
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
                let is_taken_as_it_stands = || self.unscaled().any(|(unscaled, _)| unscaled == column);
                ensure_usage!(
                    stored[column] == role || role == Role::Dense && is_taken_as_it_stands(),
                    "column {} cannot be {}: in the earlier run it is {}",
                    quoted(&self.names[column]),
                    role.option(),
                    stored[column].option()
                );
            }
        }
        ensure_usage!(
            options.share_keys.is_empty() || !header.is_table || shared_keys(header, options)? == self.shared,
            "--share-keys differs from the earlier run's, whose keys cannot change"
        );
        Ok(())
    }
}

/// Whether `odd` of `all` values are too many to be slips, so that they decide their column's kind.
pub fn is_more_than_stray(odd: usize, all: usize) -> bool {
    odd > 0 && (odd == all || (odd > 1 && odd * 20 > all))
}

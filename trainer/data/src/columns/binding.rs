//! Finding, by its name, what fills each input of an imported model.

use anyhow::{Context, Result, bail, ensure};
use oarlock_messages::{counted, ensure_usage, listed, quoted};

use super::header::Header;
use super::inputs::{FilledInput, Filling, LABEL, NamedInput};
use super::roles::{Columns, Role, Roles};
use crate::options::Wanted;

const DENSE: &str = "dense";
const POOLED: &str = "pooled";
const MASK_ENDING: &str = "_mask";

/// What an imported model reads. A built-in model has no such inputs.
#[derive(Clone, Copy, Default)]
pub struct Signature<'a> {
    pub inputs: &'a [NamedInput],
    /// If it has, any labels are among its inputs.
    pub has_own_loss: bool,
}

impl Signature<'_> {
    /// The input that may take all the dense columns or pixels, whatever it is called: the only one, of floats,
    /// but for a label.
    pub fn plain_input(&self) -> Option<&NamedInput> {
        let only = match self.inputs {
            [only] => only,
            [only, label] | [label, only] if self.has_own_loss && label.is_label() => only,
            _ => return None,
        };
        (only.is_float() && !(only.name == POOLED && only.may_hold_table_rows())).then_some(only)
    }

    /// The label's column where `--label` names none. `usual` finds it for a model that needs one.
    pub fn default_label(
        &self,
        header: &Header,
        usual: impl FnOnce() -> Result<usize>,
    ) -> Result<Option<usize>> {
        if !self.has_own_loss || self.inputs.len() == 2 && self.plain_input().is_some() {
            return usual().map(Some);
        }
        let single = self.inputs.iter().filter(|input| input.width() == 1);
        let read: Vec<_> = single.filter_map(|input| header.find(&input.name).ok()?).collect();
        Ok([LABEL, "click"].iter().filter_map(|name| header.find(name).ok()?).find(|it| read.contains(it)))
    }
}

/// Gives the columns that the model's inputs name their parts. `values_in` tells how many values a column has in
/// a row.
pub fn bind(roles: &mut Roles, model: Signature, values_in: impl Fn(usize) -> usize) -> Result<()> {
    let inputs = model.inputs;
    // It is no feature, though the model's own loss may do without it.
    let label = roles.header.find(LABEL).ok().flatten().filter(|_| model.has_own_loss);
    let is_read =
        |column| inputs.iter().any(|input| roles.header.find(&input.name).is_ok_and(|it| it == Some(column)));
    let unread = Vec::from_iter(label.filter(|&column| roles.get(column).is_none() && !is_read(column)));
    roles.leave_out(&unread, "the model's loss does not read it");
    let plain = model.plain_input().filter(|_| roles.wanted.is_dense());
    if inputs.is_empty() || plain.is_some_and(|input| !names_a_column(roles, input, values_in)) {
        return Ok(());
    }
    // A mask goes by its history, which may come after it.
    let mut fillings = Vec::new();
    for input in inputs {
        fillings.push(
            by_name(roles, input, model.has_own_loss)
                .with_context(|| format!("the input {}", quoted(&input.name)))?,
        );
    }
    for (input, filling) in inputs.iter().zip(&fillings) {
        let filling = filling.map_or_else(|| as_mask(roles, input, inputs, &fillings), Ok)?;
        if let Some(other) = roles.inputs.iter().find(|other| other.filling == filling) {
            bail!("the inputs {} and {} name one column", quoted(&other.input.name), quoted(&input.name));
        }
        roles.inputs.push(FilledInput { input: input.clone(), filling });
    }
    let has = |wanted: Filling| fillings.contains(&Some(wanted));
    let is_history = |column: usize| has(Filling::History(column));
    for (role, filling, input) in
        [(Role::Dense, Filling::Dense, DENSE), (Role::Sparse, Filling::Pooled, POOLED)]
    {
        let is_unread = |&column: &usize| !has(filling) && !is_history(column);
        let unread: Vec<_> = roles.having(Some(role)).into_iter().filter(is_unread).collect();
        // `--dense` may only be saying that a column holds no keys.
        let (named, unread): (Vec<_>, Vec<_>) = unread.into_iter().partition(|&it| has(Filling::Column(it)));
        named.into_iter().for_each(|column| roles.set(column, Role::Ignored));
        ensure_usage!(
            unread.is_empty(),
            "{} names {}, but the model reads no input called {input}, nor one of that name",
            role.option(),
            listed(unread.iter().map(|&column| &roles.header.names[column]))
        );
    }
    let has_table = has(Filling::Pooled) || (0..roles.header.names.len()).any(is_history);
    roles.wanted = if has_table { Wanted::Ctr } else { Wanted::AsWritten };
    if !has(Filling::Dense) && !has(Filling::Pooled) {
        roles.leave_out(&roles.unlisted(), "the model has no input for them");
    }
    Ok(())
}

/// Whether a model's only input is meant for the column of its name, since all the dense columns do not fit it.
fn names_a_column(roles: &Roles, input: &NamedInput, values_in: impl Fn(usize) -> usize) -> bool {
    let Ok(Some(column)) = roles.header.find(&input.name) else { return false };
    let dense = [roles.unlisted(), roles.having(Some(Role::Dense))].concat();
    let fits_column = input.may_hold_table_rows() || input.width() == values_in(column);
    let is_list = roles.header.is_table && values_in(column) > 1;
    is_list || fits_column && dense.into_iter().map(values_in).sum::<usize>() != input.width()
}

/// `None` if no column has the input's name.
fn by_name(roles: &mut Roles, input: &NamedInput, has_own_loss: bool) -> Result<Option<Filling>> {
    if input.name == DENSE {
        ensure!(input.is_float(), "it gets the dense columns, so it must be float32");
        return Ok(Some(Filling::Dense));
    }
    if input.name == POOLED {
        ensure!(input.may_hold_table_rows(), "it must be float32 of the shape [rows, slots, 1 + width]");
        return Ok(Some(Filling::Pooled));
    }
    let Some(column) = roles.header.find(&input.name)? else { return Ok(None) };
    let (role, filling) = match roles.get(column) {
        Some(Role::Label) if !has_own_loss => bail!(
            "it would get the label: name another with --label, or give the model an output called \"loss\""
        ),
        None | Some(Role::Sparse) if input.may_hold_table_rows() => (Role::Sparse, Filling::History(column)),
        Some(Role::Sparse) => bail!(
            "its column is sparse, so it must be float32 of the shape [rows, length, 1 + width]; \
             without --sparse it gets the column's numbers as they stand"
        ),
        role => (role.unwrap_or(Role::Ignored), Filling::Column(column)),
    };
    roles.set(column, role);
    Ok(Some(filling))
}

fn as_mask(
    roles: &Roles,
    mask: &NamedInput,
    inputs: &[NamedInput],
    fillings: &[Option<Filling>],
) -> Result<Filling> {
    let (name, stem) = (quoted(&mask.name), mask.name.strip_suffix(MASK_ENDING));
    let masked = inputs.iter().zip(fillings).find(|(input, _)| Some(&*input.name) == stem);
    let Some((history, &Some(Filling::History(column)))) = masked else {
        let name = masked.filter(|(_, filling)| filling.is_none()).map_or(name, |it| quoted(&it.0.name));
        bail!(
            "no column fills the model's input {name}: expected it to be called {DENSE}, {POOLED}, \
             NAME{MASK_ENDING} beside a history NAME that the model reads, or as one of {}",
            listed(roles.header.names)
        );
    };
    ensure!(
        mask.width() == history.dims[0],
        "the input {name} has the shape {:?} for a row, but its history has the length {}",
        mask.dims,
        history.dims[0]
    );
    Ok(Filling::Mask(column))
}

/// Fails unless `dense` and `pooled` have room for just the columns that they get. `dense_names` has one for
/// each feature.
pub fn check_sizes(columns: &Columns, dense_names: &[String]) -> Result<()> {
    for FilledInput { input, filling } in &columns.inputs {
        let (room, noun, found): (_, _, Vec<_>) = match filling {
            Filling::Dense => (input.width(), "dense value", dense_names.iter().collect()),
            Filling::Pooled => {
                let names = columns.pooled_slots().into_iter().map(|it| &columns.names[columns.sparse[it]]);
                (input.dims[0], "sparse column", names.collect())
            }
            _ => continue,
        };
        ensure!(
            found.len() == room,
            "the model's input {} takes {}, but the data has {} [{}]: choose them with --dense, --sparse and \
             --ignore",
            quoted(&input.name),
            counted(room, noun),
            found.len(),
            listed(found)
        );
    }
    Ok(())
}

//! From what each column of a table seems to hold to its part.

use anyhow::{Result, bail};
use oarlock_messages::{listed, note};

use crate::columns::roles::{Role, Roles};
use crate::options::Wanted;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Amounts,
    /// Amounts by which the label jumps, which shows that rows come in groups.
    GroupedAmounts,
    /// Dates or times, as amounts.
    Dates,
    Text,
    /// By their name or spelling.
    Ids,
    /// Only the label shows them to be ids.
    LikelyIds,
    /// Both the name or spelling and the label show it.
    CertainIds,
    RowIds,
}

impl Kind {
    pub fn may_have_keys(self) -> bool {
        matches!(self, Self::Text | Self::Ids | Self::LikelyIds | Self::CertainIds)
    }
}

/// Weighs each column's kind against the others' and the model's needs, and says what came of it.
pub fn settle(
    kinds: &[(usize, Kind)],
    names: &[String],
    roles: &mut Roles,
    wanted: Wanted,
) -> Result<Vec<usize>> {
    let having = |chosen: &[Kind]| -> Vec<usize> {
        kinds.iter().filter(|(_, kind)| chosen.contains(kind)).map(|&(column, _)| column).collect()
    };
    let shown = |columns: &[usize]| listed(columns.iter().map(|&column| &names[column]));
    // Where rows come in groups, as a patient's visits do, the label jumps with every trait of the group.
    // One trait beside an id, such as an item's price, does not yet show that.
    let likely = if having(&[Kind::GroupedAmounts]).len() < 2 { Kind::LikelyIds } else { Kind::CertainIds };
    let (text, mut row_ids) = (having(&[Kind::Text]), having(&[Kind::RowIds]));
    let mut ids = having(&[Kind::Ids, Kind::CertainIds, likely]);
    if wanted == Wanted::Mlp {
        let certain = having(&[Kind::CertainIds]);
        if !certain.is_empty() {
            bail!(
                "an mlp reads only amounts, but the columns {} hold ids on which the label depends: train on \
                 them with --model ctr, or name them in --ignore or --dense",
                shown(&certain)
            );
        }
        ids.clear();
    }
    let is_listed = |role| (0..names.len()).any(|column| roles.get(column) == Some(role));
    let has_sparse = is_listed(Role::Sparse) || ids.len() + text.len() > 0;
    if wanted == Wanted::Ctr && !has_sparse {
        ids = std::mem::take(&mut row_ids);
    } else if !kinds.is_empty() && row_ids.len() == kinds.len() && !has_sparse && !is_listed(Role::Dense) {
        bail!(
            "expected features, but {} differs in every row, as an id does: name it in --dense or --sparse \
             to train on it",
            shown(&row_ids)
        );
    }
    row_ids.iter().for_each(|&column| roles.set(column, Role::Ignored));
    let verdicts = [
        (&having(&[Kind::Dates]), "Read as dates or times"),
        (&text, "Sparse, as they hold text"),
        (&ids, "Sparse, as they hold ids (--dense reads them as amounts)"),
        (&row_ids, "Left out, as they name the rows (--dense or --sparse keeps them)"),
    ];
    for (columns, verdict) in verdicts.iter().filter(|(columns, _)| !columns.is_empty()) {
        note(format_args!("{verdict}: {}", shown(columns)));
    }
    ids.extend(text);
    ids.sort_unstable();
    Ok(ids)
}

//! LIBSVM's format: a label, then `index:value` for each feature that is not 0. Each index is read as a
//! dense slot of one value.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use oarlock_messages::note;
use serde::{Deserialize, Serialize};

use super::Slots;
use super::counting::count;
use super::line::{self, LABEL, Line, Slot};
use crate::cell::number::is_gap;
use crate::columns::binding::{self, Signature};
use crate::columns::effect::{Outcomes, PEERS};
use crate::columns::header::Header;
use crate::columns::roles::{Columns, Roles};
use crate::formats::Located;
use crate::limits;
use crate::options::{ColumnOptions, Format, Wanted};
use crate::text::blocks::Block;

/// The one sparse slot of data whose indices are read as ids.
pub const INDICES: &str = "indices";
const SAMPLE_LINES: usize = 5000;
/// Pixels and counts of words stay below this, and ids seldom do.
const LARGEST_COUNT: f64 = 255.0;
const LARGEST_GRADE: f64 = 10.0;
/// With fewer lines or features, a pattern may be chance.
const FEWEST_LINES: usize = 50;
const FEWEST_FEATURES: usize = 4;
/// Whole numbers past timestamps in milliseconds are hashes.
const SMALLEST_HASH: f64 = 1e13;

/// The indices that data has, up to one past the limit.
#[derive(Default, Serialize, Deserialize)]
struct Indices {
    found: BTreeSet<u64>,
    /// Whether there are values other than 0 and 1.
    has_amounts: bool,
}

impl Indices {
    fn is_wide(&self) -> bool {
        self.found.len() > limits::SLOTS
    }

    fn add(&mut self, index: u64) {
        if !self.is_wide() {
            self.found.insert(index);
        }
    }

    fn of_block(block: &Block) -> Result<Self> {
        let mut indices = Self::default();
        for line in line::lines(&block.text, block.first_line) {
            line.for_each_value(Format::Libsvm, |slot, value, _| {
                if let Some(index) = index_of(slot) {
                    indices.add(index);
                    indices.has_amounts |= !matches!(value.parse(), Ok(0.0 | 1.0));
                }
                Ok(())
            })?;
        }
        Ok(indices)
    }
}

fn index_of(slot: Slot) -> Option<u64> {
    if let Slot::Named(name) = slot { name.parse().ok() } else { None }
}

/// Finds the features of training data.
pub fn choose(
    Located { name, files, options: read, .. }: &Located,
    options: &ColumnOptions,
    wanted: Wanted,
    model: Signature,
) -> Result<Slots> {
    let choose_columns = |names: &[String], sparse: &[usize]| {
        let header = Header::of_slots(names);
        let mut roles = Roles::claim(&header, options, || Ok(Some(0)), wanted)?;
        binding::bind(&mut roles, model, |_| 1)?;
        let is_open = |slot: &usize| roles.inputs.is_empty() || roles.get(*slot).is_none();
        let sparse: Vec<_> = sparse.iter().copied().filter(is_open).collect();
        roles.finish(&sparse, true)
    };
    let indices = count(files, read.peers.as_deref(), Indices::of_block, |indices, block| {
        block.found.iter().for_each(|&index| indices.add(index));
        indices.has_amounts |= block.has_amounts;
        ensure!(
            !indices.is_wide() || !(indices.has_amounts || wanted.is_dense()),
            "this LIBSVM data has more than {} different indices, which is too wide to be dense: keep \
             fewer features, or make every value 1, so that a ctr model can read the indices as ids",
            limits::SLOTS
        );
        Ok(())
    })?;
    let (Some(&first), Some(&last)) = (indices.found.first(), indices.found.last()) else {
        bail!("{name}: found no rows of data with a feature");
    };
    if indices.is_wide() || wanted == Wanted::Ctr && !indices.has_amounts && options.sparse.is_empty() {
        note(format_args!("{name}: every value is 1, so the indices are read as ids"));
        let names = [LABEL, INDICES].map(String::from);
        let columns = choose_columns(&names, &[1])?;
        return Ok(Slots { format: Format::Libsvm, columns, widths: Vec::new(), padding_id: None });
    }
    // Other programs expect a feature for every index. Where most are unused, that would only take memory.
    let is_compact = last <= limits::SLOTS as u64
        && (matches!(wanted, Wanted::Dense | Wanted::AsWritten)
            || last < 1000 + 4 * indices.found.len() as u64);
    let used = if is_compact { (first.min(1)..=last).collect() } else { indices.found };
    let names: Vec<_> = [LABEL.to_owned()].into_iter().chain(used.iter().map(u64::to_string)).collect();
    let columns = choose_columns(&names, &[])?;
    Ok(Slots { format: Format::Libsvm, widths: vec![1; columns.features.len()], columns, padding_id: None })
}

/// Refuses new data that counts its indices from another start, which would shift every feature.
pub fn check_base(text: &str, columns: &Columns) -> Result<()> {
    let (lines, Some(last)) =
        (examples(text), columns.names.iter().filter_map(|name| name.parse::<u64>().ok()).max())
    else {
        return Ok(());
    };
    let has = |index: u64| lines.iter().flatten().any(|line| line.pairs.iter().any(|pair| pair.0 == index));
    let (own, other) = match columns.names.iter().any(|name| name == "0") {
        true if !has(0) && has(last.saturating_add(1)) => (1, 0),
        false if has(0) && !has(last) => (0, 1),
        _ => return Ok(()),
    };
    bail!(
        "its LIBSVM indices seem to count from {own}, but the training data's count from {other}: write both \
         alike, or pass --format libsvm if they are"
    )
}

struct Example<'a> {
    label: Option<&'a str>,
    pairs: Vec<(u64, f64)>,
}

/// The first lines; none for each that is not LIBSVM's.
fn examples(text: &str) -> Vec<Option<Example<'_>>> {
    fn example(line: Line<'_>) -> Option<Example<'_>> {
        let mut example = Example { label: None, pairs: Vec::new() };
        let read = line.for_each_value(Format::Libsvm, |slot, value, _| {
            match index_of(slot) {
                Some(index) => {
                    example.pairs.push((index, if is_gap(value) { f64::NAN } else { value.parse()? }))
                }
                None => example.label = Some(value),
            }
            Ok(())
        });
        read.ok().map(|_| example)
    }
    line::lines(text, 1).take(SAMPLE_LINES).map(example).collect()
}

/// Whether a file's first lines are LIBSVM's. `1 3:17 4:2` is also a line of `slot:id` and of `id:slot`, so
/// the values must show it.
pub fn recognises(name: &str, text: &str, wants_ids: bool) -> bool {
    let all = examples(text);
    let has_distinct_indices = |line: &&Example| {
        line.pairs.is_sorted_by(|a, b| a.0 < b.0)
            || line.pairs.iter().map(|pair| pair.0).collect::<BTreeSet<_>>().len() == line.pairs.len()
    };
    let lines: Vec<_> = all.iter().flatten().filter(|line| line.label.is_some()).collect();
    let pairs = || lines.iter().flat_map(|line| line.pairs.iter().copied());
    if 2 * lines.len() <= all.len() || pairs().next().is_none() {
        return false;
    }
    let name = name.to_lowercase();
    let is_named =
        [".libsvm", ".svm", ".svmlight"].iter().any(|end| name.trim_end_matches(".gz").ends_with(end));
    if is_named || line::sample(text).iter().any(|line| line.text.contains(" qid:")) {
        return true;
    }
    let has_hashes = pairs()
        .any(|(index, value)| index > u32::MAX.into() || value >= SMALLEST_HASH && value.fract() == 0.0);
    if wants_ids
        || has_hashes
        || 20 * lines.iter().copied().filter(has_distinct_indices).count() < 19 * lines.len()
    {
        return false;
    }
    let is_ordered = lines.iter().all(|line| line.pairs.is_sorted_by(|a, b| a.0 <= b.0));
    let has_fractions = pairs().any(|(_, value)| is_amount(value));
    if !has_fractions && (!is_ordered || names_slots_on_right(&lines)) {
        return false;
    }
    // Ids that always ascend, and change their slots, are indices.
    let has_indices =
        is_ordered && lines.len() >= FEWEST_LINES && matches!(super::guess(text), Ok(Some(Format::IdSlot)));
    has_indices || has_amounts(&lines)
}

/// Whether it cannot be an id.
fn is_amount(value: f64) -> bool {
    value < 0.0 || value.fract() > 0.0
}

/// In `id:slot`, an id always has the same slot, and slots follow each other as their ids do.
fn names_slots_on_right(lines: &[&Example]) -> bool {
    let (mut slot_of, mut pairs) = (BTreeMap::new(), 0);
    for &(id, slot) in lines.iter().flat_map(|line| &line.pairs) {
        pairs += 1;
        if *slot_of.entry(id).or_insert(slot) != slot {
            return false;
        }
    }
    let slots: BTreeSet<_> = slot_of.values().map(|slot| slot.to_bits()).collect();
    let is_ordered = lines.iter().all(|line| line.pairs.is_sorted_by(|a, b| a.1 <= b.1));
    slot_of.values().any(|&slot| slot != 1.0)
        && (is_ordered || pairs > 2 * slot_of.len() || slots.len() <= lines[0].pairs.len())
}

/// Whether the values behave as amounts, and not as the ids of `slot:id`.
fn has_amounts(lines: &[&Example]) -> bool {
    let mut features = BTreeMap::<_, Vec<_>>::new();
    for (row, line) in lines.iter().enumerate() {
        line.pairs.iter().for_each(|&(index, value)| features.entry(index).or_default().push((row, value)));
    }
    let (measured, mut whole): (Vec<_>, Vec<_>) =
        features.values().partition(|values| values.iter().any(|entry| is_amount(entry.1)));
    whole.retain(|values| values.iter().any(|entry| entry.1 > 1.0));
    if whole.is_empty() || features.len() > limits::SLOTS {
        return true;
    }
    let outcomes = Outcomes::new(&lines.iter().filter_map(|line| line.label).collect::<Vec<_>>());
    let column = |values: &[(usize, f64)]| {
        let mut column = vec![f64::NAN; lines.len()];
        values.iter().for_each(|&(row, value)| column[row] = value);
        column
    };
    // Among as many features as an image has, a few may jump by chance.
    let jumping = whole.iter().filter(|values| outcomes.jump_with(&column(values))).count();
    if jumping * PEERS > whole.len() || (jumping > 0 && whole.len() <= 4 * PEERS) {
        return false;
    }
    let values = || whole.iter().flat_map(|values| values.iter().map(|entry| entry.1));
    let has_gaps = |values: &&Vec<(usize, f64)>| 10 * values.len() < 9 * lines.len();
    let leaves_out_zeros =
        values().all(|value| value != 0.0) && features.values().any(|values| has_gaps(&values));
    let are_counts = leaves_out_zeros
        && values().all(|value| value <= LARGEST_COUNT)
        && values().any(|value| value == 1.0);
    let are_grades = values().all(|value| (1.0..=LARGEST_GRADE).contains(&value));
    are_counts
        || lines.len() >= FEWEST_LINES
            && features.len() >= FEWEST_FEATURES
            && (are_grades || leaves_out_zeros && features.values().all(|values| has_gaps(&values)))
        || measured.iter().any(has_gaps)
        || measured.len() > whole.len()
        || lines.iter().any(|line| line.label.is_some_and(|label| label.starts_with(['+', '-'])))
        || features.values().any(|values| outcomes.follow(&column(values)))
        || whole.iter().any(|values| outcomes.follow(&from_the_middle(column(values))))
}

/// Each value's distance from the mean, which the label follows if it peaks or dips there.
fn from_the_middle(values: Vec<f64>) -> Vec<f64> {
    let known = || values.iter().filter(|value| !value.is_nan());
    let mean = known().sum::<f64>() / known().count() as f64;
    values.iter().map(|value| (value - mean).abs()).collect()
}

//! How much each column matters, and how it was read.

use std::collections::{BTreeMap, HashSet};
use std::fmt::{self, Formatter};

use oarlock_data::{Category, Filling, Origin, ReadColumn, Schema, Temporal};

use super::text::{counted, first_of, name, number_to, whole_number};
use crate::insight::assessment::{Assessment, Importances};

const LISTED_IMPORTANCES: usize = 15;

pub fn importances(f: &mut Formatter<'_>, assessment: &Assessment) -> fmt::Result {
    let Assessment { importances: Importances { columns, rows }, scores, outcomes, .. } = assessment;
    // Squared units mean little to a reader, so they are shown as shares of the label's variance.
    let (measure, unit) = match scores.r2.and_then(|_| outcomes.guess()) {
        Some(guess) => ("Fall in R²", guess.loss),
        None => ("Rise in loss", 1.0),
    };
    let mut sorted = Vec::from_iter(columns);
    sorted.sort_by(|a, b| b.value.total_cmp(&a.value));
    let Some(largest) = sorted.first().map(|first| first.value.max(f64::MIN_POSITIVE)) else { return Ok(()) };
    write!(f, r#"<section><h3>What the model relies on</h3><table class="bars">"#)?;
    writeln!(f, r#"<tr><th>Column</th><th colspan="2" class="value">{measure} when shuffled</th></tr>"#)?;
    for importance in sorted.iter().take(LISTED_IMPORTANCES) {
        let (name, width) = (name(&importance.column), 100.0 * importance.value.max(0.0) / largest);
        write!(
            f,
            r#"<tr><th scope="row"><bdi>{name}</bdi></th><td><div style="width:{width:.1}%"></div></td>"#
        )?;
        writeln!(f, r#"<td class="value">{}</td></tr>"#, number_to(importance.value / unit, 3))?;
    }
    write!(f, r#"</table><p class="note">Each column in turn was shuffled among "#)?;
    match *rows {
        [fewest, most] if fewest == most => write!(f, "{}.", counted(most, "scored row"))?,
        [fewest, most] => write!(
            f,
            "{}, and the leading ones among {}.",
            counted(fewest, "scored row"),
            whole_number(most as u64)
        )?,
    }
    if let rest @ 1.. = sorted.len().saturating_sub(LISTED_IMPORTANCES) {
        write!(f, " Not shown: {} with less.", counted(rest, "column"))?;
    }
    writeln!(f, " Columns that tell the same thing share the credit, and none need be a cause.</p></section>")
}

/// In the order in which they are listed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reading {
    Label,
    Weight,
    Number,
    Date,
    Time,
    Category,
    List,
    Key,
    Unscaled,
    Tensor,
    Uninformative,
    Unread,
}

impl Reading {
    fn title(self) -> &'static str {
        match self {
            Self::Label => "The label",
            Self::Weight => "The rows' weights",
            Self::Number => "Numbers",
            Self::Date => "Dates",
            Self::Time => "Times of day",
            Self::Category => "Categories, with the number of values learnt",
            Self::List => "Lists, with the number of values learnt",
            Self::Key => "Ids or categories",
            Self::Unscaled => "Given to the model as they stand",
            Self::Tensor => "Tensors",
            Self::Uninformative => "Left out: the same in all rows, or different in every row",
            Self::Unread => "Left out: not among the model's inputs",
        }
    }
}

pub fn readings(f: &mut Formatter<'_>, schema: &Schema) -> fmt::Result {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (reading, column, levels) in all_readings(schema) {
        let levels = levels.map(|levels| format!(" <small>{}</small>", whole_number(levels as u64)));
        let entry = format!(
            r#"<span class="name"><bdi>{}</bdi>{}</span>"#,
            name(&column),
            levels.unwrap_or_default()
        );
        groups.entry(reading).or_default().push(entry);
    }
    if groups.is_empty() {
        return Ok(());
    }
    writeln!(f, r#"<section><h3>How the columns were read</h3><dl class="readings">"#)?;
    for (reading, names) in groups {
        writeln!(f, "<dt>{}</dt><dd>{}</dd>", reading.title(), first_of(&names))?;
    }
    writeln!(f, "</dl></section>")
}

/// Each column, with the number of its levels if it has any.
fn all_readings(schema: &Schema) -> Vec<(Reading, String, Option<usize>)> {
    let mut levels = BTreeMap::new();
    if let Some(features) = schema.features() {
        let lists = features.lists.iter().map(|list| (Reading::List, list));
        for (reading, Category { origin, levels: own, .. }) in
            lists.chain(features.categories.iter().map(|category| (Reading::Category, category)))
        {
            if let Origin::Sparse(slot) = origin {
                levels.insert(*slot, (reading, Some(own.len())));
            }
        }
    }
    let mut all = Vec::from_iter(schema.read_columns().into_iter().map(
        |ReadColumn { name, origin, temporal, .. }| {
            let (reading, levels) = match (origin, temporal) {
                (Origin::Sparse(slot), _) => levels.get(&slot).copied().unwrap_or((Reading::Key, None)),
                (_, Some(Temporal::Date)) => (Reading::Date, None),
                (_, Some(Temporal::Time)) => (Reading::Time, None),
                (_, None) => (Reading::Number, None),
            };
            (reading, name, levels)
        },
    ));

    let unscaled = schema.filled_inputs().iter().filter_map(|input| match input.filling {
        Filling::Column(column) => schema.column_name(column),
        _ => None,
    });
    let dense = if schema.features().is_some() { schema.dense_names() } else { Vec::new() };
    let others: [(_, Vec<&str>); 6] = [
        (Reading::Label, schema.label_name().into_iter().collect()),
        (Reading::Weight, schema.weight_name().into_iter().collect()),
        (Reading::Unscaled, unscaled.collect()),
        (Reading::Tensor, schema.tensor_names()),
        (Reading::Uninformative, dense.iter().map(String::as_str).chain(schema.slot_names()).collect()),
        (Reading::Unread, (0..).map_while(|column| schema.column_name(column)).collect()),
    ];
    // A slot of several numbers is read as `name[0]`, `name[1]` and so on.
    let slot = |name: &String| name.strip_suffix("[0]").map(String::from);
    let mut listed: HashSet<_> =
        all.iter().flat_map(|(_, name, _)| slot(name).into_iter().chain([name.clone()])).collect();
    for (reading, names) in others {
        let new = names.into_iter().filter(|&name| listed.insert(name.to_owned()));
        all.extend(new.map(|name| (reading, name.to_owned(), None)));
    }
    all
}

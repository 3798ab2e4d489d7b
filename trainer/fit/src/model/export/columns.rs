//! From a table's columns, as its file has them, to the features of the tabular model, as nodes.

use std::collections::{BTreeMap, HashMap, HashSet};

use oarlock_data::{Category, Features, NO_KEY, Origin, ReadColumn, Schema, TRUTH_SPELLINGS};
use oarlock_engine::{DType, Tensor};
use oarlock_onnx::{Builder, ColumnKind, Export};

use super::calendar;
use super::dates::{self, GAPS, Parsed};
use crate::model::LOGITS;

/// The model's inputs: one for each column that it reads.
pub struct Columns<'a> {
    features: &'a Features,
    inputs: Vec<(ReadColumn, String)>,
}

pub struct Fed {
    pub features: String,
    /// Each is 0, or NaN in a row whose date or truth value could not be read.
    pub faults: Vec<String>,
}

impl<'a> Columns<'a> {
    pub fn declare(
        export: &mut Export,
        schema: &Schema,
        features: &'a Features,
        weights: &[(String, Tensor)],
    ) -> Self {
        let mut taken =
            weights.iter().map(|(name, _)| name.clone()).chain([LOGITS.into(), String::new()]).collect();
        let declare = |column: ReadColumn| {
            let kind = match column.origin {
                Origin::Dense(_) if column.temporal.is_none() && !column.is_truth => ColumnKind::Number,
                origin if features.lists.iter().any(|list| list.origin == origin) => ColumnKind::List,
                _ => ColumnKind::Text,
            };
            let input = export.add_column(&column.name, kind, &mut taken);
            (column, input)
        };
        Self { features, inputs: schema.read_columns().into_iter().map(declare).collect() }
    }

    pub fn add_features(&self, builder: &mut Builder) -> Fed {
        let (mut values, mut faults) = (HashMap::new(), Vec::new());
        for (column, input) in &self.inputs {
            let parsed = match column.temporal {
                Some(temporal) => Some(dates::parse(builder, input, temporal, &column.dates)),
                None => column.is_truth.then(|| parse_truth(builder, input)),
            };
            let (value, fault) = parsed.map(|Parsed { value, fault }| (value, fault)).unzip();
            values.insert(column.origin, value.unwrap_or_else(|| input.clone()));
            faults.extend(fault);
        }
        let mut parts = self.add_numbers(builder, &values);
        for list in &self.features.lists {
            let (codes, axis) = (codes(builder, list, &values[&list.origin]), builder.ints(&[2]));
            let codes = builder.op("Unsqueeze", &[&codes, &axis]);
            let levels = builder.ints(&Vec::from_iter(1..=list.levels.len() as i64));
            let is_level = builder.op("Equal", &[&codes, &levels]);
            let (is_level, axis) = (builder.cast(&is_level, DType::F32), builder.ints(&[1]));
            let counts = builder.op_with("ReduceSum", &[&is_level, &axis], "keepdims", 0);
            parts.push(builder.op("Sign", &[&counts]));
        }
        for category in &self.features.categories {
            let codes = codes(builder, category, &values[&category.origin]);
            parts.push(builder.cast(&codes, DType::F32));
        }
        Fed { features: concat(builder, &parts), faults }
    }

    /// The scaled numbers, and then their flags.
    fn add_numbers(&self, builder: &mut Builder, values: &HashMap<Origin, String>) -> Vec<String> {
        let numbers = &self.features.numbers;
        let mut taken = Vec::new();
        for number in numbers {
            let value = &values[&Origin::Dense(number.column)];
            taken.push(match number.part {
                Some(part) => calendar::part(builder, value, part),
                None if number.is_log => {
                    let (one, magnitude) = (builder.doubles(&[], &[1.0]), builder.op("Abs", &[value]));
                    let shifted = builder.op("Add", &[&magnitude, &one]);
                    let (sign, logarithm) = (builder.op("Sign", &[value]), builder.op("Log", &[&shifted]));
                    builder.op("Mul", &[&sign, &logarithm])
                }
                None => value.clone(),
            });
        }
        if taken.is_empty() {
            return Vec::new();
        }
        let (dims, mut value) = ([numbers.len()], concat(builder, &taken));
        let (centres, spreads): (Vec<_>, Vec<_>) = numbers.iter().map(|it| (it.centre, it.spread)).unzip();
        for (op, constants) in [("Sub", centres), ("Div", spreads)] {
            let constants = builder.doubles(&dims, &constants);
            value = builder.op(op, &[&value, &constants]);
        }
        value = builder.cast(&value, DType::F32);
        let (is_missing, zero) = (builder.op("IsNaN", &[&value]), builder.constant(&[], &[0.0]));
        for (end, op) in ["Max", "Min"].into_iter().enumerate() {
            let bounds = builder.constant(&dims, &Vec::from_iter(numbers.iter().map(|it| it.bounds[end])));
            value = builder.op(op, &[&value, &bounds]);
        }
        let flagged: Vec<_> =
            (0..).zip(numbers).filter(|(_, it)| it.can_be_missing).map(|(at, _)| at).collect();
        let flags = (!flagged.is_empty()).then(|| {
            let flags = builder.cast(&is_missing, DType::F32);
            pick(builder, &flags, &flagged)
        });
        [builder.op("Where", &[&is_missing, &zero, &value])].into_iter().chain(flags).collect()
    }
}

/// Words such as `yes` and `False`, as 1 and 0.
fn parse_truth(builder: &mut Builder, text: &str) -> Parsed {
    let mut codes: BTreeMap<_, _> = NO_KEY.iter().chain(&GAPS).map(|&word| (word.to_owned(), 3)).collect();
    for (word, code) in TRUTH_SPELLINGS.iter().flat_map(|pair| pair.iter().zip(1..)) {
        let (first, rest) = word.split_at(word.ceil_char_boundary(1));
        codes.extend(
            [word.to_string(), word.to_uppercase(), first.to_uppercase() + rest].map(|word| (word, code)),
        );
    }
    let codes = builder.look_up_text(text, codes.into_iter().collect());
    let values = builder.doubles(&[4], &[f64::NAN, 0.0, 1.0, f64::NAN]);
    let faults = builder.constant(&[4], &[f32::NAN, 0.0, 0.0, 0.0]);
    Parsed {
        value: builder.op("Gather", &[&values, &codes]),
        fault: builder.op("Gather", &[&faults, &codes]),
    }
}

fn codes(builder: &mut Builder, category: &Category, values: &str) -> String {
    if let Origin::Dense(_) = category.origin {
        // The sum turns -0 into 0.
        let (narrow, zero) = (builder.cast(values, DType::F32), builder.constant(&[], &[0.0]));
        let narrow = builder.op("Add", &[&narrow, &zero]);
        let keys = category.levels.iter().filter_map(|level| level.key);
        return builder.look_up_number(&narrow, keys.map(|key| f32::from_bits(key as u32)).collect());
    }
    // One level's own text goes before another's possible spelling.
    let (levels, mut seen) = (category.levels.iter().zip(1..), HashSet::new());
    let own = levels.clone().map(|(level, code)| (level.text.clone(), code));
    let others = levels.flat_map(|(level, code)| level.spellings().into_iter().map(move |text| (text, code)));
    let aliases = category.aliases().into_iter().map(|(_, text, code)| (text, code as i64));
    let entries = own.chain(others).chain(aliases).filter(|(text, _)| seen.insert(text.clone()));
    builder.look_up_text(values, entries.collect())
}

/// These columns of a matrix.
pub fn pick(builder: &mut Builder, matrix: &str, columns: &[i64]) -> String {
    let columns = builder.ints(columns);
    builder.op_with("Gather", &[matrix, &columns], "axis", 1)
}

/// Matrices side by side.
pub fn concat(builder: &mut Builder, parts: &[String]) -> String {
    builder.op_with("Concat", &Vec::from_iter(parts.iter().map(String::as_str)), "axis", 1)
}

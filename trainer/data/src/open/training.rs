//! Opening the data of a new run, and fitting a schema to it.

use std::sync::Arc;

use anyhow::{Result, ensure};
use oarlock_messages::{ensure_usage, listed, note};

use super::features;
use super::matching::load_to_score;
use crate::columns::binding::Signature;
use crate::columns::names::names_classes;
use crate::formats::guess::{Prior, locate};
use crate::formats::idx::{self, Images, Split};
use crate::formats::slots::Slots;
use crate::formats::table::Tables;
use crate::formats::table::dialect::Dialect;
use crate::formats::tensors::Tensors;
use crate::formats::{Located, digits};
use crate::options::{ColumnOptions, DataOptions, Format, Loss, Scale, Wanted};
use crate::rows::labels::Labels;
use crate::rows::raw::{Held, RawRows};
use crate::rows::reader::Reader;
use crate::schema::scaling::Scaling;
use crate::schema::target::Target;
use crate::schema::{Hashing, Input, Schema};
use crate::source::survey::Survey;
use crate::source::windows::Source;

/// Beyond either, a table is more likely a click log or a set of images, which the other models suit.
const TABULAR_COLUMNS: usize = 2000;
const TABULAR_BYTES: u64 = 2 << 30;

const COLUMN_OPTIONS: &str = "--label, --dense, --sparse, --ignore and --weight";

/// The opened data of a run.
pub struct TrainingData {
    /// What the model reads and predicts.
    pub schema: Schema,
    /// The rows to train on.
    pub train: Source,
    /// The rows to score afterwards, if there are any.
    pub eval: Option<Source>,
}

/// The surveyed training rows, and the test split that comes with some data.
pub struct Splits {
    pub train: Survey,
    held_out: Option<Survey>,
}

/// Opens the training and evaluation data of a fresh model, and fits a schema to the former.
pub fn load_for_training(options: &DataOptions, loss: Option<Loss>, wanted: Wanted) -> Result<TrainingData> {
    let given = Target::given(options, loss)?;
    let (mut input, splits) = survey(options, loss, wanted, Signature::default())?;
    let has_classes = match &input {
        Input::Table { columns, .. } => columns.label.is_some_and(|at| names_classes(&columns.names[at])),
        other => matches!(other, Input::Images { .. }),
    };
    let loss = loss.or((has_classes || options.labels_are_classes).then_some(Loss::CrossEntropy));
    let train = &splits.train;
    let revisit = &|visit: &mut dyn FnMut(&RawRows)| train.revisit(visit);
    let choose = || Target::choose(&train.labels, &train.amounts, revisit, loss, &options.positive);
    let target = given.map_or_else(choose, Ok)?;
    let features =
        features::fit(&mut input, train, options.scale, target.class_names().is_empty())?.map(Arc::new);
    splits.finish(Schema { features, ..Schema::new(input, target) }, options)
}

/// What is wanted of these tables.
fn wanted_of_table(wanted: Wanted, data: &Located, tables: &Tables) -> Wanted {
    if wanted != Wanted::TabularIfFit {
        return wanted;
    }
    if data.format == Format::Criteo {
        return Wanted::ByData;
    }
    if tables.width() <= TABULAR_COLUMNS && tables.bytes() <= TABULAR_BYTES {
        return Wanted::Tabular;
    }
    note(
        "The table is too large for the tabular model to be the default; --model tabular chooses it all the same",
    );
    Wanted::ByData
}

/// The same for a model whose starting weights the user gives. They expect the labels as they are.
pub fn load_for_weights(options: &DataOptions, loss: Option<Loss>, wanted: Wanted) -> Result<TrainingData> {
    let given = Target::given(options, loss)?;
    let (input, splits) = survey(options, loss, wanted, Signature::default())?;
    let fit = || Target::fit(&splits.train.labels, loss.unwrap_or(Loss::CrossEntropy), &options.positive);
    let target = given.map_or_else(fit, Ok)?;
    let mut schema = Schema::new(input, target);
    schema.trust_constant_features();
    splits.finish(schema, options)
}

/// Chooses what the model will read of the training data, and surveys that.
pub fn survey(
    options: &DataOptions,
    loss: Option<Loss>,
    wanted: Wanted,
    model: Signature,
) -> Result<(Input, Splits)> {
    let (roles, labels) = (&options.roles, Labels::for_loss(loss));
    ensure_usage!(
        !wanted.is_dense() || roles.sparse.is_empty(),
        "--sparse needs --model ctr: this model reads only numbers"
    );
    ensure_usage!(
        !wanted.is_dense() || roles.share_keys.is_empty(),
        "--share-keys needs a model with a sparse table: this one reads only numbers"
    );
    let needs_columns = !model.inputs.is_empty() && !wanted.is_dense();
    let without_columns = || {
        format!(
            "the model reads {} by name, from a table, a slot file or a .safetensors file in --data; only one \
             with a single float input can read images",
            listed(model.inputs.iter().map(|input| &input.name))
        )
    };
    let scaling =
        |splits: &Splits| Scaling::new(options.scale.unwrap_or(Scale::Standard), &splits.train.moments);
    let Some(path) = &options.data else {
        ensure!(!needs_columns, without_columns());
        ensure_usage!(wanted != Wanted::Ctr, "a ctr model needs --data with sparse columns");
        let splits = Splits::of_digits(labels, options)?;
        let (columns, dialect) =
            (digits::columns(), Dialect { gives_texts: wanted == Wanted::Tabular, ..Dialect::default() });
        return Ok((Input::Table { columns, scaling: scaling(&splits), dialect }, splits));
    };
    let wants_ids = wanted == Wanted::Ctr
        || [&roles.sparse, &roles.dense, &roles.share_keys].iter().any(|it| !it.is_empty());
    let data = locate(path, &options.read, Prior { wants_ids, ..Prior::default() })?;
    let refuse_ctr = |files: &str| {
        ensure_usage!(wanted != Wanted::Ctr, "a ctr model needs sparse columns, which {files} do not have");
        anyhow::Ok(())
    };
    ensure_usage!(
        wanted != Wanted::Tabular || data.format.is_table(),
        "--model tabular needs a table, but {} is in the format {}",
        data.name,
        data.format
    );
    Ok(match data.format {
        Format::Idx => {
            check_options_for_images(options)?;
            ensure!(!needs_columns, without_columns());
            refuse_ctr("IDX files")?;
            let Images { shape, held } = idx::read(&data, Split::Train, labels)?;
            let splits = Splits::of_images(held, &data, &shape, options)?;
            (Input::Images { shape }, splits)
        }
        Format::Safetensors => {
            refuse_ctr("safetensors")?;
            let tensors = Tensors::choose(&data, options, None)?;
            let splits = Splits::of_files(tensors.reader(&data, labels, true)?, Hashing::ByRow, options)?;
            (Input::Tensors(tensors), splits)
        }
        Format::Multislot | Format::SlotId | Format::IdSlot | Format::Libsvm => {
            let wanted = if wanted == Wanted::TabularIfFit { Wanted::ByData } else { wanted };
            let slots = Slots::choose(&data, roles, wanted, model)?;
            let splits = Splits::of_files(slots.reader(&data, labels)?, Hashing::ByRow, options)?;
            (Input::Slots { slots, scaling: scaling(&splits) }, splits)
        }
        Format::Table | Format::Parquet | Format::Criteo => {
            let mut dialect = Dialect::new(options);
            let tables = Tables::open(&data, None, &dialect, true)?;
            let wanted = wanted_of_table(wanted, &data, &tables);
            dialect.gives_texts = wanted == Wanted::Tabular;
            let columns = tables.choose_columns(roles, &mut dialect, wanted, model)?;
            let splits =
                Splits::of_files(tables.reader(&columns, &dialect, labels)?, Hashing::ByRow, options)?;
            (Input::Table { columns, scaling: scaling(&splits), dialect }, splits)
        }
    })
}

impl Splits {
    /// Applies the options that only training data has. Evaluation data may lack the weights, but it may not.
    pub fn of_files(reader: Reader, hashing: Hashing, options: &DataOptions) -> Result<Self> {
        let name = &reader.name;
        ensure!(
            reader.has_weights || options.roles.weight.is_none(),
            "{name}: expected the column of --weight"
        );
        let kept_rows = options.shuffle_rows.map_or(usize::MAX, usize::from);
        let (reader, cancel) = (Reader { kept_rows, ..reader }, &options.read.cancel);
        let peers = options.read.peers.as_ref().filter(|_| hashing == Hashing::ByRow);
        let shared = peers.map(|peers| Survey::of_shares(&reader, &options.parsing(), peers, cancel));
        let train =
            shared.transpose()?.flatten().map_or_else(|| Survey::of_files(reader, hashing, cancel), Ok)?;
        Ok(Self { train, held_out: None })
    }

    pub fn of_digits(labels: Labels, options: &DataOptions) -> Result<Self> {
        ensure_usage!(options.roles == ColumnOptions::default(), "{COLUMN_OPTIONS} need a table in --data");
        ensure_usage!(
            !options.read.are_any() || options.eval_data.is_some(),
            "--format and the other options on the file format need --data"
        );
        let survey = |split| Survey::of_held(digits::read(split, labels)?, &options.read.cancel);
        Ok(Self { train: survey(Split::Train)?, held_out: Some(survey(Split::Test)?) })
    }

    /// Adds the folder's test split, if it has one and the options name no other.
    pub fn of_images(train: Held, folder: &Located, shape: &[usize], options: &DataOptions) -> Result<Self> {
        let (labels, cancel) = (train.rows.labels.kind, &options.read.cancel);
        let test = || Survey::of_held(idx::read_of_shape(folder, Split::Test, shape, labels)?, cancel);
        let is_wanted = options.eval_data.is_none() && idx::has_test_split(folder);
        Ok(Self { train: Survey::of_held(train, cancel)?, held_out: is_wanted.then(test).transpose()? })
    }

    /// Completes the schema with what the training rows showed, and opens the evaluation data under it.
    pub fn finish(self, mut schema: Schema, options: &DataOptions) -> Result<TrainingData> {
        schema.fitted_scaling().into_iter().for_each(|scaling| scaling.adopt_varying(&self.train.moments));
        if let Input::Table { dialect, .. } = &mut schema.input {
            dialect.gives_texts = false;
        }
        schema.encoding = schema.encoding.or(self.train.encoding);
        let train = self.train.into_source(&schema)?;
        let eval = match &options.eval_data {
            Some(path) => Some(load_to_score(&schema, path, &options.read, options.group.as_deref())?),
            None => self.held_out.map(|rows| rows.into_source(&schema)).transpose()?,
        };
        if options.group.is_some() && options.eval_data.is_none() {
            note("warning: --group only scores --eval-data, and there is none");
        }
        Ok(TrainingData { schema, train, eval })
    }
}

pub fn check_options_for_images(options: &DataOptions) -> Result<()> {
    ensure_usage!(
        options.roles == ColumnOptions::default(),
        "{COLUMN_OPTIONS} are for tables, not IDX files"
    );
    ensure_usage!(
        matches!(options.scale, None | Some(Scale::None)),
        "--scale is for tables: the pixels of IDX files are always divided by 255"
    );
    Ok(())
}

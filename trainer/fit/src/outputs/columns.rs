//! What a file of predictions holds, whatever its format.

use anyhow::{Context, Result, ensure};
use arrow_array::RecordBatch;
use arrow_schema::FieldRef;
use oarlock_data::KeptColumns;

use crate::model::Model;

const CHANGED: &str = "the data has changed while it was read";

/// What a model says of one row.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Prediction<'a> {
    /// The verdict of a classifier.
    Class {
        /// The most likely class, as a position in [`TrainedModel::classes`](crate::TrainedModel::classes).
        index: usize,
        /// The probability of each class.
        probabilities: &'a [f32],
    },
    /// An amount, in the label's own units.
    Amount(f64),
    /// An output of an ONNX model as it stands. One with its own loss predicts its first other output.
    Values(&'a [f32]),
}

/// A file that is being written.
pub trait Sink {
    fn add(&mut self, prediction: Prediction<'_>) -> Result<()>;

    fn finish(self: Box<Self>) -> Result<()>;
}

/// The model's columns.
pub enum Columns {
    /// The prediction, and the probability of each of these.
    Classes(Vec<String>),
    /// `is_narrow` if an `f32` has all the digits that the model gives.
    Amount {
        is_narrow: bool,
    },
    Output {
        name: String,
        width: usize,
        is_whole: bool,
    },
}

impl Columns {
    /// `output` is the name of the model's output, if that is taken as it stands.
    pub fn of(model: &Model, output: Option<&str>) -> Self {
        match (output, model.schema.class_names()) {
            (Some(name), _) => {
                let is_whole = model.network().is_some_and(|network| network.gives_whole_numbers());
                Self::Output { name: name.to_owned(), width: model.outputs(), is_whole }
            }
            (_, classes) if classes.is_empty() => Self::Amount {
                is_narrow: model.schema.amount_spread().is_none_or(|spread| spread.fits_f32()),
            },
            (_, classes) => Self::Classes(classes.into_iter().map(str::to_owned).collect()),
        }
    }

    pub fn names(&self) -> Vec<String> {
        match self {
            Self::Output { name, width: 1, .. } => vec![name.clone()],
            Self::Output { name, width, .. } => {
                (0..*width).map(|column| format!("{name}_{column}")).collect()
            }
            Self::Amount { .. } | Self::Classes(_) => {
                let probabilities = self.classes().iter().map(|class| format!("p_{class}"));
                ["prediction".to_owned()].into_iter().chain(probabilities).collect()
            }
        }
    }

    pub fn classes(&self) -> &[String] {
        if let Self::Classes(classes) = self { classes } else { &[] }
    }
}

/// A value of an output of whole numbers.
pub fn whole(value: f32) -> Result<i32> {
    /// An `f32` holds every whole number below this.
    const FIRST_ROUNDED: f32 = (1 << f32::MANTISSA_DIGITS) as f32;
    ensure!(
        value.abs() < FIRST_ROUNDED,
        "the output has whole numbers of 2^24 or more, which cannot be written exactly"
    );
    Ok(value as i32)
}

/// The kept columns, which are read in step with the predictions.
pub struct KeptRows(Option<KeptColumns>);

impl KeptRows {
    pub fn new(columns: Option<KeptColumns>) -> Self {
        Self(columns)
    }

    pub fn fields(&self) -> &[FieldRef] {
        self.0.as_ref().map_or(&[], |kept| kept.schema.fields())
    }

    /// The next rows, of which there must be some. None if no columns are kept.
    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        self.0.is_some().then(|| self.take()?.context(CHANGED)).transpose()
    }

    /// Fails unless all rows have been taken, and none of them is `unused`.
    pub fn finish(&mut self, unused: usize) -> Result<()> {
        ensure!(unused == 0 && self.take()?.is_none(), CHANGED);
        Ok(())
    }

    fn take(&mut self) -> Result<Option<RecordBatch>> {
        let has_rows = |batch: &Result<RecordBatch>| !matches!(batch, Ok(batch) if batch.num_rows() == 0);
        self.0.as_mut().and_then(|kept| kept.batches.find(has_rows)).transpose()
    }
}

//! `oarlock eval` and `oarlock predict`.

use anyhow::Result;
use oarlock_fit::TrainedModel;

use crate::cli::{EvalArguments, InferenceArguments, PredictArguments};
use crate::console::print_summary;

pub fn eval(EvalArguments { json, inference }: &EvalArguments) -> Result<()> {
    print_summary(&open(inference)?.evaluate(&inference.data, &inference.read.clone().into())?, *json)
}

pub fn predict(PredictArguments { out, inference }: &PredictArguments) -> Result<()> {
    open(inference)?.write_predictions(&inference.data, &inference.read.clone().into(), out)
}

fn open(arguments: &InferenceArguments) -> Result<TrainedModel> {
    TrainedModel::open(&arguments.run, &arguments.places.clone().into(), &arguments.storage.clone().into())
}

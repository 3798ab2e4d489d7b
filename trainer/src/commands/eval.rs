//! `oarlock eval`

use anyhow::Result;

use crate::cli::EvalArguments;
use crate::inference::Restored;
use crate::summary::{Summary, TableSummary};
use crate::{data, run_folder};

pub fn eval(arguments: &EvalArguments) -> Result<()> {
    let options = &arguments.inference;
    let mut restored = Restored::open(&options.run, options.places.runtime(0)?, &options.storage)?;
    let data = data::load(&restored.model.schema, &options.data, &options.read.plain(), true)?;
    restored.model.check_ids(&data)?;
    run_folder::open(&options.run)?.description.check_evaluation(&data)?;
    let eval = Some(restored.predictor()?.score(&data)?);
    Summary { training: None, eval, table: TableSummary::of(restored.store.as_ref())? }.print(arguments.json)
}

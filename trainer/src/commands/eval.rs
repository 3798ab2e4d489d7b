//! `oarlock eval`

use anyhow::Result;

use crate::cli::EvalArguments;
use crate::summary::Summary;
use crate::{data, inference};

pub fn eval(arguments: &EvalArguments) -> Result<()> {
    let options = &arguments.inference;
    let (model, mut runtime) = inference::restore(options)?;
    let data = data::load(&model.schema, &options.data, &options.read, true)?.whole()?;
    let scores = inference::score(&model, &mut runtime, data)?;
    Summary { training: None, eval: Some(scores) }.print(arguments.json)
}

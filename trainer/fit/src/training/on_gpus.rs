//! The tabular model on simulated GPUs.

use anyhow::Result;
use oarlock_cuda::Cuda;
use oarlock_cuda_sim::Simulator;
use oarlock_data::DataOptions;
use oarlock_engine::{PassKeys, Runtime, RuntimeBuilder};

use super::objective::Objective;
use super::plan::{Found, Plan};
use crate::config::Config;
use crate::model::Inputs;
use crate::ranks::Ranks;

#[test]
fn the_tabular_model_trains_as_on_the_cpu() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let row = |row: usize| {
        let size = if row.is_multiple_of(9) { String::new() } else { format!("{}.5", row * 7 % 31) };
        format!("{size},k{},s{},{}\n", row % 3, row % 60, u8::from(row * 7 % 31 > 12))
    };
    let path = folder.path().join("rows.csv");
    std::fs::write(&path, format!("size,kind,shop,label\n{}", (0..180).map(row).collect::<String>()))?;
    let (mut config, mut data) = (Config::default(), DataOptions::default());
    (config.model.model, data.data) = (Some("tabular:8,8".parse()?), Some(path.into()));
    let plan = Plan::new(&config, &data, &Ranks::Alone, Found::default())?;
    let inputs = Inputs::for_training(&plan.model, plan.train.whole()?, &mut PassKeys::new())?;

    let losses = |runtime: RuntimeBuilder| -> Result<Vec<f64>> {
        let (mut runtime, optimizer) = (runtime.build()?, plan.recipe.optimizer());
        let objective = Objective { model: &plan.model, has_weights: false, optimizer, configure: &|it| it };
        let (mut step, mut updates) =
            (objective.compile(&mut runtime, &plan.course, &Ranks::Alone)?, Vec::new());
        for batch in 0..6 {
            updates.extend(step.submit(
                &mut runtime,
                &inputs.feed().range(30 * batch..30 * batch + 30),
                false,
            )?);
        }
        Ok(updates.into_iter().chain(step.finish(&mut runtime)?).map(|update| update.loss).collect())
    };
    let (simulator, expected) = (Simulator::new(1, 0), losses(Runtime::builder().cpu_places(1))?);
    let found = losses(Runtime::builder().devices(Cuda::places([0, 0]).open_on(simulator.clone())?))?;
    assert!(expected[5] < 0.9 * expected[0] && simulator.counts().replays > 0, "{expected:?}");
    assert!(
        found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-3 * b),
        "{found:?}, not {expected:?}"
    );
    Ok(())
}

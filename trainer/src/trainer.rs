//! From the options to a compiled training step, with its model and data.

use anyhow::Result;
use oarlock_engine::{
    Compression, DType, OnNonFinite, Optimizer, Runtime, Strategy, TrainStep, Training, Var, VarType,
};

use crate::cli::{NonFiniteChoice, OptimizerChoice, StrategyChoice, TrainingOptions};
use crate::console::ensure_usage;
use crate::data::{self, Dataset, TrainingData};
use crate::model::{Model, ROW_WEIGHT};
use crate::ranks::Ranks;
use crate::weights;

pub struct Trainer {
    pub model: Model,
    pub runtime: Runtime,
    pub step: TrainStep,
}

impl Trainer {
    /// Loads the data and compiles the step. Gives the training and evaluation rows too.
    pub fn prepare(options: &TrainingOptions, ranks: &Ranks) -> Result<(Self, Dataset, Option<Dataset>)> {
        let TrainingData { schema, train, eval } =
            data::load_for_training(&options.data, Some(options.loss), data::Wanted::Dense)?;
        let (train, eval) = (train.whole()?, eval.map(|eval| eval.whole()).transpose()?);
        let model = Model { layers: options.model.clone(), loss: options.loss, schema };
        check_memory(&model, options, train.rows)?;

        let mut runtime = ranks.runtime(&options.places, options.seed)?;
        let mut program = runtime.program();
        let logits = model.add_logits(&mut program)?;
        let mut training = training(model.add_loss(&mut program, logits)?, options);
        if train.weights.is_some() {
            training = training.row_weights(program.input(ROW_WEIGHT, VarType::rows(DType::F32, []))?);
        }
        let step = runtime.compile_training(&program, &training)?;
        if let Some(path) = &options.init {
            weights::load(path, &model, &mut runtime)?;
        }
        Ok((Self { model, runtime, step }, train, eval))
    }
}

fn training(loss: Var, options: &TrainingOptions) -> Training {
    let mut training = Training::new(loss, optimizer(options))
        .merge_steps(options.merge_steps as usize)
        .fuse(!options.no_fuse)
        .strategy(match options.strategy {
            StrategyChoice::AllReduce => Strategy::AllReduce,
            StrategyChoice::Reduce => Strategy::Reduce,
        })
        .on_non_finite(match options.on_non_finite {
            NonFiniteChoice::Stop => OnNonFinite::Stop,
            NonFiniteChoice::Skip => OnNonFinite::Skip,
        });
    if let Some(norm) = options.clip_norm {
        training = training.clip_norm(norm);
    }
    if let Some(bytes) = options.bucket_bytes {
        training = training.bucket_bytes(bytes);
    }
    if let Some(sparsity) = options.dgc {
        let compression = Compression::top_k(sparsity).dense_updates(options.dgc_dense_steps);
        training = training.compress(compression.ramp_updates(options.dgc_ramp_steps));
    }
    training
}

/// The defaults are those of `torch.optim`.
fn optimizer(options: &TrainingOptions) -> Optimizer {
    let rate = |default| options.lr.unwrap_or(default);
    let optimizer = match options.optimizer {
        OptimizerChoice::Sgd => Optimizer::sgd(rate(0.001)).momentum(options.momentum.unwrap_or(0.0)),
        OptimizerChoice::Adagrad => Optimizer::adagrad(rate(0.01)),
        OptimizerChoice::Adam => Optimizer::adam(rate(0.001)),
        OptimizerChoice::Adamw => Optimizer::adamw(rate(0.001)),
    };
    match options.weight_decay {
        Some(decay) => optimizer.weight_decay(decay),
        None => optimizer,
    }
}

/// Refuses a step that cannot fit, since running out of memory ends the process without a word.
fn check_memory(model: &Model, options: &TrainingOptions, rows: usize) -> Result<()> {
    let Some(installed) = installed_memory() else { return Ok(()) };
    let places = options.places.count() as f64;
    let optimizer_values = match options.optimizer {
        OptimizerChoice::Sgd => f64::from(options.momentum > Some(0.0)),
        OptimizerChoice::Adagrad => 1.0,
        OptimizerChoice::Adam | OptimizerChoice::Adamw => 2.0,
    };
    let optimizer_copies = match options.strategy {
        StrategyChoice::AllReduce => places,
        StrategyChoice::Reduce => 1.0,
    };
    // Each place has the parameters and their gradients.
    let state = model.parameter_count() as f64 * (2.0 * places + optimizer_values * optimizer_copies);
    let row_values: usize = model.linear_layers().iter().map(|layer| layer.outputs).sum();
    let needed = (state + row_values as f64 * options.batch.min(rows) as f64) * size_of::<f32>() as f64;
    ensure_usage!(
        needed <= installed,
        "a step needs at least {:.1} GB of memory, and there is {:.1} GB: reduce --model, --places or --batch",
        needed / 1e9,
        installed / 1e9
    );
    Ok(())
}

/// Bytes of main memory, where the system tells.
fn installed_memory() -> Option<f64> {
    let text = std::fs::read_to_string("/proc/meminfo").ok()?;
    let kibibytes =
        text.lines().find_map(|line| line.strip_prefix("MemTotal:"))?.trim().strip_suffix(" kB")?;
    Some(kibibytes.parse::<f64>().ok()? * 1024.0)
}

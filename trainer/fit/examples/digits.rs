//! Trains on the built-in digits for at most a minute, and prints the accuracy after each epoch.
//!
//! Run it with `cargo run --release -p oarlock-fit --example digits`.

use std::time::Duration;

use anyhow::Result;
use oarlock_fit::config::OptimizerChoice;
use oarlock_fit::{Cancel, Config, DataOptions, Evaluation, Observer, fit};

struct Printer;

impl Observer for Printer {
    fn evaluated(&mut self, evaluation: &Evaluation) -> Result<()> {
        println!("epoch {}: {}", evaluation.epoch, evaluation.eval);
        Ok(())
    }
}

fn main() -> Result<()> {
    let mut config = Config::default();
    config.model.model = Some("mlp:64".parse()?);
    config.optimizer = Some(OptimizerChoice::Adamw);
    config.epochs = Some(10);
    config.eval_each_epoch = true;

    let cancel = Cancel::new();
    let deadline = cancel.clone();
    std::thread::spawn(move || {
        std::thread::sleep(Duration::from_secs(60));
        deadline.cancel();
    });

    let fitted = fit(&config, &DataOptions::default(), &mut Printer, &cancel)?;
    for (name, tensor) in fitted.model.weights()? {
        println!("{name}: {:?}", tensor.shape());
    }
    Ok(())
}

//! The one place where a step's strategy is chosen, and where settings that conflict are refused.

use anyhow::{Context, Result, ensure};
use oarlock_backend::SyncMode;
use oarlock_ir::Attributes;
use oarlock_ops::step::Sgd;

use super::compressed::Compressed;
use super::local::{AllReduce, NoReduce, Owners};
use super::servers::Servers;
use super::stages::UpdateStrategy;
use crate::passes::settings::{Strategy, Training};

pub(crate) fn choose_strategy(
    training: &Training,
    servers: Option<Servers>,
) -> Result<Box<dyn UpdateStrategy>> {
    if let Some(servers) = servers {
        ensure!(
            training.strategy == Strategy::AllReduce && training.compression.is_none(),
            "parameter servers take the place of a strategy, and do not compress: leave both at their defaults"
        );
        // In geo mode a rank makes its own updates, and meets the servers only between steps.
        return Ok(if servers.mode == SyncMode::Geo { Box::new(AllReduce) } else { Box::new(servers) });
    }
    if let Some(compression) = training.compression {
        let sgd = Sgd::of(&training.optimizer.to_op()?)
            .ok()
            .context("compression needs SGD, whose momentum it corrects")?;
        ensure!(training.strategy == Strategy::AllReduce, "compression needs the all-reduce strategy");
        ensure!(training.merge_steps == 1, "compression cannot be combined with merged steps");
        ensure!(
            training.clip_norm.is_none(),
            "compression cannot clip: no place learns the whole gradient's norm"
        );
        return Ok(Box::new(Compressed { compression, sgd, gradients: Vec::new() }));
    }
    Ok(match training.strategy {
        Strategy::AllReduce => Box::new(AllReduce),
        Strategy::Reduce => Box::new(Owners),
        Strategy::NoReduce => Box::new(NoReduce),
    })
}

//! Ranks on simulated GPUs, each in a thread. Those in processes of their own are in the binary's tests.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use oarlock_cuda_sim::Simulator;
use oarlock_rendezvous::Environment;

use super::*;
use crate::config::{Places, Rendezvous, SIMULATOR};
use crate::observer::{Progress, Start};

const STEPS: usize = 40;

/// Ends its thread after a step, without a word to the other ranks.
struct Mortal<'a> {
    last_step: usize,
    regroupings: &'a AtomicUsize,
}

impl Observer for Mortal<'_> {
    fn updated(&mut self, progress: &Progress) -> Result<()> {
        if progress.step == self.last_step {
            std::panic::resume_unwind(Box::new(()));
        }
        Ok(())
    }

    fn regrouped(&mut self, _: &Start) -> Result<()> {
        self.regroupings.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }
}

fn config(out: &Path) -> Config {
    let mut config = Config::default();
    (config.model.model, config.steps, config.batch) = ("mlp:4".parse().ok(), Some(STEPS), Some(12));
    config.run.out = Some(out.to_owned());
    config
}

fn losses(run: &Path) -> Vec<(u64, f64)> {
    let lines = std::fs::read_to_string(run.join("metrics.jsonl")).unwrap();
    let lines = lines.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    lines.filter_map(|line| line["step"].as_u64().zip(line["loss"].as_f64())).collect()
}

#[test]
fn ranks_on_gpus_outlive_the_first() -> Result<()> {
    SIMULATOR.get_or_init(|| Simulator::new(3, 0));
    let (folder, regroupings) = (tempfile::tempdir()?, AtomicUsize::new(0));
    let [table, unbroken, broken] = ["data.csv", "unbroken", "broken"].map(|name| folder.path().join(name));
    let rows =
        (0..60).map(|row| format!("{},{},{}\n", row * 7 % 11, row * 5 % 13, u8::from(row * 7 % 11 > 4)));
    std::fs::write(&table, format!("a,b,label\n{}", String::from_iter(rows)))?;
    let mut data = DataOptions::default();
    data.data = Some(table.into());
    crate::fit(&config(&unbroken), &data, &mut (), &Cancel::new())?;

    let as_rank = |rank: usize| {
        let mut config = config(&broken);
        (config.places.places, config.ranks.min_ranks) = (Some(Places::Cuda(vec![rank])), Some(2));
        config.ranks.rendezvous = Some(Rendezvous::Folder(folder.path().join("meet")));
        let variables = BTreeMap::from([("RANK", rank), ("WORLD_SIZE", 3)]);
        let environment = Environment::from_variables(|name| variables.get(name).map(usize::to_string))?;
        let job = Elastic::enter_as(&config, environment.unwrap(), 2)?;
        let observer = &mut Mortal { last_step: if rank == 0 { 17 } else { 0 }, regroupings: &regroupings };
        fit(&config, &data, &job, Caller { observer, cancel: &Cancel::new() }).map(drop)
    };
    std::thread::scope(|scope| {
        let [first, second, third] = [0, 1, 2].map(|rank| scope.spawn(move || as_rank(rank)));
        assert!(first.join().is_err());
        second.join().unwrap().and(third.join().unwrap())
    })?;
    assert!(regroupings.into_inner() >= 2);
    let (expected, found) = (losses(&unbroken), losses(&broken));
    assert_eq!((expected.len(), found.len()), (STEPS, STEPS));
    assert!(expected.iter().zip(&found).all(|(a, b)| a.0 == b.0 && (a.1 - b.1).abs() < 1e-4), "{found:?}");
    Ok(())
}

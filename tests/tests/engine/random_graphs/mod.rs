//! Random graphs get the bits of a plain interpreter, however they are stored and scheduled.

mod generate;
mod ops;
mod oracle;

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use generate::{CONDITIONS, Generated, Kind, generate};
use oarlock_engine::{Executable, Feed, Graph, OpFailure, Place, Runtime, RuntimeBuilder, Tensor, Value};
use ops::Script;
use oracle::{Values, interpret};
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::device::QueuedContext;

#[derive(Default)]
struct Tally {
    compared: usize,
    refused: usize,
    failed: usize,
}

struct Case {
    random: ChaCha8Rng,
    generated: Generated,
    runtime: Runtime,
    executable: Executable,
    script: Arc<Mutex<Script>>,
    /// What the scopes should hold.
    scopes: Values,
    /// An alias, the name whose storage it shares, and their place.
    aliases: Vec<(String, String, Place)>,
}

fn holds(found: &Value, expected: &[f32]) -> Result<bool> {
    let found = found.tensor()?;
    Ok(match found.as_slice::<u8>() {
        Ok(flag) => [f32::from(flag[0])] == expected,
        Err(_) => found.as_bytes() == Tensor::vector(expected.to_vec()).as_bytes(),
    })
}

impl Case {
    fn new(seed: u64, add_place: fn(RuntimeBuilder, &mut ChaCha8Rng) -> RuntimeBuilder) -> Result<Self> {
        let (mut random, script) = (ChaCha8Rng::seed_from_u64(seed), Arc::default());
        let generated = generate(&mut random)?;
        let builder = Runtime::builder()
            .registry(ops::registry(&script)?)
            .threads(1 + seed as usize % 8)
            .always_parallel(random.random_ratio(3, 4))
            .reuse_memory(random.random_ratio(7, 8));
        let runtime = (0..generated.graph.places())
            .fold(builder, |builder, _| add_place(builder, &mut random))
            .build()?;
        let executable = runtime.load(generated.graph.clone())?;
        Ok(Self {
            random,
            generated,
            runtime,
            executable,
            script,
            scopes: Values::new(),
            aliases: Vec::new(),
        })
    }

    /// New values, in new storage that is fused and shared in a new way.
    fn fill_scopes(&mut self) -> Result<()> {
        let (random, variables) = (&mut self.random, &self.generated.variables);
        let mut stored: Vec<_> =
            variables.iter().filter(|variable| variable.kind != Kind::Temporary).collect();
        stored.shuffle(random);
        self.aliases.clear();
        for place in Place::all(self.runtime.places()) {
            let mut scope = self.runtime.local_scope(place)?;
            for group in stored.chunks(*[1, 3, 9, 9].choose(random).unwrap()) {
                let mut values = Vec::new();
                for variable in group {
                    let elements: Vec<f32> =
                        (0..variable.len).map(|_| random.random_range(-2.0..2.0)).collect();
                    self.scopes.insert((variable.name.clone(), place), elements.clone());
                    values.push((&*variable.name, Tensor::vector(elements).into()));
                }
                scope.set_fused(&values)?;
            }
            for pair in
                variables.windows(2).filter(|pair| pair[1].kind == Kind::Alias && random.random_bool(0.7))
            {
                scope.share(&pair[1].name, &pair[0].name)?;
                self.aliases.push((pair[1].name.clone(), pair[0].name.clone(), place));
            }
        }
        self.follow_aliases();
        Ok(())
    }

    fn follow_aliases(&mut self) {
        for (alias, name, place) in self.aliases.clone() {
            self.scopes.insert((alias, place), self.scopes[&(name, place)].clone());
        }
    }

    /// Runs once, and says whether the scopes are fit for another run.
    fn run(&mut self, fetches: &[&str], tally: &mut Tally) -> Result<bool> {
        for name in CONDITIONS {
            let flag = self.random.random_bool(0.6);
            self.runtime.local_scope(Place(0))?.set(name, Tensor::flag(flag))?;
            self.scopes.insert((name.to_owned(), Place(0)), vec![f32::from(flag)]);
        }
        let graph = &self.generated.graph;
        let failure = (self.random.random_range(0..graph.ops().len()), self.random.random());
        let failure = self.random.random_ratio(1, 3).then_some(failure);
        *self.script.lock().unwrap() = Script { failure, ..Script::default() };

        let result = self.runtime.run(&self.executable, &Feed::new(), fetches);
        let script = std::mem::take(&mut *self.script.lock().unwrap());
        let fetched = match result {
            Ok(fetched) => fetched,
            Err(error) if script.has_failed => {
                let blamed = &error.downcast_ref::<OpFailure>().context("no op is blamed")?.op;
                ensure!(*blamed == format!("op{} (mix)", failure.unwrap().0), "the error is {error:#}");
                tally.failed += 1;
                return self.check_scopes(true).map(|()| false);
            }
            Err(error) if self.generated.reads_stale_storage && error.to_string().contains("overwrites") => {
                tally.refused += 1;
                return self.check_scopes(false).map(|()| true);
            }
            Err(error) => return Err(error),
        };
        ensure!(!script.has_failed, "a failure was swallowed");
        check_dummies(graph, &script.log)?;

        let written = interpret(graph, &self.scopes)?;
        for (name, place) in
            fetches.iter().flat_map(|&name| Place::all(graph.places()).map(move |place| (name, place)))
        {
            let key = (name.to_owned(), place);
            let expected = written.get(&key).map_or(self.scopes.get(&key), Option::as_ref);
            let agrees = match (fetched.on_place(name, place), expected) {
                (Ok(found), Some(expected)) => holds(found, expected)?,
                (found, expected) => found.is_err() && expected.is_none(),
            };
            ensure!(agrees, "the fetch of `{name}` differs on {place}");
        }
        let stored = written.into_iter().filter(|(key, _)| !graph.is_temporary(&key.0));
        self.scopes.extend(stored.map(|(key, value)| (key, value.unwrap())));
        self.follow_aliases();
        tally.compared += 1;
        self.check_scopes(false).map(|()| true)
    }

    fn check_scopes(&mut self, may_be_refused: bool) -> Result<()> {
        for ((name, place), expected) in &self.scopes {
            match self.runtime.local_scope(*place)?.get(name) {
                Err(error) if may_be_refused && error.to_string().contains("half updated") => {}
                found => ensure!(holds(&found?, expected)?, "`{name}` differs on {place}"),
            }
        }
        Ok(())
    }

    fn check(&mut self, tally: &mut Tally) -> Result<()> {
        let Generated { graph, variables, .. } = &self.generated;
        let has_value = |name: &String| {
            !graph.is_temporary(name)
                || Place::all(graph.places()).any(|place| !graph.versions(name, place).is_empty())
        };
        let names = variables.iter().map(|variable| variable.name.clone());
        let fetches: Vec<String> =
            names.filter(|name| has_value(name) && self.random.random_ratio(1, 3)).collect();
        let fetches: Vec<&str> = fetches.iter().map(String::as_str).collect();
        let mut is_fit = false;
        for run in 0..5 {
            if !is_fit || run == 3 {
                self.fill_scopes()?;
            }
            is_fit = self
                .run(if run == 2 { &[] } else { &fetches }, tally)
                .with_context(|| format!("run {run}"))?;
        }
        Ok(())
    }
}

/// The reader of a dummy starts only after its writer has ended.
fn check_dummies(graph: &Graph, log: &[usize]) -> Result<()> {
    for dummy in graph.vars().filter(|&var| graph.var(var).is_none()) {
        let writer = graph.writer(dummy).context("every dummy has a writer")?;
        let end = log.iter().rposition(|&salt| salt == writer.index());
        for reader in graph.readers(dummy) {
            let start = log.iter().position(|&salt| salt == reader.index());
            ensure!(start.is_none() || end < start, "{reader} did not wait for {writer}");
        }
    }
    Ok(())
}

fn check_seeds(
    seeds: std::ops::Range<u64>,
    add_place: fn(RuntimeBuilder, &mut ChaCha8Rng) -> RuntimeBuilder,
) -> Result<()> {
    let mut tally = Tally::default();
    for seed in seeds {
        let mut case = Case::new(seed, add_place)?;
        case.check(&mut tally).with_context(|| format!("seed {seed}:\n{}", case.generated.graph))?;
    }
    let Tally { compared, refused, failed } = tally;
    let is_varied = compared > 3 * (refused + failed) && refused > 0 && failed > compared / 20;
    ensure!(is_varied, "{compared} runs were compared, {refused} refused and {failed} failed");
    Ok(())
}

#[test]
fn cpu_places_match_the_interpreter() -> Result<()> {
    check_seeds(0..800, |builder, _| builder.cpu_places(1))
}

#[test]
fn asynchronous_and_mixed_places_match_the_interpreter() -> Result<()> {
    check_seeds(1000..1200, |builder, random| match random.random_range(0..100) {
        0..25 => builder.cpu_places(1),
        ordinal => builder.place(Arc::new(QueuedContext::new(ordinal))),
    })
}

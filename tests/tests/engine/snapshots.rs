//! Saving a step's state, and restoring it on other places.

use anyhow::Result;
use oarlock_engine::{
    BatchNorm, Compression, DType, Feed, Init, Ops, Optimizer, Runtime, Snapshot, Strategy, Tensor,
    TrainStep, Training, Var, VarType,
};
use oarlock_tests::assert_fails;

type Recipe = fn(Var) -> Training;

const ADAM: Recipe = |loss| Training::new(loss, Optimizer::adam(0.05).epsilon(1e-3));
const OWNED: Recipe = |loss| ADAM(loss).strategy(Strategy::Reduce);
const COMPRESSED: Recipe = |loss| {
    Training::new(loss, Optimizer::sgd(0.1).momentum(0.9)).compress(Compression::top_k(0.8).min_elements(10))
};

struct Job(Runtime, TrainStep);

impl Job {
    fn new(places: usize, recipe: Recipe) -> Result<Self> {
        let mut runtime = Runtime::builder().cpu_places(places).build()?;
        let mut program = runtime.program();
        let x = program.input("x", VarType::rows(DType::F32, [4]))?;
        let w = program.parameter("w", [4, 4], Init::GlorotUniform)?;
        let (scale, bias) = (
            program.parameter("scale", [4], Init::Constant(1.0))?,
            program.parameter("bias", [4], Init::Zeros)?,
        );
        let (mean, variance) = (
            program.buffer("mean", [4], Init::Zeros)?,
            program.buffer("variance", [4], Init::Constant(1.0))?,
        );
        let hidden = program.matmul(x, w)?;
        let hidden = program.batch_norm(hidden, BatchNorm::new(scale, bias, mean, variance))?;
        let dropped = program.dropout(hidden, 0.3)?;
        let training = recipe(program.squared_error(dropped, x)?);
        let step = runtime.compile_training(&program, &training)?;
        Ok(Self(runtime, step))
    }

    fn train(&mut self, steps: std::ops::Range<usize>) -> Result<Snapshot> {
        for step in steps {
            let x = Tensor::new([7, 4], (0..28).map(|at| ((at * at + step) as f32).sin()).collect())?;
            self.1.run(&mut self.0, &Feed::new().with("x", &x), &[])?;
        }
        self.1.save(&mut self.0)
    }

    fn restored(places: usize, recipe: Recipe, snapshot: &Snapshot) -> Result<Self> {
        let (mut job, bytes) = (Self::new(places, recipe)?, bytes_of(snapshot)?);
        job.1.restore(&mut job.0, &Snapshot::read(&bytes[..])?).map(|()| job)
    }
}

fn bytes_of(snapshot: &Snapshot) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    snapshot.write(&mut bytes).map(|()| bytes)
}

fn floats<'a>(snapshot: &'a Snapshot, name: &str) -> &'a [f32] {
    snapshot.get(name).unwrap().as_slice().unwrap()
}

#[test]
fn a_restored_step_goes_on_bit_for_bit() -> Result<()> {
    for recipe in [ADAM, OWNED, COMPRESSED] {
        let saved = Job::new(3, recipe)?.train(0..7)?;
        assert_eq!(Job::restored(3, recipe, &saved)?.train(7..20)?, Job::new(3, recipe)?.train(0..20)?);
    }
    Ok(())
}

#[test]
fn other_places_and_strategies_take_the_same_state() -> Result<()> {
    let mut first = Job::new(4, OWNED)?;
    let (saved, expected) = (first.train(0..7)?, first.train(7..12)?);
    for (places, recipe) in [(3, OWNED), (1, ADAM), (2, ADAM)] {
        let mut job = Job::restored(places, recipe, &saved)?;
        assert_eq!(job.train(7..7)?, saved);
        let found = job.train(7..12)?;
        for name in ["w", "mean", "variance"] {
            assert!(
                floats(&found, name).iter().zip(floats(&expected, name)).all(|(a, b)| (a - b).abs() < 1e-4)
            );
        }
    }
    Ok(())
}

#[test]
fn what_compression_held_back_survives_fewer_places() -> Result<()> {
    let saved = Job::new(3, COMPRESSED)?.train(0..5)?;
    let unsent = floats(&saved, "w@train.unsent");
    let sums: Vec<f32> = (0..16).map(|at| unsent[at] + unsent[16 + at] + unsent[32 + at]).collect();
    assert!(sums.iter().any(|&sum| sum != 0.0));
    assert_eq!(floats(&Job::restored(1, COMPRESSED, &saved)?.train(5..5)?, "w@train.unsent"), sums);
    Ok(())
}

#[test]
fn damaged_or_foreign_state_is_refused_and_changes_nothing() -> Result<()> {
    let mut job = Job::new(2, ADAM)?;
    let (mut early, late) = (job.train(0..1)?, job.train(1..3)?);
    let bytes = bytes_of(&early)?;
    for at in 0..bytes.len() {
        let mut flipped = bytes.clone();
        flipped[at] ^= 1 << (at % 8);
        assert!(Snapshot::read(&flipped[..]).is_err() && Snapshot::read(&bytes[..at]).is_err(), "byte {at}");
    }
    early.remove("w@train.second_moment");
    assert_fails(job.1.restore(&mut job.0, &early), &["no `w@train.second_moment`"]);
    early.insert("w@train.second_moment", Tensor::scalar(0f32));
    assert_fails(job.1.restore(&mut job.0, &early), &["f32[4, 4]", "f32[]"]);
    assert_eq!(job.train(3..3)?, late);
    Ok(())
}

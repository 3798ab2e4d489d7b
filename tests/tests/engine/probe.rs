//! The smallest model: one weight that starts at 0, and a row's loss is `w * x`. With SGD at rate 1,
//! a step subtracts the mean of `x`.

use anyhow::Result;
use oarlock_engine::{
    DType, Feed, Init, Ops, Optimizer, Place, Program, Runtime, Tensor, TrainStep, Training, Update, Var,
    VarType,
};
use oarlock_tests::models::agreed_weights;
use oarlock_tests::values::floats;

pub struct Probe {
    pub runtime: Runtime,
    pub step: TrainStep,
    program: Program,
}

impl Probe {
    pub fn new(places: usize, configure: impl FnOnce(Training) -> Training) -> Result<Self> {
        Self::with(places, |_, loss| Ok(configure(Training::new(loss, Optimizer::sgd(1.0)))))
    }

    pub fn with(places: usize, training: impl FnOnce(&mut Program, Var) -> Result<Training>) -> Result<Self> {
        let mut runtime = Runtime::builder().cpu_places(places).build()?;
        let mut program = runtime.program();
        let x = program.input("x", VarType::rows(DType::F32, []))?;
        let loss = program.parameter("w", [], Init::Zeros).and_then(|w| program.mul(x, w))?;
        let training = training(&mut program, loss)?;
        Ok(Self { step: runtime.compile_training(&program, &training)?, runtime, program })
    }

    pub fn train(&mut self, x: &[f32]) -> Result<Option<Update>> {
        self.run(&Feed::new().with("x", &Tensor::vector(x.to_vec())))
    }

    pub fn run(&mut self, feed: &Feed<'_>) -> Result<Option<Update>> {
        Ok(self.step.run(&mut self.runtime, feed, &[])?.update())
    }

    /// The weight, on which all places must agree.
    pub fn w(&mut self) -> Result<f32> {
        Ok(agreed_weights(&mut self.runtime, &self.program)?[0])
    }

    pub fn read(&mut self, name: &str, place: Place) -> Result<Vec<f32>> {
        Ok(floats(self.runtime.local_scope(place)?.get(name)?.tensor()?).to_vec())
    }
}

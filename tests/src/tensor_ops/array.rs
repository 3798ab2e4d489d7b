//! An oracle's tensor, addressed by index, and a way to run one op against it.

use anyhow::Result;
use oarlock_engine::{Feed, Program, Tensor, Var, VarType};

use crate::Backend;
use crate::values::floats;

/// The rows of every batch here.
pub const ROWS: usize = 5;

#[derive(Clone, Debug)]
pub struct Array {
    pub shape: Vec<usize>,
    pub values: Vec<f64>,
}

/// Every index of a shape, in order.
pub fn indices(shape: &[usize]) -> Vec<Vec<usize>> {
    shape.iter().fold(vec![Vec::new()], |starts, &dim| {
        starts.iter().flat_map(|start| (0..dim).map(move |last| [&start[..], &[last]].concat())).collect()
    })
}

impl Array {
    pub fn from_fn(shape: &[usize], element: impl Fn(&[usize]) -> f64) -> Self {
        Self { shape: shape.to_vec(), values: indices(shape).iter().map(|index| element(index)).collect() }
    }

    /// Uneven values between -2 and 2 that `f32` holds exactly, none of them 0.
    pub fn sample(shape: &[usize], seed: usize) -> Self {
        let value = |index: usize| (((index + 1) * (index + 7 * seed + 3) % 127) as f64 - 63.5) / 32.0;
        Self { shape: shape.to_vec(), values: (0..shape.iter().product()).map(value).collect() }
    }

    pub fn map(&self, function: impl Fn(f64) -> f64) -> Self {
        Self { shape: self.shape.clone(), values: self.values.iter().copied().map(function).collect() }
    }

    /// The element that broadcasting pairs with `index`.
    pub fn at(&self, index: &[usize]) -> f64 {
        let own = &index[index.len() - self.shape.len()..];
        self.values[own.iter().zip(&self.shape).fold(0, |flat, (&at, &dim)| flat * dim + at % dim)]
    }

    /// The elements whose index differs from `index` only on `axes`.
    pub fn across(&self, index: &[usize], axes: &[usize]) -> Vec<f64> {
        let agrees = |other: &&Vec<usize>| {
            (0..index.len()).all(|axis| axes.contains(&axis) || other[axis] == index[axis])
        };
        indices(&self.shape).iter().filter(agrees).map(|other| self.at(other)).collect()
    }

    pub fn tensor(&self) -> Tensor {
        Tensor::new(&self.shape, self.values.iter().map(|&value| value as f32).collect())
            .expect("the shape is filled")
    }

    #[track_caller]
    pub fn assert_is(&self, found: &Tensor, case: &str) {
        assert_eq!(found.shape(), self.shape, "{case}");
        for (index, (&found, &expected)) in floats(found).iter().zip(&self.values).enumerate() {
            let is_close = (f64::from(found) - expected).abs() <= 1e-5 * (1.0 + expected.abs());
            assert!(is_close, "{case}: element {index} is {found}, not {expected}");
        }
    }
}

/// Runs `op` on three places with uneven shares, one of them empty. An input whose axis 0 has
/// [`ROWS`] entries is the batch.
pub fn evaluate(
    backend: Backend<'_>,
    inputs: &[Tensor],
    op: impl Fn(&mut Program, &[Var]) -> Result<Var>,
) -> Result<Tensor> {
    let mut runtime = backend(3).threads(1).build()?;
    let mut program = runtime.program();
    let names: Vec<String> = (0..inputs.len()).map(|index| format!("input{index}")).collect();
    let (mut feed, mut vars) = (Feed::new(), Vec::new());
    for (name, tensor) in names.iter().zip(inputs) {
        feed = feed.with(name, tensor);
        let ty = match tensor.shape() {
            [ROWS, dims @ ..] => {
                feed = feed.split(&[3, 0, 2]);
                VarType::rows(tensor.dtype(), dims)
            }
            shape => VarType::fixed(tensor.dtype(), shape),
        };
        vars.push(program.input(name, ty)?);
    }
    let result = op(&mut program, &vars)?;
    program.name(result, "result")?;
    let executable = runtime.compile(&program)?;
    Ok(runtime.run(&executable, &feed, &["result"])?.tensor("result")?.clone())
}

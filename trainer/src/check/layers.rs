//! The check's models that use the general tensor ops.

use anyhow::Result;
use oarlock_engine::{BatchNorm, DType, IndexOps, Init, NoiseOps, Ops, Order, Program, Scatter, Tensor, Var};

use super::kernels::{FEATURES, Net};

impl Net {
    fn buffer(&mut self, len: usize, start: f32) -> Result<Var> {
        let name = self.next_name();
        self.program.buffer(&name, [len], Init::Constant(start))
    }

    pub(super) fn projection(&mut self, outputs: usize) -> Result<Var> {
        let weight = self.parameter(&[FEATURES, outputs])?;
        self.program.matmul(self.x, weight)
    }

    pub(super) fn attention(&mut self) -> Result<Var> {
        let (flat, weight) = (self.projection(15)?, self.parameter(&[3, 9])?);
        let norm = BatchNorm::new(
            self.parameter(&[5])?,
            self.parameter(&[5])?,
            self.buffer(5, 0.0)?,
            self.buffer(5, 1.0)?,
        );
        let program = &mut self.program;
        let fields = program.reshape(flat, &[5, 3]).and_then(|fields| program.batch_norm(fields, norm))?;
        let parts = program.matmul(fields, weight).and_then(|all| program.split(all, -1, &[3; 3]))?;
        let scores = program.matmul_transposed(parts[0], parts[1], [false, true])?;
        let shares = program.softmax(scores, -1).and_then(|shares| program.dropout(shares, 0.2))?;
        let mixed = program.matmul(shares, parts[2]).and_then(|mixed| program.concat(&[mixed, fields], 1))?;
        let normal = program.layer_norm(mixed, 1, 0.01).and_then(|normal| program.log_softmax(normal, 1))?;
        let picks = program.constant(&Tensor::vector(vec![-1, 0, 4, 0]))?;
        let logits =
            program.gather(normal, picks, 1).and_then(|picked| program.reduce_mean(picked, &[1], false))?;
        program.cross_entropy(logits, self.class)
    }

    pub(super) fn positions(&mut self) -> Result<Var> {
        let (values, program) = (self.projection(FEATURES)?, &mut self.program);
        // The orders are those of the data, since rounding could turn two computed values round.
        let order = program.argsort(self.x, 1, Order::Ascending)?;
        let (_, largest) = program.top_k(self.x, 1, 3, Order::Descending)?;
        let noisy = program.add_normal_noise(values).and_then(|noisy| program.add_uniform_noise(noisy))?;
        let sums =
            program.gather_elements(noisy, order, 1).and_then(|sorted| program.cumsum(sorted, 1, false))?;
        let picked = program.gather_elements(values, largest, 1)?;
        let mixed = program.scatter_elements(sums, largest, picked, 1, Scatter::Replace)?;
        let logits = program.slice(mixed, 1, 0, 3, 1)?;
        program.cross_entropy(logits, self.class)
    }

    pub(super) fn functions(&mut self) -> Result<Var> {
        let (x, exponents) = (self.projection(3)?, self.parameter(&[3])?);
        let program = &mut self.program;
        let (one, positive) = (program.constant(&Tensor::scalar(1i64))?, program.exp(x)?);
        let is_low = program.sub(self.class, one).and_then(|shifted| program.less(shifted, one))?;
        let is_low = program.reshape(is_low, &[1])?;
        let mut terms = vec![
            program.pow(positive, exponents)?,
            program.div(x, positive)?,
            program.minimum(x, exponents)?,
            program.select(is_low, x, exponents)?,
            program.cast(is_low, DType::F32)?,
            program.leaky_relu(x, 0.1)?,
            program.clip(x, -0.5, 0.5)?,
        ];
        for function in [Program::abs, Program::erf, Program::gelu, Program::gelu_tanh] {
            terms.push(function(program, x)?);
        }
        for function in [Program::log, Program::sqrt, Program::reciprocal] {
            terms.push(function(program, positive)?);
        }
        let total = terms.into_iter().try_fold(x, |total, term| program.add(total, term))?;
        let logits = program.scale(total, 0.1)?;
        program.cross_entropy(logits, self.class)
    }
}

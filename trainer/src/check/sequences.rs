//! The check's models that slide a window, or go step by step.

use anyhow::Result;
use oarlock_engine::{Cell, Conv, DType, Ops, Recurrent, Var, Window};

use super::kernels::{FEATURES, Net};

impl Net {
    /// The features, mixed into these dimensions.
    fn spread(&mut self, dims: &[usize]) -> Result<Var> {
        let weight = self.parameter(&[FEATURES, dims.iter().product()])?;
        let flat = self.program.matmul(self.x, weight).and_then(|sums| self.program.tanh(sums))?;
        self.program.reshape(flat, dims)
    }

    pub(super) fn convolutions(&mut self) -> Result<Var> {
        let images = self.spread(&[4, 5, 6])?;
        let window = Window::new(&[2, 3]).strides(&[2, 1]).dilations(&[1, 2]).padding(&[1, 2], &[0, 1]);
        let down =
            Conv::new(self.parameter(&[6, 2, 2, 3])?, window.clone()).bias(self.parameter(&[6])?).groups(2);
        let up = Conv::new(self.parameter(&[6, 3, 2, 3])?, window.clone()).bias(self.parameter(&[3])?);
        let program = &mut self.program;
        let small = program.conv(images, &down).and_then(|sums| program.tanh(sums))?;
        let large = program.conv_transpose(small, &up, &[1, 0])?;
        let greatest = program.max_pool(large, &window)?;
        let means = program.average_pool(greatest, &window.ceil_mode(true), false)?;
        let logits = program.reduce_mean(means, &[2, 3], false)?;
        program.cross_entropy(logits, self.class)
    }

    pub(super) fn recurrences(&mut self) -> Result<Var> {
        let (mut x, mut logits) = (self.spread(&[3, 3])?, self.spread(&[3])?);
        let lengths = self.program.cast(self.class, DType::I32)?;
        for (index, cell) in
            [Cell::Relu, Cell::Lstm, Cell::Gru, Cell::GruResetFirst, Cell::Tanh].into_iter().enumerate()
        {
            let width = 3 * cell.gates();
            let layer = Recurrent::new(cell, self.parameter(&[width, 3])?, self.parameter(&[width, 3])?);
            let layer = layer.biases(self.parameter(&[width])?, self.parameter(&[width])?).initial(logits);
            let layer = if index % 2 == 1 { layer.lengths(lengths).reversed(true) } else { layer };
            let states = self.program.recurrent(x, layer)?;
            (x, logits) = (states.all, states.memory.unwrap_or(states.last));
        }
        self.program.cross_entropy(logits, self.class)
    }
}

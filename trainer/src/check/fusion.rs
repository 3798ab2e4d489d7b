//! The models that a GPU trains with generated kernels, cuBLASLt's epilogues and tensor cores.

use anyhow::Result;
use oarlock_engine::{Op, Ops, Optimizer, Precision, Program, Tensor, Training, Var};

use super::kernels::{self, Case, FEATURES, Net, compare};
use super::{Report, Rig};

/// A difference in a last bit can round a factor to another bf16.
const BF16_SLACK: f64 = 30.0;
/// Too large for a generated kernel.
const LARGE_LAYERS: &[usize] = &[131, 127, 3];

fn in_f32(loss: Var) -> Training {
    Training::new(loss, Optimizer::sgd(0.02))
}

fn in_bf16(loss: Var) -> Training {
    in_f32(loss).precision(Precision::Bf16)
}

const CASES: &[Case] = &[
    Case {
        name: "fused: small layers, many rows",
        rows: 1237,
        loss: |net| net.classifier(&[33, 3], Program::tanh),
        training: in_f32,
    },
    Case {
        name: "fused: attention, normalisation, dropout",
        rows: 11,
        loss: Net::attention,
        training: in_f32,
    },
    Case {
        name: "fused: a long attention, a wide layer norm",
        rows: 3,
        loss: Net::long_attention,
        training: in_f32,
    },
    Case { name: "fused: broadcasting, functions, masks", rows: 31, loss: Net::functions, training: in_f32 },
    Case {
        name: "products with a bias, a relu or a mask",
        rows: 9,
        loss: Net::masked_layers,
        training: in_f32,
    },
];

const BF16_CASES: &[Case] = &[
    Case {
        name: "bf16: large layers",
        rows: 9,
        loss: |net| net.classifier(LARGE_LAYERS, Program::relu),
        training: in_bf16,
    },
    Case {
        name: "bf16: fused attention",
        rows: 3,
        loss: |net| net.self_attention(19, 18),
        training: in_bf16,
    },
];

impl Net {
    fn long_attention(&mut self) -> Result<Var> {
        self.self_attention(111, 3)
    }

    fn self_attention(&mut self, positions: usize, width: usize) -> Result<Var> {
        let (flat, program) = (self.projection(positions * width)?, &mut self.program);
        let x = program.scale(flat, 0.3).and_then(|x| program.reshape(x, &[positions, width]))?;
        let scores =
            program.matmul_transposed(x, x, [false, true]).and_then(|scores| program.scale(scores, 2.0))?;
        let mixed = program.softmax(scores, -1).and_then(|shares| program.matmul(shares, x))?;
        let normal = program
            .reshape(mixed, &[positions * width])
            .and_then(|flat| program.layer_norm(flat, 1, 0.01))?;
        program.cross_entropy(normal, self.class)
    }

    /// No pass makes a product with a mask for a GPU, but its kernel is also what stands in for an epilogue.
    fn masked_layers(&mut self) -> Result<Var> {
        const COPIES: usize = 101;
        let weights =
            (0..COPIES * FEATURES * FEATURES).map(|index| (index % 7) as f32 / 300.0 - 0.01).collect();
        let weight = self.program.constant(&Tensor::new([COPIES * FEATURES, FEATURES], weights)?)?;
        let wide = self.program.concat(&[self.x; COPIES], 1)?;
        self.x =
            self.program.apply(Op::new("oarlock.product").with("masked", true), &[wide, weight, self.x])?;
        self.classifier(LARGE_LAYERS, Program::relu)
    }
}

pub(super) fn verify(rig: &mut Rig, report: Report<'_>) -> Result<()> {
    let cases = CASES.iter().map(|case| (case, 1.0)).chain(BF16_CASES.iter().map(|case| (case, BF16_SLACK)));
    cases
        .zip(kernels::CASES.len()..)
        .try_for_each(|((case, slack), number)| report(case.name, compare(rig, case, number, slack)))
}

//! From a row's features to the inputs that all members share. Nothing here trains.

use std::ops::Range;

use anyhow::Result;
use oarlock_data::Features;
use oarlock_engine::{DType, Ops, Program, Tensor, Var};

/// A number is smoothly clipped to this many spreads from its centre.
pub const CLIP: f32 = 3.0;

/// How far a number has come between two of its knots, less how far its centre has.
#[derive(Default)]
pub struct Ramps {
    pub sources: Vec<i64>,
    pub lows: Vec<f32>,
    pub highs: Vec<f32>,
    pub centres: Vec<f32>,
    pub slopes: Vec<f32>,
}

/// Whether a category has one level, less that level's share. A value without a level gives 0, as the mean row does.
#[derive(Default)]
pub struct Levels {
    pub sources: Vec<i64>,
    pub codes: Vec<f32>,
    pub shares: Vec<f32>,
}

/// The categories whose codes pick rows of one embedding.
#[derive(Default)]
pub struct Embedded {
    pub sources: Vec<i64>,
    pub first_rows: Vec<i64>,
    pub rows: usize,
}

/// The inputs are the numbers clipped, the numbers standardised, the ramps, the flags and the levels.
/// A `source` is a position among the features.
pub struct Expansion {
    pub means: Vec<f32>,
    pub deviations: Vec<f32>,
    /// The least and the greatest that each standardised number may be.
    pub reaches: [Vec<f32>; 2],
    pub ramps: Ramps,
    pub flags: Range<usize>,
    pub levels: Levels,
    pub embedded: Embedded,
    /// How many of the first run's inputs are far from 0 in a row.
    active: usize,
}

/// The values of an [`Expansion`] in a program.
pub struct Inputs {
    pub dense: Var,
    /// The rows of the embedding, if there is one.
    pub ids: Option<Var>,
    pub gains: Var,
    pub direct_gains: Var,
}

impl Expansion {
    pub fn new(features: &Features) -> Self {
        let (mut ramps, mut levels, mut embedded) =
            (Ramps::default(), Levels::default(), Embedded::default());
        for (number, source) in features.numbers.iter().zip(0..) {
            for &[low, high] in number.knots.array_windows() {
                ramps.sources.push(source);
                ramps.lows.push(low);
                ramps.highs.push(high);
                ramps.centres.push(0f32.clamp(low, high));
                ramps.slopes.push(1.0 / (high - low));
            }
        }
        for (category, source) in features.categories.iter().zip(features.first_code() as i64..) {
            if category.is_embedded {
                embedded.sources.push(source);
                embedded.first_rows.push(embedded.rows as i64);
                embedded.rows += 1 + category.levels.len();
                continue;
            }
            for (level, code) in category.levels.iter().zip(1..=u16::MAX) {
                levels.sources.push(source);
                levels.codes.push(code.into());
                levels.shares.push(level.share);
            }
        }
        let (means, deviations) = features.numbers.iter().map(|it| (it.moments[0], it.moments[1])).unzip();
        let flags = features.numbers.len()..features.first_code();
        let active =
            features.numbers.len() + features.lists.len() + features.categories.len() - features.added;
        let reaches = [-1.0, 1.0].map(|sign| features.numbers.iter().map(|it| sign * it.reach).collect());
        Self { means, deviations, reaches, ramps, flags, levels, embedded, active }
    }

    /// The sizes of the five groups of inputs.
    fn groups(&self) -> [usize; 5] {
        let numbers = self.means.len();
        [numbers, numbers, self.ramps.sources.len(), self.flags.len(), self.levels.sources.len()]
    }

    pub fn width(&self) -> usize {
        self.groups().iter().sum::<usize>().max(1)
    }

    /// What the first layer's weights are multiplied by, so that its sums keep their size and their pace of
    /// learning whatever the table's width.
    pub fn gain(&self) -> f32 {
        7.0 / (self.active as f32).sqrt()
    }

    fn by_group(&self, gains: [f32; 5]) -> Vec<f32> {
        let each = |(count, gain)| std::iter::repeat_n(gain * self.gain(), count);
        let mut gains: Vec<_> = self.groups().into_iter().zip(gains).flat_map(each).collect();
        gains.resize(self.width(), 0.0);
        gains
    }

    /// Each input's part of that. Ramps are many and alike, and standardised numbers have long tails, so they get less.
    pub fn gains(&self) -> Vec<f32> {
        self.by_group([1.0, 0.2, 0.25, 1.0, 1.0])
    }

    /// The same for the direct way from the inputs to the logits, which makes a linear model.
    pub fn direct_gains(&self) -> Vec<f32> {
        self.by_group([0.0, 2.0, 0.0, 2.0, 2.0])
    }

    pub fn add(&self, program: &mut Program, fed: Var) -> Result<Inputs> {
        let mut parts = Vec::new();
        if !self.means.is_empty() {
            parts.extend(self.add_numbers(program, fed)?);
        }
        if !self.ramps.sources.is_empty() {
            parts.push(self.ramps.add(program, fed)?);
        }
        if !self.flags.is_empty() {
            parts.push(program.slice(fed, 1, self.flags.start as i64, self.flags.end as i64, 1)?);
        }
        if !self.levels.sources.is_empty() {
            parts.push(self.levels.add(program, fed)?);
        }
        if parts.is_empty() {
            // Only embeddings are left. One input with a gain of 0 lets the layers keep their form.
            parts.push(program.slice(fed, 1, 0, 1, 1)?);
        }
        let column = |gains: Vec<f32>| Tensor::new([self.width(), 1], gains);
        Ok(Inputs {
            dense: program.concat(&parts, 1)?,
            ids: (self.embedded.rows > 0).then(|| self.embedded.add(program, fed)).transpose()?,
            gains: program.constant(&column(self.gains())?)?,
            direct_gains: program.constant(&column(self.direct_gains())?)?,
        })
    }

    fn add_numbers(&self, program: &mut Program, fed: Var) -> Result<[Var; 2]> {
        let numbers = program.slice(fed, 1, 0, self.means.len() as i64, 1)?;
        let squares = program.mul(numbers, numbers)?;
        let squares = program.scale(squares, CLIP.powi(-2))?;
        let divisors = with(program, Ops::add, squares, &[1.0])?;
        let divisors = program.sqrt(divisors)?;
        let centred = with(program, Ops::sub, numbers, &self.means)?;
        let standardised = with(program, Ops::div, centred, &self.deviations)?;
        let raised = with(program, Ops::maximum, standardised, &self.reaches[0])?;
        Ok([program.div(numbers, divisors)?, with(program, Ops::minimum, raised, &self.reaches[1])?])
    }
}

impl Ramps {
    fn add(&self, program: &mut Program, fed: Var) -> Result<Var> {
        let numbers = pick(program, fed, &self.sources)?;
        let raised = with(program, Ops::maximum, numbers, &self.lows)?;
        let within = with(program, Ops::minimum, raised, &self.highs)?;
        let centred = with(program, Ops::sub, within, &self.centres)?;
        with(program, Ops::mul, centred, &self.slopes)
    }
}

impl Levels {
    fn add(&self, program: &mut Program, fed: Var) -> Result<Var> {
        let codes = pick(program, fed, &self.sources)?;
        let is_level = with(program, Ops::equal, codes, &self.codes)?;
        let (is_level, has_level) = (program.cast(is_level, DType::F32)?, program.clip(codes, 0.0, 1.0)?);
        let expected = with(program, Ops::mul, has_level, &self.shares)?;
        program.sub(is_level, expected)
    }
}

impl Embedded {
    fn add(&self, program: &mut Program, fed: Var) -> Result<Var> {
        let codes = pick(program, fed, &self.sources)?;
        let (codes, first_rows) =
            (program.cast(codes, DType::I64)?, program.constant(&Tensor::vector(self.first_rows.clone()))?);
        program.add(codes, first_rows)
    }
}

fn pick(program: &mut Program, fed: Var, sources: &[i64]) -> Result<Var> {
    let sources = program.constant(&Tensor::vector(sources.to_vec()))?;
    program.gather(fed, sources, 1)
}

/// `op` of each row and constant values.
fn with(
    program: &mut Program,
    op: fn(&mut Program, Var, Var) -> Result<Var>,
    rows: Var,
    values: &[f32],
) -> Result<Var> {
    let values = program.constant(&Tensor::vector(values.to_vec()))?;
    op(program, rows, values)
}

//! The benchmark's workloads, smaller but of the same form, and a loop that trains them as the trainer does.

use anyhow::Result;
use oarlock_engine::{
    DType, Feed, Init, Lod, Ops, Optimizer, PassKeys, PooledPull, Pooling, Program, Resident, Runtime,
    RuntimeBuilder, SparseOps, SparseRule, SparseTable, Tensor, TrainStep, Training, Var, VarType,
};
use oarlock_table::{Table, TableBuilder};
use oarlock_tests::values::{floats, tensor};

const DENSE: usize = 5;
const SLOTS: usize = 3;
const WIDTH: usize = 4;
const WORDS: usize = 60;
const TABLE: &str = "table";

#[derive(Clone, Copy, Debug)]
pub enum Network {
    /// With these hidden layers.
    Mlp(&'static [usize]),
    /// Two transformer layers over embedded fields.
    Attention,
    /// Pooled slots of a sparse table, under an MLP.
    Click,
    /// The same with pull, CVM and pooling as separate ops.
    ClickApart,
    /// The mean of embedded sequences.
    Words,
}

#[derive(Clone, Copy, Debug)]
pub struct Workload {
    pub network: Network,
    pub batch: usize,
}

pub const WIDE: Workload = Workload { network: Network::Mlp(&[32, 16]), batch: 8 };
pub const DEEP: Workload = Workload { network: Network::Mlp(&[8; 16]), batch: 8 };
pub const LARGE: Workload = Workload { network: Network::Mlp(&[32, 32, 16, 8]), batch: 64 };
pub const ATTENTION: Workload = Workload { network: Network::Attention, batch: 4 };
pub const CLICK_512: Workload = Workload { network: Network::Click, batch: 16 };
pub const CLICK_8192: Workload = Workload { network: Network::Click, batch: 128 };
pub const CLICK_APART: Workload = Workload { network: Network::ClickApart, batch: 16 };
pub const WORD_BAGS: Workload = Workload { network: Network::Words, batch: 32 };
pub const BENCHMARKS: [Workload; 6] = [WIDE, DEEP, LARGE, ATTENTION, CLICK_512, CLICK_8192];

/// Below `limit`, and always the same for one seed.
fn scatter(seed: usize, limit: usize) -> usize {
    ((seed as u64 + 1).pow(2).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize % limit
}

fn rule() -> SparseRule {
    let mut rule = SparseRule::new(WIDTH);
    // No score is this, so rounding cannot decide when an embedx is created.
    (rule.embedx_threshold, rule.embedx_range) = (1.25, 0.5);
    rule
}

struct Layers<'a>(&'a mut Program, usize);

impl Layers<'_> {
    fn parameter(&mut self, shape: &[usize], init: Init) -> Result<Var> {
        self.1 += 1;
        self.0.parameter(&format!("p{}", self.1), shape, init)
    }

    fn product(&mut self, x: Var, outputs: usize) -> Result<Var> {
        let inputs = self.0.var_type(x)?.dims().last().copied().unwrap_or(1);
        let weight = self.parameter(&[inputs, outputs], Init::GlorotUniform)?;
        self.0.matmul(x, weight)
    }

    fn linear(&mut self, x: Var, outputs: usize) -> Result<Var> {
        let (product, bias) = (self.product(x, outputs)?, self.parameter(&[outputs], Init::Uniform(0.1))?);
        self.0.add(product, bias)
    }

    fn mlp(&mut self, mut x: Var, hidden: &[usize], outputs: usize) -> Result<Var> {
        for &width in hidden {
            x = self.linear(x, width).and_then(|x| self.0.relu(x))?;
        }
        self.linear(x, outputs)
    }

    fn add_and_norm(&mut self, x: Var, change: Var) -> Result<Var> {
        self.0.add(x, change).and_then(|sum| self.0.layer_norm(sum, -1, 1e-5))
    }

    /// With two heads.
    fn transformer(&mut self, x: Var) -> Result<Var> {
        let mut heads = || {
            let split = self.product(x, WIDTH).and_then(|all| self.0.reshape(all, &[SLOTS, 2, WIDTH / 2]))?;
            self.0.transpose(split, &[0, 2, 1, 3])
        };
        let (queries, keys, values) = (heads()?, heads()?, heads()?);
        let scores = self.0.matmul_transposed(queries, keys, [false, true])?;
        let weights = self.0.scale(scores, 0.7).and_then(|scores| self.0.softmax(scores, -1))?;
        let mixed =
            self.0.matmul(weights, values).and_then(|mixed| self.0.transpose(mixed, &[0, 2, 1, 3]))?;
        let attended = self.0.reshape(mixed, &[SLOTS, WIDTH]).and_then(|mixed| self.linear(mixed, WIDTH))?;
        let x = self.add_and_norm(x, attended)?;
        self.mlp(x, &[2 * WIDTH], WIDTH).and_then(|change| self.add_and_norm(x, change))
    }
}

impl Network {
    fn has_table(self) -> bool {
        matches!(self, Self::Click | Self::ClickApart)
    }

    fn loss(self, program: &mut Program) -> Result<Var> {
        let dense = program.input("dense", VarType::rows(DType::F32, [DENSE]))?;
        let mut layers = Layers(program, 0);
        if let Self::Mlp(hidden) = self {
            let (logits, labels) =
                (layers.mlp(dense, hidden, 3)?, layers.0.input("label", VarType::rows(DType::I64, []))?);
            return program.cross_entropy(logits, labels);
        }
        let features = self.features(&mut layers)?;
        let joined = layers.0.concat(&[features, dense], 1)?;
        let logits = layers.mlp(joined, if self.has_table() { &[16, 8, 4] } else { &[] }, 1)?;
        let labels = program.input("label", VarType::rows(DType::F32, []))?;
        program.binary_cross_entropy(logits, labels)
    }

    fn features(self, layers: &mut Layers<'_>) -> Result<Var> {
        if self.has_table() {
            let program = &mut *layers.0;
            let (table, slots) = (program.sparse_table(TABLE, &rule())?, program.slots_input("ids")?);
            let counts = Some(program.input("counts", VarType::rows(DType::F32, [2]))?);
            if let Self::Click = self {
                let pooled = program.pull_pooled(table, slots, counts, PooledPull::new(SLOTS))?;
                return program.reshape(pooled, &[SLOTS * (1 + WIDTH)]);
            }
            let entries =
                program.pull_sparse(table, slots).and_then(|rows| program.cvm(rows, counts, false))?;
            let pooled = program.sequence_pool(entries, Pooling::Sum)?;
            return program.sequence_pool(pooled, Pooling::Mean);
        }
        let table = layers.parameter(&[WORDS, WIDTH], Init::Uniform(0.5))?;
        if let Self::Words = self {
            let ids = layers.0.input("ids", VarType::sequences(DType::I64, []))?;
            return layers
                .0
                .embedding(table, ids)
                .and_then(|rows| layers.0.sequence_pool(rows, Pooling::Mean));
        }
        let ids = layers.0.input("ids", VarType::rows(DType::I64, [SLOTS]))?;
        let fields = layers.0.gather(table, ids, 0).and_then(|fields| layers.transformer(fields))?;
        layers.transformer(fields).and_then(|fields| layers.0.reduce_mean(fields, &[1], false))
    }
}

/// The rows of one pass. Each pass has other keys, and more of them than the one before.
pub struct Pass {
    inputs: Vec<(&'static str, Resident)>,
    keys: PassKeys,
    order: Vec<usize>,
}

impl Pass {
    /// `longest` gives the most keys that a slot of each row has.
    pub fn new(
        network: Network,
        number: usize,
        rows: usize,
        longest: impl Fn(usize) -> usize,
    ) -> Result<Self> {
        let draw = |index: usize, limit| scatter(number * 100_003 + index, limit);
        let clicks = tensor(&[rows], |row| draw(row, 2) as f32);
        let lod_of = |each: usize| {
            Lod::from_lengths((0..rows * each).map(|slot| draw(slot, 1 + longest(slot / each))))
        };
        let words = |count: usize| (0..count).map(|index| draw(index, WORDS) as i64).collect::<Vec<_>>();
        let (mut inputs, mut keys) = (vec![("label", clicks.clone())], PassKeys::new());
        match network {
            Network::Mlp(_) => {
                inputs[0].1 = Tensor::vector((0..rows).map(|row| draw(row, 3) as i64).collect())
            }
            Network::Attention => inputs.push(("ids", Tensor::new([rows, SLOTS], words(rows * SLOTS))?)),
            Network::Words => {
                inputs.push(("ids", Tensor::vector(words(lod_of(1).rows())).with_lod(lod_of(1))?))
            }
            Network::Click | Network::ClickApart => {
                let slots = lod_of(SLOTS).levels()[0].clone();
                let drawn =
                    (0..slots[rows * SLOTS]).map(|index| (7 * number + draw(index, 30 + 2 * number)) as u64);
                let positions = Tensor::vector(keys.add(&drawn.collect::<Vec<_>>())?);
                let lod = Lod::new(vec![(0..=rows).map(|row| row * SLOTS).collect(), slots])?;
                let counts = floats(&clicks).iter().flat_map(|&click| [1.0, click]).collect();
                inputs
                    .extend([("ids", positions.with_lod(lod)?), ("counts", Tensor::new([rows, 2], counts)?)]);
            }
        }
        inputs.push(("dense", tensor(&[rows, DENSE], |index| draw(index, 200) as f32 / 100.0 - 1.0)));
        let inputs = inputs.into_iter().map(|(name, tensor)| (name, Resident::new(tensor))).collect();
        Ok(Self { inputs, keys, order: (0..rows).map(|row| row ^ 1).map(|row| row.min(rows - 1)).collect() })
    }

    pub fn rows(&self) -> usize {
        self.order.len()
    }

    /// The input of this name, to replace.
    pub fn input_mut(&mut self, name: &str) -> &mut Resident {
        &mut self.inputs.iter_mut().find(|input| input.0 == name).expect("the input exists").1
    }
}

pub struct Trainer {
    pub runtime: Runtime,
    pub step: TrainStep,
    pub losses: Vec<f64>,
    program: Program,
    training: Training,
    table: Option<Box<dyn SparseTable>>,
    batch: usize,
    submitted: usize,
}

impl Trainer {
    pub fn new(
        builder: RuntimeBuilder,
        workload: Workload,
        configure: impl Fn(Training) -> Training,
    ) -> Result<Self> {
        let mut runtime = builder.build()?;
        let mut program = runtime.program();
        let training = Training::new(workload.network.loss(&mut program)?, Optimizer::adam(0.003));
        let step = runtime.compile_training(&program, &configure(training.clone()))?;
        let table = workload.network.has_table().then(|| Table::builder(rule()).build()).transpose()?;
        Ok(Self {
            runtime,
            step,
            losses: Vec::new(),
            program,
            training,
            table: table.map(|table| Box::new(table) as _),
            batch: workload.batch,
            submitted: 0,
        })
    }

    /// If the network has a table, takes the one that `open` makes from its settings.
    pub fn replace_table<T: SparseTable>(
        &mut self,
        open: impl FnOnce(&TableBuilder) -> Result<T>,
    ) -> Result<()> {
        if let Some(table) = &mut self.table {
            *table = Box::new(open(&Table::builder(rule()))?);
        }
        Ok(())
    }

    /// Another step for the same program.
    pub fn compile(&mut self, configure: impl Fn(Training) -> Training) -> Result<TrainStep> {
        self.runtime.compile_training(&self.program, &configure(self.training.clone()))
    }

    pub fn feed_table(&self, pass: &Pass) -> Result<()> {
        self.table.iter().try_for_each(|table| table.feed_pass(&pass.keys, None))
    }

    pub fn begin(&mut self, pass: &Pass) -> Result<()> {
        self.table
            .iter()
            .try_for_each(|table| self.step.begin_pass(&mut self.runtime, TABLE, &**table, &pass.keys))
    }

    /// This rank's share of a batch.
    pub fn feed<'a>(&self, pass: &'a Pass, batch: usize) -> Feed<'a> {
        let (rows, world) = (
            &pass.order[batch * self.batch..pass.rows().min((batch + 1) * self.batch)],
            self.runtime.world(),
        );
        let start_of = |rank: usize| rows.len().min(rank * rows.len().div_ceil(world.size()));
        let feed = pass.inputs.iter().fold(Feed::new(), |feed, (name, data)| feed.with_resident(name, data));
        feed.select(&rows[start_of(world.rank())..start_of(world.rank() + 1)])
    }

    /// Submits every batch, each with a rate of its own.
    pub fn submit(&mut self, pass: &Pass) -> Result<()> {
        let batches = pass.rows().div_ceil(self.batch);
        for batch in 0..batches {
            self.submitted += 1;
            self.step.set_learning_rate(&mut self.runtime, 0.003 / (1 + self.submitted % 3) as f64)?;
            let feed = self.feed(pass, batch);
            let earlier = self.step.submit(&mut self.runtime, &feed, batch + 1 == batches)?;
            self.losses.extend(earlier.map(|update| update.loss));
        }
        Ok(())
    }

    pub fn end(&mut self) -> Result<()> {
        self.losses.extend(self.step.finish(&mut self.runtime)?.map(|update| update.loss));
        self.table.iter().try_for_each(|table| self.step.end_pass(&mut self.runtime, TABLE, &**table))
    }

    pub fn train(&mut self, pass: &Pass) -> Result<()> {
        self.feed_table(pass).and_then(|()| self.begin(pass))?;
        self.submit(pass).and_then(|()| self.end())
    }

    /// The losses, the weights, and the table's rows for these passes.
    pub fn results(&self, passes: &[Pass]) -> Result<Vec<f32>> {
        let mut results: Vec<f32> = self.losses.iter().map(|&loss| loss as f32).collect();
        for name in self.program.parameters().filter(|&name| name != TABLE) {
            results.extend(floats(&self.runtime.parameter(name)?));
        }
        for (table, Pass { keys, .. }) in
            self.table.iter().flat_map(|table| passes.iter().map(move |it| (table, it)))
        {
            let mut rows = vec![0.0; keys.keys().len() * rule().row_len()];
            table.read(keys, &mut rows)?;
            results.extend(rows);
        }
        Ok(results)
    }
}

impl Workload {
    /// Passes of `batches` batches each, whose slots have up to three keys.
    pub fn passes(self, count: usize, batches: usize) -> Result<Vec<Pass>> {
        (0..count).map(|number| Pass::new(self.network, number, batches * self.batch, |_| 3)).collect()
    }

    pub fn results(
        self,
        builder: RuntimeBuilder,
        passes: &[Pass],
        configure: impl Fn(Training) -> Training,
    ) -> Result<Vec<f32>> {
        let mut trainer = Trainer::new(builder, self, configure)?;
        passes.iter().try_for_each(|pass| trainer.train(pass))?;
        trainer.results(passes)
    }

    /// Asserts that one CPU place gets the same results, up to rounding.
    #[track_caller]
    pub fn assert_like_cpu(
        self,
        found: &[f32],
        passes: &[Pass],
        configure: impl Fn(Training) -> Training,
    ) -> Result<()> {
        let expected = self.results(Runtime::builder().cpu_places(1).threads(1), passes, configure)?;
        assert_close(self, found, &expected);
        Ok(())
    }
}

#[track_caller]
pub fn assert_close(workload: Workload, found: &[f32], expected: &[f32]) {
    assert_eq!(found.len(), expected.len(), "{workload:?}");
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        let is_close = (found - expected).abs() <= 1e-4 * expected.abs().max(1.0);
        assert!(is_close, "{workload:?}: {found}, not {expected}, at {index}");
    }
}

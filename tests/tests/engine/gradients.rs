//! Every gradient rule, for each of its inputs, against finite differences.

use anyhow::{Context, Result, ensure};
use oarlock_engine::{
    DType, Feed, Init, Layout, Lod, Op, Ops, Optimizer, Place, Pooling, Program, Runtime, Tensor, Training,
    Value, Var, VarType,
};
use oarlock_tests::values::{floats, tensor};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

const ROWS: usize = 5;
const STEP: f32 = 0.01;

/// A program in which every operand comes from a parameter, so that each element can be nudged.
pub struct Operands {
    pub program: Program,
    inputs: Vec<(String, Tensor)>,
}

impl Operands {
    fn input(&mut self, ty: VarType, value: Tensor) -> Result<Var> {
        let name = format!("input{}", self.inputs.len());
        self.inputs.push((name.clone(), value));
        self.program.input(&name, ty)
    }

    fn fixed(&mut self, shape: &[usize]) -> Result<Var> {
        self.program.parameter(&format!("p{}", self.program.parameters().count()), shape, Init::Zeros)
    }

    fn ids(&mut self, ids: [i64; ROWS]) -> Result<Var> {
        self.input(VarType::rows(DType::I64, []), Tensor::vector(ids.to_vec()))
    }

    fn rows(&mut self, dims: &[usize]) -> Result<Var> {
        let (table, ids) = (self.fixed(&[&[ROWS], dims].concat())?, self.ids([0, 1, 2, 3, 4])?);
        self.program.embedding(table, ids)
    }

    /// Some sequences are empty, at each level.
    fn sequences(&mut self, levels: usize, dims: &[usize]) -> Result<Var> {
        let offsets = [vec![0, 2, 2, 5, 6, 6], vec![0, 1, 1, 3, 3, 4, 7]];
        let lod = Lod::new(offsets[..levels].to_vec())?;
        let table = self.fixed(&[&[lod.rows()], dims].concat())?;
        let ty = VarType::new(DType::I64, Layout::Sequences { levels, count: None }, []);
        let ids = self.input(ty, Tensor::vector((0..lod.rows() as i64).collect()).with_lod(lod)?)?;
        self.program.embedding(table, ids)
    }

    pub fn operand(&mut self, shape: Shape) -> Result<Var> {
        match shape {
            Fixed(shape) => self.fixed(shape),
            Rows(dims) => self.rows(dims),
            Sequences(levels, dims) => self.sequences(levels, dims),
        }
    }

    /// A loss in which every element of `result` counts differently.
    fn loss(&mut self, result: Var) -> Result<Var> {
        let ty = self.program.var_type(result)?.clone();
        let pattern = tensor(ty.dims(), |index| 0.6 - 0.17 * (index % 6) as f32);
        let pattern = self.input(VarType::fixed(DType::F32, ty.dims()), pattern)?;
        let factors = self.input(VarType::rows(DType::F32, []), tensor(&[ROWS], |row| 2.0 + row as f32))?;
        let program = &mut self.program;
        let mut value = program.mul(result, pattern).and_then(|value| program.tanh(value))?;
        loop {
            let ty = program.var_type(value)?;
            value = match (ty.layout(), ty.dims()) {
                (Layout::Fixed | Layout::Rows, []) => return program.mul(factors, value),
                (Layout::Fixed, _) => program.sum_rows(value)?,
                (Layout::Rows, _) => program.sum_columns(value)?,
                _ => program.sequence_pool(value, Pooling::Sum)?,
            };
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Fixed(&'static [usize]),
    Rows(&'static [usize]),
    Sequences(usize, &'static [usize]),
}
use Shape::{Fixed, Rows, Sequences};

fn dense(value: &Value, len: usize) -> Result<Vec<f32>> {
    let Value::SelectedRows(rows) = value else { return Ok(floats(value.tensor()?).to_vec()) };
    let (mut dense, width) = (vec![0.0; len], len / rows.height());
    for (index, value) in floats(rows.values()).iter().enumerate() {
        dense[rows.ids()[index / width] as usize * width + index % width] += value;
    }
    Ok(dense)
}

/// On one place, and on four, of which the last gets no row.
pub fn check(build: impl Fn(&mut Operands) -> Result<Var>) -> Result<()> {
    for places in [1, 4] {
        let mut runtime = Runtime::builder().cpu_places(places).threads(1).build()?;
        let mut operands = Operands { program: runtime.program(), inputs: Vec::new() };
        let loss = build(&mut operands).and_then(|result| operands.loss(result))?;
        let Operands { program, inputs } = &operands;
        let mut step = runtime.compile_training(program, &Training::new(loss, Optimizer::sgd(0.0)))?;
        let feed = inputs.iter().fold(Feed::new(), |feed, (name, value)| feed.with(name, value));

        let mut random = ChaCha8Rng::seed_from_u64(3);
        for name in program.parameters() {
            // Further from relu's kink than a step.
            let element =
                |_| random.random_range(0.2..0.8) * if random.random_ratio(1, 3) { -1.0 } else { 1.0 };
            let value = tensor(runtime.parameter(name)?.shape(), element);
            runtime.set_parameter(name, &value)?;
        }
        for name in program.parameters() {
            let (value, fetch) = (runtime.parameter(name)?, format!("{name}@GRAD"));
            let fetched = step.run(&mut runtime, &feed, &[&fetch])?.fetched();
            let gradient = dense(fetched.on_place(&fetch, Place(places - 1))?, floats(&value).len())?;
            ensure!(gradient.iter().any(|slope| slope.abs() > 0.01), "`{name}` hardly matters: {gradient:?}");
            for (index, &found) in gradient.iter().enumerate() {
                let mut loss_at = |change: f32| {
                    let mut nudged = value.clone();
                    nudged.as_mut_slice::<f32>()?[index] += change;
                    runtime.set_parameter(name, &nudged)?;
                    anyhow::Ok(step.run(&mut runtime, &feed, &[])?.update().context("no update")?.loss)
                };
                let expected = (loss_at(STEP)? - loss_at(-STEP)?) as f32 / (2.0 * STEP);
                let is_close = (found - expected).abs() < 5e-4 + 2e-3 * expected.abs();
                ensure!(is_close, "`{name}`[{index}] on {places} places: {found}, not {expected}");
            }
            runtime.set_parameter(name, &value)?;
        }
    }
    Ok(())
}

pub fn check_unary(op: impl Fn(&mut Program, Var) -> Result<Var>, shapes: &[Shape]) -> Result<()> {
    shapes.iter().try_for_each(|&shape| {
        check(|cx| cx.operand(shape).and_then(|x| op(&mut cx.program, x)))
            .with_context(|| format!("{shape:?}"))
    })
}

pub fn check_binary(op: impl Fn(&mut Program, Var, Var) -> Result<Var>, shapes: &[[Shape; 2]]) -> Result<()> {
    shapes.iter().try_for_each(|&[a, b]| {
        let build = |cx: &mut Operands| {
            let (a, b) = (cx.operand(a)?, cx.operand(b)?);
            op(&mut cx.program, a, b)
        };
        check(build).with_context(|| format!("{a:?} and {b:?}"))
    })
}

const ANY: &[Shape] = &[Fixed(&[2, 3]), Rows(&[3]), Rows(&[2, 2]), Sequences(1, &[3]), Sequences(2, &[2])];

#[test]
fn matmul_with_every_transposition() -> Result<()> {
    let check = |transposed, shapes| {
        check_binary(|program, a, b| program.matmul_transposed(a, b, transposed), shapes)
    };
    check(
        [false, false],
        &[
            [Fixed(&[2, 3]), Fixed(&[3, 4])],
            [Rows(&[3]), Fixed(&[3, 2])],
            [Sequences(2, &[3]), Fixed(&[3, 2])],
        ],
    )?;
    check([false, true], &[[Fixed(&[2, 3]), Fixed(&[4, 3])], [Rows(&[3]), Fixed(&[2, 3])]])?;
    check(
        [true, false],
        &[
            [Fixed(&[3, 2]), Fixed(&[3, 4])],
            [Rows(&[2]), Rows(&[3])],
            [Sequences(1, &[2]), Sequences(1, &[3])],
        ],
    )?;
    check([true, true], &[[Fixed(&[3, 2]), Fixed(&[4, 3])]])
}

#[test]
fn add_sub_and_mul_with_repeats() -> Result<()> {
    let shapes = [
        [Rows(&[3]), Rows(&[3])],
        [Rows(&[2, 3]), Fixed(&[3])],
        [Fixed(&[3]), Rows(&[3])],
        [Rows(&[3]), Fixed(&[])],
        [Fixed(&[3]), Fixed(&[3])],
        [Fixed(&[2, 3]), Fixed(&[3])],
        [Sequences(1, &[2]), Sequences(1, &[2])],
        [Sequences(2, &[2]), Fixed(&[2])],
    ];
    [Program::add, Program::sub, Program::mul].into_iter().try_for_each(|op| check_binary(op, &shapes))
}

#[test]
fn scale_and_identity() -> Result<()> {
    check_unary(|program, x| program.scale(x, -1.5), ANY)?;
    check_unary(|program, x| program.apply(Op::new("identity"), &[x]), ANY)
}

#[test]
fn scale_rows() -> Result<()> {
    let shapes = [
        [Rows(&[3]), Rows(&[])],
        [Rows(&[2, 2]), Rows(&[1])],
        [Fixed(&[2, 3]), Fixed(&[2])],
        [Sequences(1, &[3]), Sequences(1, &[])],
    ];
    check_binary(Program::scale_rows, &shapes)
}

#[test]
fn activations() -> Result<()> {
    [Program::relu, Program::tanh, Program::sigmoid].into_iter().try_for_each(|op| check_unary(op, ANY))
}

#[test]
fn sums_along_rows_and_columns() -> Result<()> {
    check_unary(Program::sum_rows, ANY)?;
    check_unary(Program::sum_columns, ANY)
}

#[test]
fn a_batch_sum_that_feeds_back_into_the_rows() -> Result<()> {
    let centre = |program: &mut Program, x| {
        let mean = program.sum_rows(x).and_then(|sum| program.scale(sum, 0.2))?;
        let centred = program.sub(x, mean)?;
        let spread = program.mul(centred, centred).and_then(|squares| program.sum_rows(squares))?;
        program.mul(centred, spread)
    };
    check_unary(centre, &[Rows(&[3])])
}

#[test]
fn sequence_pool_with_nested_and_empty_sequences() -> Result<()> {
    [Pooling::Sum, Pooling::Mean].into_iter().try_for_each(|pooling| {
        let pool = |program: &mut Program, x| program.sequence_pool(x, pooling);
        check_unary(pool, &[Sequences(1, &[3]), Sequences(1, &[]), Sequences(2, &[2])])?;
        check_unary(|program, x| pool(program, x).and_then(|x| pool(program, x)), &[Sequences(2, &[2])])
    })
}

#[test]
fn embedding_with_repeated_ids_and_a_computed_table() -> Result<()> {
    check(|cx| {
        let ids = Tensor::new([ROWS, 2], vec![3i64, 3, 0, 3, 1, 0, 5, 1, 3, 0])?;
        let (table, ids) = (cx.fixed(&[6, 2])?, cx.input(VarType::rows(DType::I64, [2]), ids)?);
        cx.program.embedding(table, ids)
    })?;
    check(|cx| {
        let (a, b, ids) = (cx.rows(&[3])?, cx.rows(&[2])?, cx.ids([2, 0, 2, 2, 0])?);
        let table = cx.program.matmul_transposed(a, b, [true, false])?;
        cx.program.embedding(table, ids)
    })
}

#[test]
fn cross_entropy() -> Result<()> {
    check(|cx| {
        let (logits, labels) = (cx.rows(&[4])?, cx.ids([3, 0, 1, 1, 2])?);
        cx.program.cross_entropy(logits, labels)
    })
}

#[test]
fn squared_error_and_binary_cross_entropy_in_both_inputs() -> Result<()> {
    let shapes = [[Rows(&[3]); 2], [Rows(&[1]), Rows(&[])], [Rows(&[]); 2], [Sequences(1, &[2]); 2]];
    check_binary(Program::squared_error, &shapes)?;
    let binary = |program: &mut Program, logits, labels| {
        program.sigmoid(labels).and_then(|labels| program.binary_cross_entropy(logits, labels))
    };
    check_binary(binary, &shapes)
}

#[test]
fn a_value_that_is_used_several_times() -> Result<()> {
    check_unary(|program, x| program.mul(x, x).and_then(|square| program.add(square, x)), ANY)?;
    check_unary(|program, x| program.add(x, x), ANY)?;
    let twice = |program: &mut Program, x, weight| {
        let hidden = program.matmul(x, weight).and_then(|hidden| program.tanh(hidden))?;
        program.matmul_transposed(hidden, weight, [false, true])
    };
    check_binary(twice, &[[Rows(&[3]), Fixed(&[3, 2])]])
}

#[test]
fn one_table_with_sparse_and_dense_gradients() -> Result<()> {
    for (looks_up_again, multiplies) in [(true, false), (false, true), (true, true)] {
        check(|cx| {
            let (table, first, second) = (cx.fixed(&[3, 3])?, cx.ids([0, 2, 2, 1, 0])?, cx.ids([2; ROWS])?);
            let program = &mut cx.program;
            let mut x = program.embedding(table, first)?;
            if multiplies {
                x = program.matmul(x, table)?;
            }
            if looks_up_again {
                x = program.embedding(table, second).and_then(|other| program.mul(x, other))?;
            }
            Ok(x)
        })?;
    }
    Ok(())
}

//! The update rules against their textbook forms in `f64`, for dense and for sparse gradients.

use anyhow::Result;
use oarlock_engine::{DType, Feed, Init, Ops, Optimizer, Runtime, Strategy, Tensor, Training, VarType};
use oarlock_tests::assert_fails;
use oarlock_tests::models::agreed_weights;
use oarlock_tests::values::{assert_close, tensor};

use crate::probe::Probe;

const RATE: f64 = 0.1;
const HEIGHT: usize = 6;
/// Each step's rows: an id, and what its weight is multiplied by. Ids 0 and 5 are never used.
const STEPS: [&[(i64, f32)]; 4] = [
    &[(1, 2.0), (3, -1.0), (1, 0.5)],
    &[(4, 3.0)],
    &[(2, -0.25), (3, 1.0), (3, 4.0), (2, 1.0)],
    &[(1, -2.0)],
];

/// From a weight, its state, its gradient and the number of the update to the new weight.
type Rule = fn(f64, &mut [f64; 2], f64, i32) -> f64;

fn adam_direction(
    [first, second]: &mut [f64; 2],
    grad: f64,
    number: i32,
    [b1, b2, epsilon]: [f64; 3],
) -> f64 {
    *first = b1 * *first + (1.0 - b1) * grad;
    *second = b2 * *second + (1.0 - b2) * grad * grad;
    *first / (1.0 - b1.powi(number)) / ((*second / (1.0 - b2.powi(number))).sqrt() + epsilon)
}

fn adagrad_direction([squares, _]: &mut [f64; 2], grad: f64, epsilon: f64) -> f64 {
    *squares += grad * grad;
    grad / (squares.sqrt() + epsilon)
}

fn rules() -> [(Optimizer, Rule); 8] {
    const ADAM: [f64; 3] = [0.9, 0.999, 1e-8];
    [
        (Optimizer::sgd(RATE), |w, _, g, _| w - RATE * g),
        (Optimizer::sgd(RATE).weight_decay(0.2), |w, _, g, _| w - RATE * (g + 0.2 * w)),
        (Optimizer::sgd(RATE).momentum(0.9).weight_decay(0.2), |w, [velocity, _], g, _| {
            *velocity = 0.9 * *velocity + g + 0.2 * w;
            w - RATE * *velocity
        }),
        (Optimizer::adagrad(RATE), |w, state, g, _| w - RATE * adagrad_direction(state, g, 1e-10)),
        (Optimizer::adagrad(RATE).epsilon(0.3).weight_decay(0.2), |w, state, g, _| {
            w - RATE * adagrad_direction(state, g + 0.2 * w, 0.3)
        }),
        (Optimizer::adam(RATE), |w, state, g, n| w - RATE * adam_direction(state, g, n, ADAM)),
        (Optimizer::adam(RATE).betas(0.5, 0.8).epsilon(0.3).weight_decay(0.2), |w, state, g, n| {
            w - RATE * adam_direction(state, g + 0.2 * w, n, [0.5, 0.8, 0.3])
        }),
        (Optimizer::adamw(RATE), |w, state, g, n| w - RATE * (0.01 * w + adam_direction(state, g, n, ADAM))),
    ]
}

fn expected(rule: Rule, is_lazy: bool, clip: f64) -> Vec<f32> {
    let (mut weights, mut states) = ([1.0; HEIGHT], [[0.0; 2]; HEIGHT]);
    for (number, rows) in (1..).zip(STEPS) {
        let mut grads = [0.0; HEIGHT];
        rows.iter().for_each(|&(id, x)| grads[id as usize] += f64::from(x) / rows.len() as f64);
        let factor = (clip / grads.iter().map(|grad| grad * grad).sum::<f64>().sqrt()).min(1.0);
        for id in (0..HEIGHT).filter(|&id| !is_lazy || rows.iter().any(|row| row.0 as usize == id)) {
            weights[id] = rule(weights[id], &mut states[id], factor * grads[id], number);
        }
    }
    weights.map(|weight| weight as f32).to_vec()
}

/// The table is looked up by id, or multiplied by rows that are one-hot.
fn trained(optimizer: &Optimizer, is_sparse: bool, strategy: Strategy, clip: f64) -> Result<Vec<f32>> {
    let mut runtime = Runtime::builder().cpu_places(3).build()?;
    let mut program = runtime.program();
    let table = program.parameter("table", [HEIGHT, 1], Init::Constant(1.0))?;
    let ids = program.input("ids", VarType::rows(DType::I64, []))?;
    let one_hot = program.input("one_hot", VarType::rows(DType::F32, [HEIGHT]))?;
    let x = program.input("x", VarType::rows(DType::F32, []))?;
    let found = if is_sparse { program.embedding(table, ids)? } else { program.matmul(one_hot, table)? };
    let training = Training::new(program.scale_rows(found, x)?, optimizer.clone()).strategy(strategy);
    let training = if clip.is_finite() { training.clip_norm(clip) } else { training };
    let mut step = runtime.compile_training(&program, &training)?;
    for rows in STEPS {
        let (ids, x): (Vec<i64>, Vec<f32>) = rows.iter().copied().unzip();
        let one_hot = tensor(&[rows.len(), HEIGHT], |at| f32::from(ids[at / HEIGHT] as usize == at % HEIGHT));
        let (ids, x) = (Tensor::vector(ids), Tensor::vector(x));
        let feed = Feed::new().with("ids", &ids).with("one_hot", &one_hot).with("x", &x);
        let fetched = step.run(&mut runtime, &feed, &["table@GRAD"])?.fetched();
        assert_eq!(fetched.value("table@GRAD")?.var_type().is_sparse(), is_sparse);
    }
    agreed_weights(&mut runtime, &program)
}

#[test]
fn dense_and_sparse_gradients_give_the_textbook_result() -> Result<()> {
    for (optimizer, rule) in rules() {
        for (strategy, clip) in
            [(Strategy::AllReduce, f64::INFINITY), (Strategy::AllReduce, 1.0), (Strategy::Reduce, 1.0)]
        {
            for is_sparse in [false, true] {
                let case = format!("{optimizer:?}, {strategy:?}, clipped to {clip}, sparse: {is_sparse}");
                assert_close(
                    &trained(&optimizer, is_sparse, strategy, clip)?,
                    &expected(rule, false, clip),
                    2e-6,
                    &case,
                );
            }
        }
    }
    Ok(())
}

#[test]
fn lazy_updates_touch_only_the_rows_of_a_sparse_gradient() -> Result<()> {
    for (optimizer, rule) in rules() {
        let (optimizer, clip) = (optimizer.lazy(true), f64::INFINITY);
        for is_sparse in [false, true] {
            let found = trained(&optimizer, is_sparse, Strategy::AllReduce, clip)?;
            assert_close(&found, &expected(rule, is_sparse, clip), 2e-6, &format!("{optimizer:?}"));
        }
    }
    Ok(())
}

#[test]
fn the_rate_may_change_without_a_new_plan() -> Result<()> {
    let mut probe = Probe::new(2, |training| training.clip_norm(100.0))?;
    assert_eq!(probe.train(&[-4.0, -2.0])?.unwrap().gradient_norm, Some(3.0));
    probe.step.set_learning_rate(&mut probe.runtime, 0.25)?;
    probe.train(&[4.0, 4.0])?;
    assert_eq!((probe.w()?, probe.runtime.plans_built()), (2.0, 1));
    Ok(())
}

#[test]
fn settings_out_of_range_are_refused() {
    let cases = [
        (Optimizer::sgd(-1.0), "learning rate"),
        (Optimizer::sgd(0.1).momentum(f64::NAN), "momentum"),
        (Optimizer::adam(0.1).betas(0.9, 1.0), "betas"),
        (Optimizer::adagrad(0.1).epsilon(0.0), "epsilon"),
        (Optimizer::adam(0.1).momentum(0.9), "setting that it lacks"),
    ];
    for (optimizer, part) in cases {
        assert_fails(Probe::with(1, |_, loss| Ok(Training::new(loss, optimizer))).map(drop), &[part]);
    }
    assert_fails(Probe::new(1, |training| training.merge_steps(0)).map(drop), &["at least 1"]);
    assert_fails(Probe::new(1, |training| training.clip_norm(0.0)).map(drop), &["positive"]);
}

#[test]
fn state_that_decays_never_becomes_denormal() -> Result<()> {
    use oarlock_engine::{DType, Feed, Init, Ops, Place, Runtime, Tensor, Training, VarType};
    let cases = [
        (Optimizer::sgd(0.1).momentum(0.5), &["w@train.velocity"][..]),
        (Optimizer::sgd(0.5).weight_decay(1.0), &["w"]),
        (Optimizer::adam(0.1).betas(0.5, 0.5), &["w@train.first_moment", "w@train.second_moment"]),
    ];
    for (optimizer, decaying) in cases {
        let mut runtime = Runtime::builder().build()?;
        let mut program = runtime.program();
        let x = program.input("x", VarType::rows(DType::F32, []))?;
        let w = program.parameter("w", [], Init::Zeros)?;
        let loss = program.mul(x, w)?;
        let mut step = runtime.compile_training(&program, &Training::new(loss, optimizer))?;
        for number in 0..200 {
            let x = Tensor::vector(vec![f32::from(number == 0)]);
            step.run(&mut runtime, &Feed::new().with("x", &x), &[])?;
            for name in decaying {
                let value = runtime.local_scope(Place(0))?.get(name)?.tensor()?.as_slice::<f32>()?[0];
                assert!(
                    if number == 0 { value.is_normal() } else { !value.is_subnormal() },
                    "{name} = {value:e}"
                );
            }
        }
    }
    Ok(())
}

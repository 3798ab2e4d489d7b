//! Models that end in probabilities.

use crate::common::{Scratch, assert_close, number};
use crate::serving::check_table;
use crate::write_models;

/// `ending` leads from the logits `z` to `y`.
fn model(logits: usize, shape: &str, ending: &str) -> String {
    let values = ["0.5, -0.25", "0.5, 0.1, -0.25, 0.3"][logits - 1];
    format!(
        "g (float[n,2] x) => (float[{shape}] y) <float[2,{logits}] w = {{{values}}}, int64[1] axis = {{1}},
            int64 second = {{1}}, float least = {{0.000001}}> {{ z = MatMul(x, w) {ending} }}"
    )
}

/// The losses of training and of `eval`, and the predicted probabilities.
fn results(scratch: &Scratch, name: &str) -> Vec<f64> {
    let options = "--data data.csv --optimizer sgd --lr 0.5 --steps 3 --batch 20";
    scratch.succeeds(&format!("train --model {name}.onnx --out {name} {options}"));
    scratch.succeeds(&format!("predict {name} --data data.csv --out {name}.csv"));
    let mut numbers = scratch.losses(name);
    numbers.push(number(&scratch.summary(&format!("eval {name} --data data.csv"))["eval"]["loss"]));
    let predictions = scratch.text(&format!("{name}.csv"));
    numbers.extend(
        predictions.lines().skip(1).map(|line| line.rsplit(',').next().unwrap().parse::<f64>().unwrap()),
    );
    numbers
}

#[test]
fn a_model_of_probabilities_does_what_the_one_of_its_logits_does() {
    let scratch = Scratch::with_points();
    let sum = "one = Constant<value_float = 1.0>() m = Neg(z) e = Exp(m) s = Add(e, one)";
    let models = [
        ("divided.onnx", model(1, "n,1", &format!("{sum} y = Div(one, s)"))),
        ("reciprocal.onnx", model(1, "n,1", &format!("{sum} p = Reciprocal(s) y = Mul(p, one)"))),
        ("logit.onnx", model(1, "n,1", "y = Identity(z)")),
        ("sigmoid.onnx", model(1, "n", "p = Sigmoid(z) y = Squeeze(p, axis)")),
        ("clipped.onnx", model(1, "n,1", "p = Sigmoid(z) y = Clip(p, least)")),
        (
            "mean.onnx",
            model(
                1,
                "n,1",
                "p = Sigmoid(z) two = Constant<value_float = 2.0>() s = Add(p, p) y = Div(s, two)",
            ),
        ),
        ("logits.onnx", model(2, "n,2", "y = Identity(z)")),
        ("softmax.onnx", model(2, "n,2", "p = Softmax(z) y = Flatten(p)")),
        ("log.onnx", model(2, "n,2", "y = LogSoftmax(z)")),
        ("second.onnx", model(2, "n", "p = Softmax(z) y = Gather<axis = 1>(p, second)")),
        ("each.onnx", model(2, "n,2", "y = Sigmoid(z)")),
    ];
    write_models(&scratch, &models.each_ref().map(|(name, text)| (*name, text.as_str())));
    for (plain, others) in [
        ("logit", &["sigmoid", "clipped", "mean", "divided", "reciprocal"][..]),
        ("logits", &["softmax", "log", "second"]),
    ] {
        let expected = results(&scratch, plain);
        for other in others {
            results(&scratch, other)
                .into_iter()
                .zip(&expected)
                .for_each(|(found, &it)| assert_close(found, it));
        }
    }
    for run in ["sigmoid", "softmax"] {
        check_table(&scratch, run, "data.csv");
    }
    scratch.fails("train --model each.onnx --data data.csv", 1, &["Sigmoid for each of 2 outputs"]);
}

#[test]
fn with_mse_a_closing_sigmoid_is_part_of_the_model() {
    let scratch = Scratch::new();
    write_models(&scratch, &[("m.onnx", &model(1, "n,1", "y = Sigmoid(z)"))]);
    scratch.write("data.csv", "a,b,label\n1,2,0.25\n2,4,0.75\n");
    scratch.succeeds("train --model m.onnx --data data.csv --loss mse --scale none --steps 1 --out run");
    assert_close(scratch.losses("run")[0], 0.25 * 0.25);
}

//! Indices from the data, and random numbers. `modules` compares the same ops with PyTorch.

use crate::common::{Scratch, assert_close};
use crate::serving::check_table;
use crate::write_models;

const TRAIN: &str = "train --loss mse --optimizer sgd --lr 0.05 --batch 6 --steps 4 --no-shuffle --overwrite";
const ROWS: &str = "amount,item,label\n5,1,0\n7,2,1\n5,2,0\n7,0,1\n6,1,0\n4,0,1\n";

/// A model of `h`, which is `[n, 3]`, and of `id`, which is the data's second column as `[n, 1]`.
fn model(body: &str) -> String {
    format!(
        "g (float[n,2] x) => (float[n,1] y) <float[2,3] w = {{}}, int64[1] last = {{1}}, int64 zero = {{0}}, \
         int64 one = {{1}}> {{
            h = MatMul(x, w) item = Gather<axis = 1>(x, last) id = Cast<to = 7>(item)
            shape = Shape(x) count = Gather(shape, zero) rows = Range(zero, count, one)
            own = Unsqueeze(rows, last) {body} }}"
    )
}

fn losses(scratch: &Scratch, options: &str) -> Vec<f64> {
    scratch.succeeds(&format!("{TRAIN} --data data.csv --out run {options}"));
    scratch.losses("run")
}

#[test]
fn indexing_by_the_rows_own_numbers_keeps_rows_apart_and_names_a_bad_row() {
    let scratch = Scratch::new();
    let flat = "all = Constant<value_ints = [-1]>() three = Constant<value_int = 3>() list = Reshape(h, all)
        start = Mul(own, three) at = Add(start, id) y = Gather(list, at)";
    let models = [
        ("elements.onnx", model("y = GatherElements<axis = 1>(h, id)")),
        (
            "pairs.onnx",
            model("at = Concat<axis = 1>(own, id) picked = GatherND(h, at) y = Unsqueeze(picked, last)"),
        ),
        ("shared.onnx", model("picked = GatherND<batch_dims = 1>(h, id) y = Unsqueeze(picked, last)")),
        ("flat.onnx", model(flat)),
    ];
    write_models(&scratch, &models.each_ref().map(|(name, text)| (*name, text.as_str())));
    scratch.write("data.csv", ROWS);
    scratch.write("bad.csv", ROWS.replace("5,2,0", "5,3,0"));
    // Each model has weights of its own, so all start from the first one's.
    let expected = losses(&scratch, "--model elements.onnx");
    scratch.succeeds("train --model elements.onnx --data data.csv --loss mse --steps 0 --out start");
    for (name, _) in &models {
        // Merged steps are refused wherever rows meet.
        let options = format!("--model {name} --init start/weights.safetensors --places 2");
        let merged = TRAIN.replace("--batch 6", "--batch 3 --merge-steps 2");
        scratch.succeeds(&format!("{merged} --data data.csv --out run {options}"));
        assert_eq!(scratch.losses("run").len(), expected.len());
        scratch.losses("run").into_iter().zip(&expected).for_each(|(found, &it)| assert_close(found, it));
        scratch.fails(
            &format!("{TRAIN} --data bad.csv --out bad {options}"),
            1,
            &["bad.csv, row 3", "the id 3"],
        );
    }
}

#[test]
fn random_numbers_ignore_places_and_evaluate_to_their_means() {
    let scratch = Scratch::new();
    let noisy = "rate = Constant<value_float = 0.25>() share = Constant<value_float = 0.75>()
        nothing = Constant<value = float {0}>()
        u = RandomUniformLike(h) keeps = Greater(u, rate) mask = Cast<to = 1>(keeps) a = Mul(h, mask) b = Div(a, share)
        v = RandomUniformLike(h) drops = Less(v, rate) c = Where(drops, nothing, b) d = Div(c, share)
        t = RandomUniformLike(h) raised = Add(t, share) kept = Floor(raised) e = Mul(d, kept) f = Div(e, share)
        size = Shape(h) rates = Expand(rate, size) drawn = Bernoulli(rates) flags = Cast<to = 9>(drawn)
        g = Where(flags, nothing, f) j = Div(g, share)
        z = RandomNormalLike<scale = 0.1>(h) k = Add(j, z) y = ReduceSum(k, last)";
    write_models(
        &scratch,
        &[("noisy.onnx", &model(noisy)), ("plain.onnx", &model("y = ReduceSum(h, last)"))],
    );
    scratch.write("data.csv", ROWS);
    let expected = losses(&scratch, "--model noisy.onnx --places 1");
    assert_ne!(losses(&scratch, "--model noisy.onnx --places 1 --seed 5"), expected);
    let found = losses(&scratch, "--model noisy.onnx --places 4");
    found.into_iter().zip(expected).for_each(|(found, expected)| assert_close(found, expected));
    check_table(&scratch, "run", "data.csv");

    let evaluated = |model: &str| {
        let start = format!("--model {model} --init run/weights.safetensors --steps 0 --eval-data data.csv");
        scratch.summary(&format!("train --data data.csv --loss mse {start}"))["eval"]["loss"]
            .as_f64()
            .unwrap()
    };
    assert_close(evaluated("noisy.onnx"), evaluated("plain.onnx"));
}

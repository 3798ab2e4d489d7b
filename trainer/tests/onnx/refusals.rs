use crate::common::Scratch;
use crate::write_models;

#[test]
fn one_message_lists_all_that_is_unsupported_before_the_data_is_read() {
    let scratch = Scratch::new();
    let model = r#"<ir_version: 9, opset_import: ["": 20, "lab": 1]>
        g (float[n,2] x, float16[n,2] half) => (float[n,2] y) <double[2] wide = {1, 2}> {
            [first] a = Det(x)
            [second] b = Det(a)
            [odd] c = lab.Relu(b)
            [curve] d = Gelu<approximate = "cubic", shift = 1>(c)
            [narrow] e = Cast<to = 3>(d)
            [sum] y = Add(e, wide)
        }"#;
    write_models(&scratch, &[("m.onnx", model)]);
    let lines = [
        r#"the dtype float16 is not supported: input "half""#,
        r#"the op Det is not supported: node "first", node "second""#,
        r#"the op Relu of the domain "lab" is not supported: node "odd""#,
        r#"Gelu with the attribute "approximate" = "cubic" is not supported: node "curve""#,
        r#"Gelu with the attribute "shift" is not supported: node "curve""#,
        r#"Cast with the attribute "to" = int8 is not supported: node "narrow""#,
        r#"the dtype float64 is not supported: initializer "wide" of node "sum""#,
    ];
    scratch.fails("train --model m.onnx --data absent.csv --out run", 1, &lines);
    assert!(!scratch.path("run").exists());
}

#[test]
fn a_model_that_cannot_be_shared_out_or_does_not_fit_is_refused() {
    let scratch = Scratch::with_points();
    let graph = |input: &str, body: &str| {
        format!("g ({input} x) => (float[n,2] y) <float[2,2] w = {{}}> {{ h = MatMul(x, w) {body} }}")
    };
    let mixing =
        "t = Transpose(h) [pairs] s = MatMul(h, t) [across] p = Softmax<axis = 0>(h) y = MatMul(s, p)";
    let models = [
        ("mixing.onnx", graph("float[5,2]", mixing)),
        ("fixed.onnx", graph("float[2,2]", "y = Add(h, w)")),
        ("open.onnx", graph("float[n,m]", "y = Relu(h)")),
        (
            "old.onnx",
            r#"<ir_version: 6, opset_import: ["": 11]>"#.to_owned() + &graph("float[n,2]", "y = Relu(h)"),
        ),
        (
            "huge.onnx",
            graph("float[n,2]", "s = Constant<value_ints = [99999, 99999, 1, 2]>() y = Expand(h, s)"),
        ),
        ("good.onnx", graph("float[n,2]", "y = Softmax(h)")),
    ];
    write_models(&scratch, &models.each_ref().map(|(name, text)| (*name, text.as_str())));
    scratch.write("text.onnx", "a,b\n1,2\n");
    scratch.write("three.csv", "a,b,label\n1,2,0\n3,4,2\n");
    for (options, code, parts) in [
        ("mixing.onnx", 1, &["dynamic_shapes", "mixes the rows", "\"pairs\"", "\"across\""][..]),
        ("fixed.onnx", 1, &["batches of exactly 2", "dynamic_shapes", "fits only one batch size"]),
        ("open.onnx", 1, &["only its first axis"]),
        ("old.onnx", 1, &["opset 11"]),
        ("huge.onnx", 1, &["too large"]),
        ("text.onnx", 1, &["text.onnx", "not an ONNX model"]),
        ("absent.onnx", 1, &["absent.onnx", "cannot read"]),
        ("good.onnx", 1, &["64 features", "takes [2]"]),
        ("good.onnx --data three.csv", 1, &["three.csv", "out of range"]),
        ("good.onnx --data data.csv --loss mse", 2, &["2 outputs"]),
        ("good.onnx --data data.csv --freeze v", 2, &["no initializer \"v\"", "\"w\""]),
        ("good.onnx --data data.csv --freeze w", 2, &["no weights to train"]),
        ("mlp:4 --freeze w", 2, &["--freeze needs"]),
    ] {
        scratch.fails(&format!("train --model {options}"), code, parts);
    }
}

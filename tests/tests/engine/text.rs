//! The text and DOT forms of a graph.

use anyhow::Result;
use oarlock_engine::handles::OpHandle;
use oarlock_engine::{
    DType, Feed, Graph, Layout, Op, Optimizer, Place, Runtime, Strategy, Tensor, Training, VarType,
};
use oarlock_tests::assert_fails;
use oarlock_tests::models::{Model, agreed_weights};
use oarlock_tests::values::{floats, tensor};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

const FORMAT_1: &str = include_str!("format-1.graph");
const ODD_NAMES: [&str; 12] = [
    "",
    " a b ",
    "var",
    "when",
    "a\"b",
    "back\\slash\\",
    "two\r\nlines",
    "x#1/2",
    "; ^0, (é) => 🚣",
    "\\u{41}",
    "\0\u{85}",
    "-1e5",
];

/// What each op does, and to which variables, without going through the text form.
fn contents(graph: &Graph) -> Vec<impl PartialEq + std::fmt::Debug> {
    let describe = |id| {
        let handle = graph.op(id);
        let vars = handle.inputs().iter().chain(handle.outputs()).copied().chain(handle.condition());
        let vars =
            vars.filter_map(|var| graph.var(var)).map(|var| (var.clone(), graph.is_temporary(var.name())));
        let mut waits_for: Vec<_> = graph.reads(id).map(|var| graph.writer(var)).collect();
        waits_for.sort();
        (handle.op().clone(), handle.place(), handle.inputs().len(), vars.collect::<Vec<_>>(), waits_for)
    };
    graph.ops().map(describe).collect()
}

fn round_trip(graph: &Graph) -> Result<Graph> {
    let parsed: Graph = graph.to_string().parse()?;
    assert_eq!(parsed.to_string(), graph.to_string());
    assert_eq!(contents(&parsed), contents(graph));
    Ok(parsed)
}

fn odd_graph() -> Result<Graph> {
    let mut graph = Graph::new(2);
    let mut dummy = graph.add_dummy();
    for name in ODD_NAMES {
        let (input, output) = (graph.latest(name, Place(1)), graph.add_var(name, u32::MAX, Place(1)));
        let (before, after) = (dummy, graph.add_dummy());
        graph.add_op(
            OpHandle::new(Op::new(name).with(name, name)).when(name),
            &[before, input],
            &[output, after],
        )?;
        graph.declare_temporary(name);
        dummy = after;
    }
    let op = Op::new("attributes")
        .with("flag", false)
        .with("int", i64::MIN)
        .with("none", Vec::<i64>::new())
        .with("ints", vec![-1, 2])
        .with("text", "true");
    let numbers = [1.0, -0.0, 0.1, 1e300, 5e-324, f64::INFINITY, f64::NEG_INFINITY];
    let op = numbers.into_iter().fold(op, |op, number| op.with(&format!("{number:e}"), number));
    let layouts = [
        Layout::Fixed,
        Layout::Rows,
        Layout::Sequences { levels: 2, count: None },
        Layout::Sequences { levels: 1, count: Some(0) },
        Layout::SelectedRows { height: 40 },
    ];
    let types = DType::ALL.iter().flat_map(|&dtype| layouts.map(|layout| VarType::new(dtype, layout, [])));
    let op = types.flat_map(|ty| [ty.with_dims([0, 3]), ty]).fold(op, |op, ty| op.with(&ty.to_string(), ty));
    graph.add_op(OpHandle::new(op).on(Place(1)), &[], &[])?;
    Ok(graph)
}

#[test]
fn odd_names_and_every_kind_of_attribute_come_back() -> Result<()> {
    round_trip(&odd_graph()?).map(drop)
}

#[test]
fn a_training_graph_comes_back_and_trains_the_same() -> Result<()> {
    for (model, strategy, merge_steps) in
        [(Model::SMALL_MLP, Strategy::Reduce, 1), (Model::BagOfWords, Strategy::AllReduce, 2)]
    {
        let train = |from_text: bool| {
            let mut runtime = Runtime::builder().cpu_places(2).build()?;
            let (mut program, data) = (runtime.program(), model.data(9)?);
            let training = Training::new(model.build(&mut program)?, Optimizer::adam(0.01)).clip_norm(0.5);
            let mut step =
                runtime.compile_training(&program, &training.strategy(strategy).merge_steps(merge_steps))?;
            step.run_and_flush(&mut runtime, &data.feed(), &[])?;
            if from_text {
                let executable = runtime.load(round_trip(step.graph())?)?;
                runtime.run(&executable, &data.feed(), &[])?;
            } else {
                step.run_and_flush(&mut runtime, &data.feed(), &[])?;
            }
            agreed_weights(&mut runtime, &program)
        };
        assert!(train(true)? == train(false)?, "{model:?}");
    }
    Ok(())
}

fn run_format_1(text: &str) -> Result<Vec<f32>> {
    let mut runtime = Runtime::builder().cpu_places(2).threads(1).build()?;
    runtime.global_scope().set("due", Tensor::flag(true))?;
    let (executable, input) = (runtime.load(text.parse()?)?, tensor(&[3, 2], |index| index as f32));
    let fetched = runtime.run(&executable, &Feed::new().with("the input", &input), &["w@GRAD"])?;
    Ok(floats(fetched.tensor("w@GRAD")?).to_vec())
}

#[test]
fn the_first_format_still_reads() -> Result<()> {
    assert_eq!(run_format_1(FORMAT_1)?, [-7.0, -8.0]);
    assert_eq!(run_format_1(&format!("\u{feff}{}", FORMAT_1.replace('\n', "\r\n")))?, [-7.0, -8.0]);
    Ok(())
}

#[test]
fn malformed_text_gives_its_line_and_what_was_expected() {
    let cases: [(&str, &[&str]); 6] = [
        ("a = relu (x#0/0", &["line 3", "column 16", "expected `,` or `)`", "the line ends"]),
        ("a = relu (x#-1/0) => ()", &["line 3", "column 13", "a version"]),
        ("\na = relu (x#0/2) => ()", &["line 4", "no place 2"]),
        ("temporary \"open", &["line 3", "closing quote"]),
        ("a = b {c = 1, c = 2} () => ()", &["`c` is given twice"]),
        ("a = b {c = f32[9999999, 9999999]} () => ()", &["2^40"]),
    ];
    for (lines, parts) in cases {
        assert_fails(format!("oarlock-graph 1\nplaces 2\n{lines}").parse::<Graph>(), parts);
    }
    assert_fails("oarlock-graph 99".parse::<Graph>(), &["line 1", "format 99"]);
    assert_fails("oarlock-graph 1".parse::<Graph>(), &["the text ends"]);
    let attributes = vec!["a = 1"; 1025].join(", ");
    let crowded = format!("oarlock-graph 1\nplaces 1\na = b {{{attributes}}} () => ()");
    assert_fails(crowded.parse::<Graph>(), &["line 3", "1024 attributes"]);
}

#[test]
fn damaged_text_never_panics_in_parsing_or_running() -> Result<()> {
    let (mut random, mut ran) = (ChaCha8Rng::seed_from_u64(1), 0);
    let alphabet: Vec<char> = "\"\\{}[]()#/^,;=> \n-.0129uefx@é".chars().collect();
    for text in [FORMAT_1.to_owned(), odd_graph()?.to_string()] {
        let text: Vec<char> = text.chars().collect();
        for attempt in 0..3000 {
            let (mut damaged, at) = (text.clone(), random.random_range(0..text.len()));
            match attempt % 4 {
                0 => damaged.truncate(at),
                1 => _ = damaged.remove(at),
                2 => damaged.insert(at, *alphabet.choose(&mut random).unwrap()),
                _ => damaged[at] = *alphabet.choose(&mut random).unwrap(),
            }
            let damaged: String = damaged.into_iter().collect();
            if let Ok(graph) = damaged.parse() {
                round_trip(&graph)?;
                ran += usize::from(run_format_1(&damaged).is_ok());
            }
        }
    }
    assert!(ran > 100, "only {ran} damaged graphs got as far as running");
    Ok(())
}

#[test]
fn dot_keeps_odd_names_inside_their_labels() -> Result<()> {
    let mut graph = Graph::new(1);
    let input = graph.add_var("a\"];\n&lt;\\N\\", 0, Place(0));
    let dummy = graph.add_dummy();
    graph.add_op(Op::new("\"kind"), &[input], &[dummy])?;
    let dot = graph.to_dot();
    let lines: Vec<&str> = dot.lines().map(str::trim).collect();
    assert!(lines.contains(&r#"v0 [label="a\"]; &amp;lt;\\N\\ #0"];"#), "{dot}");
    assert!(dot.contains(r#"op0 [label="op0 (\"kind)""#), "{dot}");
    assert!(lines.contains(&"v0 -> op0;") && lines.contains(&"op0 -> v1 [style=dashed];"), "{dot}");
    Ok(())
}

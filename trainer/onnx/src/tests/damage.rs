//! Damaged and absurd models get an error, never a panic.

use std::fs;
use std::path::Path;

use anyhow::Result;
use oarlock_engine::{Feed, Ops, Optimizer, Runtime, Tensor, Training};
use prost::Message;
use rand::seq::{IndexedMutRandom, IndexedRandom};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::repository;
use crate::import::import;
use crate::lower::OPS;
use crate::proto::{Attribute, Graph, Model, Node, Size};
use crate::{Footprint, Input, Opened, file};

const CASES: [&str; 6] = [
    "attention-script",
    "fixed-batch-dynamo",
    "dlrm-dynamo",
    "two-tower-script",
    "batch-norm-script",
    "dcn-script",
];
const NUMBERS: [i64; 12] = [0, 1, 2, 3, -1, -2, -7, 6, 1 << 20, 1 << 31, i64::MAX, i64::MIN];

fn case(name: &str) -> Vec<u8> {
    fs::read(repository(&format!("tests/reference/cases/onnx-{name}/model.onnx"))).unwrap()
}

fn open(bytes: Vec<u8>) -> Result<Opened> {
    let mut model = file::decode(bytes.into())?;
    file::load_tensors(&mut model, Path::new("no-such-folder"))?;
    import(model, &[], &|_| Ok(None))
}

/// Trains a step on zeros. A kernel's panic is caught by the engine, and shows in the error.
fn train(opened: Opened) -> Result<()> {
    let mut runtime = Runtime::builder().cpu_places(2).threads(1).build()?;
    let mut program = runtime.program();
    let logits = opened.network.add_logits(&mut program)?;
    let loss = program.sum_columns(logits)?;
    let mut step = runtime.compile_training(&program, &Training::new(loss, Optimizer::sgd(0.1)))?;
    let zeros =
        |input: &Input| Ok((input.variable(), Tensor::zeros(input.dtype, [&[3], &input.dims[..]].concat())?));
    let inputs = opened.network.inputs().iter().map(zeros).collect::<Result<Vec<_>>>()?;
    opened.set_weights(&mut runtime)?;
    let feed = inputs.iter().fold(Feed::new(), |feed, (name, tensor)| feed.with(name, tensor));
    step.run(&mut runtime, &feed, &[]).map(drop)
}

fn mutate_graph(graph: &mut Graph, random: &mut ChaCha8Rng) {
    let number = *NUMBERS.choose(random).unwrap();
    let at = random.random_range(0..graph.nodes.len());
    let earlier = graph.nodes[random.random_range(0..=at)].outputs.first().cloned().unwrap_or_default();
    let (choice, node) = (random.random_range(0..8), &mut graph.nodes[at]);
    let tensor = node.attributes.iter_mut().find_map(|attribute| attribute.tensor.as_deref_mut());
    match choice {
        0 => (node.op, node.attributes) = (OPS.choose(random).unwrap().name.to_owned(), Vec::new()),
        1 => node.inputs.choose_mut(random).into_iter().for_each(|input| input.clone_from(&earlier)),
        2 => drop(node.inputs.pop()),
        3 => {
            for attribute in node.attributes.choose_mut(random).into_iter() {
                attribute.int = Some(number);
                attribute.ints.choose_mut(random).into_iter().for_each(|int| *int = number);
            }
        }
        4 => {
            let dims = graph.inputs.choose_mut(random).unwrap().dims_mut();
            dims.choose_mut(random).unwrap().size = Some(Size::Fixed(number));
        }
        _ => {
            let tensor = tensor.or(graph.initializers.choose_mut(random)).unwrap();
            let mut raw = tensor.raw.to_vec();
            match raw.as_chunks_mut().0.choose_mut(random).filter(|_| choice > 5) {
                Some(word) => *word = number.to_le_bytes(),
                None => tensor.dims.insert(0, number),
            }
            tensor.raw = raw.into();
        }
    }
}

/// `OARLOCK_FUZZ_ROUNDS` makes the search longer.
#[test]
fn mutated_models_train_or_are_refused() {
    let rounds = std::env::var("OARLOCK_FUZZ_ROUNDS").map_or(400, |text| text.parse().unwrap());
    let (cases, mut outcomes) = (CASES.map(case), [0, 0]);
    for seed in 0..rounds {
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        let mut bytes = cases.choose(random).unwrap().clone();
        match seed % 8 {
            0 => bytes.truncate(random.random_range(0..bytes.len())),
            1 | 2 => (0..3).for_each(|_| *bytes.choose_mut(random).unwrap() = random.random()),
            _ => {
                let mut model = Model::decode(&*bytes).unwrap();
                (0..random.random_range(1..4)).for_each(|_| mutate_graph(&mut model.graph, random));
                bytes = model.encode_to_vec();
            }
        }
        let outcome = std::panic::catch_unwind(|| {
            let opened = open(bytes)?;
            let Footprint { per_row, fixed } = opened.network.footprint();
            if per_row + fixed < 1 << 20 { train(opened) } else { Ok(()) }
        });
        let outcome = outcome.unwrap_or_else(|_| panic!("seed {seed}")).map_err(|error| format!("{error:#}"));
        assert!(
            !outcome.as_ref().is_err_and(|message| message.contains("panick")),
            "seed {seed}: {outcome:?}"
        );
        outcomes[usize::from(outcome.is_ok())] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > rounds / 20), "{outcomes:?} were refused and trained");
}

fn refusal(change: impl FnOnce(&mut Graph)) -> String {
    let mut model = Model::decode(&*case("dcn-script")).unwrap();
    change(&mut model.graph);
    format!("{:#}", open(model.encode_to_vec()).err().unwrap())
}

#[test]
fn absurd_sizes_are_refused() {
    assert!(refusal(|graph| graph.initializers[0].dims = vec![1 << 40, 1 << 40]).contains("too large"));
    assert!(refusal(|graph| graph.initializers[0].dims = vec![1 << 30]).contains("4294967296 bytes"));
    assert!(
        refusal(|graph| graph.inputs[0].dims_mut()[1].size = Some(Size::Fixed(1 << 40)))
            .contains("too large")
    );
    assert!(refusal(|graph| graph.nodes.resize(20_001, Node::default())).contains("20000 nodes"));
    assert!(format!("{:#}", open([8, 1].repeat(2_000_001)).err().unwrap()).contains("fields"));
    let nest = |graph: &mut Graph| {
        let attributes =
            vec![Attribute { graph: Some(Box::new(std::mem::take(graph))), ..Attribute::default() }];
        graph.nodes.push(Node { attributes, ..Node::default() });
    };
    assert!(refusal(|graph| (0..12).for_each(|_| nest(graph))).contains("nested too deeply"));
    assert!(refusal(|graph| graph.nodes.reverse()).contains("before anything makes it"));
}

//! A damaged or absurd model is either refused with its cause, or works as any other does.

use std::fs;
use std::path::Path;

use anyhow::Result;
use oarlock_engine::Runtime;
use prost::Message;
use rand::seq::{IndexedMutRandom, IndexedRandom};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{Trial, trial};
use crate::graph::shown;
use crate::import::import;
use crate::lower::OPS;
use crate::proto::{Attribute, Graph, Model, Node, Size};
use crate::{Export, Footprint, Network, Opened, file};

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
    fs::read(super::case(name)).unwrap()
}

fn open(bytes: Vec<u8>) -> Result<Opened> {
    let mut model = file::decode(bytes.into())?;
    file::load_tensors(&mut model, Path::new("no-such-folder"))?;
    import(model, &[], &|_| Ok(None))
}

fn mutate_graph(graph: &mut Graph, random: &mut ChaCha8Rng) {
    let number = *NUMBERS.choose(random).unwrap();
    let at = random.random_range(0..graph.node.len());
    let earlier = graph.node[random.random_range(0..=at)].output.first().cloned().unwrap_or_default();
    let (choice, node) = (random.random_range(0..8), &mut graph.node[at]);
    let tensor = node.attribute.iter_mut().find_map(|attribute| attribute.t.as_deref_mut());
    match choice {
        0 => (node.op_type, node.attribute) = (OPS.choose(random).unwrap().name.to_owned(), Vec::new()),
        1 => node.input.choose_mut(random).into_iter().for_each(|input| input.clone_from(&earlier)),
        2 => drop(node.input.pop()),
        3 => {
            for attribute in node.attribute.choose_mut(random).into_iter() {
                attribute.i = Some(number);
                attribute.ints.choose_mut(random).into_iter().for_each(|int| *int = number);
            }
        }
        4 => {
            let dims = graph.input.choose_mut(random).unwrap().dims_mut();
            dims.choose_mut(random).unwrap().value = Some(Size::DimValue(number));
        }
        _ => {
            let tensor = tensor.or(graph.initializer.choose_mut(random)).unwrap();
            let mut raw = tensor.raw_data.to_vec();
            match raw.as_chunks_mut().0.choose_mut(random).filter(|_| choice > 5) {
                Some(word) => *word = number.to_le_bytes(),
                None => tensor.dims.insert(0, number),
            }
            tensor.raw_data = raw.into();
        }
    }
}

fn damaged(mut bytes: Vec<u8>, random: &mut ChaCha8Rng) -> Vec<u8> {
    match random.random_range(0..8) {
        0 => bytes.truncate(random.random_range(0..bytes.len())),
        1 | 2 => (0..3).for_each(|_| *bytes.choose_mut(random).unwrap() = random.random()),
        _ => {
            let mut model = Model::decode(&*bytes).unwrap();
            (0..random.random_range(1..4)).for_each(|_| mutate_graph(&mut model.graph, random));
            bytes = model.encode_to_vec();
        }
    }
    bytes
}

/// Whether a refusal points to a node or value that the file has, or is about the model as a whole.
fn names_its_cause(message: &str, bytes: &[u8]) -> bool {
    let graph = match file::decode(bytes.to_vec().into()) {
        Ok(model) => model.graph,
        Err(_) => return message.starts_with("not an ONNX model, or a damaged one"),
    };
    let mut names = graph.names();
    names.extend(graph.node.iter().flat_map(|node| node.input.iter().chain([&node.name])).cloned());
    names.extend(graph.output.iter().map(|output| output.name.clone()));
    names.remove("");
    let of_the_whole = ["no weights to train", "does not depend on any input", "opset", "output is empty"];
    names.iter().any(|name| message.contains(&shown(name)))
        || of_the_whole.iter().any(|it| message.contains(it))
}

/// Checks that the model behaves alike as it is, as a run stores it, and as it is exported. Gives whether it
/// trained, which values that are out of range or not finite may prevent.
fn round_trips(opened: Opened) -> bool {
    let stored: Network = serde_json::from_value(serde_json::to_value(&opened.network).unwrap()).unwrap();
    assert!(stored.digest() == opened.network.digest() && stored.has_graph_of(&opened.network));
    let Footprint { per_row, fixed } = stored.footprint();
    if per_row + fixed >= 1 << 20 {
        return false;
    }
    let weights: Vec<_> = opened.values.iter().map(|it| (it.name.clone(), it.decode().unwrap())).collect();
    let (_, exported) = Export::of(&stored, &weights).into_files().remove(0);
    let exported = open(exported).unwrap();
    let stored = Opened { network: stored, values: opened.values.clone(), warnings: Vec::new() };
    let run = |opened| trial(opened, Runtime::builder().cpu_places(2).threads(1));
    let Trial { logits, losses } = match run(opened) {
        Ok(trial) => trial,
        Err(error) => {
            let message = format!("{error:#}");
            assert!(["out of range", "not finite"].iter().any(|it| message.contains(it)), "{message}");
            return false;
        }
    };
    assert_eq!(logits.shape(), [super::ROWS, stored.network.outputs()]);
    assert_eq!(run(stored).unwrap().losses, losses);
    assert!(run(exported).unwrap().logits.as_bytes() == logits.as_bytes());
    true
}

/// `OARLOCK_FUZZ_ROUNDS` makes the search longer.
#[test]
fn a_mutated_model_is_refused_with_its_cause_or_round_trips() {
    let rounds = std::env::var("OARLOCK_FUZZ_ROUNDS").map_or(400, |text| text.parse().unwrap());
    let (cases, mut refused, mut trained) = (CASES.map(case), 0, 0);
    for seed in 0..rounds {
        // Only a test that fails shows what it has printed.
        println!("seed {seed}");
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        let bytes = damaged(cases.choose(random).unwrap().clone(), random);
        match open(bytes.clone()).map_err(|error| format!("{error:#}")) {
            Ok(opened) => trained += u64::from(round_trips(opened)),
            Err(message) => {
                assert!(names_its_cause(&message, &bytes), "{message}");
                refused += 1;
            }
        }
    }
    assert!(refused.min(trained) > rounds / 20, "{refused} were refused, and {trained} trained");
}

fn refusal(change: impl FnOnce(&mut Graph)) -> String {
    let mut model = Model::decode(&*case("dcn-script")).unwrap();
    change(&mut model.graph);
    format!("{:#}", open(model.encode_to_vec()).err().unwrap())
}

#[test]
fn absurd_sizes_are_refused() {
    assert!(refusal(|graph| graph.initializer[0].dims = vec![1 << 40, 1 << 40]).contains("too large"));
    assert!(refusal(|graph| graph.initializer[0].dims = vec![1 << 30]).contains("4294967296 bytes"));
    assert!(
        refusal(|graph| graph.input[0].dims_mut()[1].value = Some(Size::DimValue(1 << 40)))
            .contains("too large")
    );
    assert!(refusal(|graph| graph.node.resize(20_001, Node::default())).contains("20000 nodes"));
    assert!(format!("{:#}", open([8, 1].repeat(2_000_001)).err().unwrap()).contains("fields"));
    let nest = |graph: &mut Graph| {
        let attributes = vec![Attribute { g: Some(Box::new(std::mem::take(graph))), ..Attribute::default() }];
        graph.node.push(Node { attribute: attributes, ..Node::default() });
    };
    assert!(refusal(|graph| (0..12).for_each(|_| nest(graph))).contains("nested too deeply"));
    assert!(refusal(|graph| graph.node.reverse()).contains("before anything makes it"));
}

//! Every collective, on values whose sums are exact in any order, so that the results must be equal.

use anyhow::{Context, Result, ensure};
use oarlock_engine::handles::{self, OpHandle, Reduction};
use oarlock_engine::{DType, Feed, Graph, Lod, Place, Runtime, SelectedRows, Tensor, Value, bf16, f16};
use rand::Rng;

use super::{Report, Rig};

const NUMBERS: [DType; 6] = [DType::F32, DType::F64, DType::I32, DType::I64, DType::F16, DType::BF16];
const REDUCTIONS: [Reduction; 4] = [Reduction::Sum, Reduction::Mean, Reduction::Min, Reduction::Max];
const CONDITION: &str = "due";

/// Where a collective's inputs or outputs are: on every place, or only on the last.
#[derive(Clone, Copy)]
pub(super) enum Side {
    All,
    Root,
}

impl Side {
    fn places(self, count: usize) -> impl Iterator<Item = Place> {
        Place::all(count).skip(if matches!(self, Self::Root) { count - 1 } else { 0 })
    }
}

/// A graph of one op, from each pair's first variable to its second.
pub(super) fn graph_of(
    places: usize,
    handle: OpHandle,
    [from, to]: [Side; 2],
    names: &[(&str, &str)],
) -> Result<Graph> {
    let (mut graph, mut inputs, mut outputs) = (Graph::new(places), Vec::new(), Vec::new());
    for (input, output) in names {
        inputs.extend(from.places(places).map(|place| graph.latest(input, place)));
        outputs.extend(to.places(places).map(|place| graph.next_version(output, place)));
    }
    graph.add_op(handle, &inputs, &outputs).map(|_| graph)
}

#[derive(Clone, Copy, Debug)]
enum Input {
    Dense(DType, usize),
    Sequences,
    SelectedRows,
}

impl Input {
    fn random(self, random: &mut impl Rng) -> Result<Value> {
        let (dtype, rows) = match self {
            Self::Dense(dtype, rows) => (dtype, rows),
            Self::Sequences => (DType::F32, 7),
            Self::SelectedRows => (DType::F32, random.random_range(0..40)),
        };
        // Of every size down to the smallest that a half holds, for the dtypes that are summed in order.
        let scale = if dtype.size() == 2 { 2f32.powi(random.random_range(-26..-2)) } else { 1.0 / 64.0 };
        let whole: Vec<i32> = (0..rows * 3).map(|_| random.random_range(-30_000..30_000)).collect();
        let (shape, floats) = ([rows, 3], whole.iter().map(|&value| value as f32 * scale));
        let tensor = match dtype {
            DType::F16 => Tensor::new(shape, floats.map(f16::from_f32).collect()),
            DType::BF16 => Tensor::new(shape, floats.map(bf16::from_f32).collect()),
            DType::F64 => Tensor::new(shape, floats.map(f64::from).collect()),
            DType::I32 => Tensor::new(shape, whole),
            DType::I64 => Tensor::new(shape, whole.iter().map(|&value| i64::from(value) << 48).collect()),
            _ => Tensor::new(shape, floats.collect()),
        }?;
        Ok(match self {
            Self::Dense(..) => tensor.into(),
            Self::Sequences => tensor.with_lod(Lod::from_lengths([2, 0, 5]))?.into(),
            Self::SelectedRows => {
                SelectedRows::new(50, (0..rows).map(|_| random.random_range(0..50)).collect(), tensor)?.into()
            }
        })
    }
}

/// `values` holds each variable's value on each place. Gives the outputs in the same order.
fn run(
    runtime: &mut Runtime,
    handle: &OpHandle,
    sides: [Side; 2],
    values: &[Vec<Value>],
) -> Result<Vec<Value>> {
    let (places, names) = (runtime.places(), &[("a", "a.out"), ("b", "b.out")][..values.len()]);
    runtime.global_scope().set(CONDITION, Tensor::flag(true))?;
    for ((input, _), values) in names.iter().zip(values) {
        Place::all(places)
            .try_for_each(|place| runtime.local_scope(place)?.set(input, values[place.0].clone()))?;
    }
    let executable = runtime.load(graph_of(places, handle.clone(), sides, names)?)?;
    // A GPU replays the second run from a graph.
    (0..2).try_for_each(|_| runtime.run(&executable, &Feed::new(), &[]).map(drop))?;
    let outputs =
        names.iter().flat_map(|(_, output)| sides[1].places(places).map(move |place| (output, place)));
    outputs.map(|(output, place)| runtime.local_scope(place)?.get(output)).collect()
}

fn compare(rig: &mut Rig, handle: &OpHandle, sides: [Side; 2], inputs: &[Input]) -> Result<()> {
    let places = rig.tested.places();
    let values = inputs.iter().map(|input| (0..places).map(|_| input.random(&mut rig.random)).collect());
    let values: Vec<Vec<Value>> = values.collect::<Result<_>>()?;
    let case = || format!("{:?} of {inputs:?}", handle.op());
    let found = run(&mut rig.tested, handle, sides, &values).with_context(case)?;
    ensure!(found == run(&mut rig.reference, handle, sides, &values)?, "{} differs", case());
    Ok(())
}

pub(super) fn verify(rig: &mut Rig, report: Report<'_>) -> Result<()> {
    use Side::{All, Root};
    type Reducing = fn(Reduction) -> OpHandle;
    // One row, an odd number of them, and a number that the places share evenly.
    let sizes = [1, 1009, 5 * rig.tested.places()];
    let dense = NUMBERS.into_iter().flat_map(|dtype| sizes.map(|rows| vec![Input::Dense(dtype, rows)]));
    let dense: Vec<Vec<Input>> = dense.collect();
    let pairs = NUMBERS.map(|dtype| vec![Input::Dense(dtype, 7), Input::Dense(dtype, 333)]);
    let reducing: [(Reducing, _, &[Vec<Input>]); 7] = [
        (|how| handles::AllReduceOpHandle::new(how).into(), [All, All], &dense),
        (|how| handles::FusedAllReduceOpHandle::new(how).into(), [All, All], &pairs),
        (|how| handles::GradMergeAllReduceOpHandle::new(how, CONDITION).into(), [All, All], &dense[..3]),
        (|how| handles::FusedGradMergeAllReduceOpHandle::new(how, CONDITION).into(), [All, All], &pairs[..1]),
        (|how| handles::ReduceOpHandle::new(how).into(), [All, Root], &dense),
        (|how| handles::FusedReduceOpHandle::new(how).into(), [All, Root], &pairs),
        (|how| handles::ReduceScatterOpHandle::new(how).into(), [All, All], &dense),
    ];
    for (handle, sides, cases) in reducing {
        let mut all =
            REDUCTIONS.into_iter().flat_map(|how| cases.iter().map(move |inputs| (handle(how), inputs)));
        let outcome = all.try_for_each(|(handle, inputs)| compare(rig, &handle, sides, inputs));
        report(handle(Reduction::Sum).op().kind(), outcome)?;
    }

    let growable = [vec![Input::SelectedRows], vec![Input::Sequences]];
    let any = [&dense[..], &growable].concat();
    let others: [(_, OpHandle, _, &[Vec<Input>]); 6] = [
        ("broadcast", handles::BroadcastOpHandle::new().into(), [Root, All], &any),
        ("fused_broadcast", handles::FusedBroadcastOpHandle::new().into(), [Root, All], &pairs),
        ("all_gather", handles::AllGatherOpHandle::new().into(), [All, All], &any),
        ("gather", handles::GatherOpHandle::new().into(), [All, Root], &growable[..1]),
        ("reduce of selected rows and sequences", reducing[4].0(Reduction::Sum), [All, Root], &growable),
        ("all_reduce of selected rows and sequences", reducing[0].0(Reduction::Sum), [All, All], &growable),
    ];
    others.into_iter().try_for_each(|(name, handle, sides, cases)| {
        report(name, cases.iter().try_for_each(|inputs| compare(rig, &handle, sides, inputs)))
    })
}

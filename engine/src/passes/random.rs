//! Gives random ops, such as dropout, what their numbers follow from.
//!
//! That is the seed, the op's stream and a position. The streams count the program's random ops from
//! 0, so no other op bears on them. The position counts the rows and updates that came before, on all
//! places and ranks, so it does not matter how a batch is shared out.

use anyhow::{Context, Result};
use oarlock_ir::{Attributes, Edit, Graph, Op, Property, Rewriter, Schemas};
use oarlock_ops::AllGatherOpHandle;
use oarlock_ops::nn::{Advance, position_type};

use super::properties::{has, ops_with};
use super::step::{Kept, StepGraph};

/// The role of the variable that holds the step's position.
const STATE: &str = "RANDOM";
/// The role of the variable that holds each place's number of rows.
const COUNTS: &str = "ROW_COUNTS";

/// Works out each place's position at the start of the step, and hands it to the random ops.
pub(super) fn supply(step: &mut StepGraph<'_>) -> Result<()> {
    let (target, places) = (step.target, step.everywhere());
    // A backward op repeats the stream of its forward op.
    for handle in ops_with(&step.graph, Property::Random, target.schemas) {
        let stream = handle.op().int("stream")?;
        if !step.streams.contains(&stream) {
            step.streams.push(stream);
        }
    }
    if step.streams.is_empty() {
        return Ok(());
    }
    let state = step.training.variable(STATE);
    step.keep(vec![(state.clone(), position_type())], None, Kept::Alike);
    let names = ["ROW_COUNT", COUNTS, "POSITION"].map(|role| step.temporary(role));

    let mut rewriter = Rewriter::new(&step.graph)?;
    let graph = rewriter.graph();
    let [own, counts, positions] =
        names.map(|[name]| places.iter().map(|&place| graph.next_version(&name, place)).collect::<Vec<_>>());
    for &count in &own {
        graph.add_op(Op::new("count_rows"), &[], &[count])?;
    }
    graph.add_op(AllGatherOpHandle::new(), &own, &counts)?;
    for &place in &places {
        let op = Advance { places: Some(target.world.rank() * places.len() + place.0) }.op("share_position");
        let inputs = [graph.latest(&state, place), counts[place.0]];
        graph.add_op(op, &inputs, &[positions[place.0]])?;
    }
    step.graph = rewriter.run(|rewriter, handle| {
        if !has(handle, Property::Random, target.schemas) {
            return Ok(Edit::Keep);
        }
        let own = handle.op().int("stream")?;
        let stream =
            step.streams.iter().position(|&other| other == own).context("the first place lacks this op")?;
        let mut inputs = rewriter.translate(handle.inputs())?;
        inputs.push(positions[handle.place().0]);
        let op = handle.op().clone().with("seed", target.seed as i64).with("stream", stream as i64);
        Ok(Edit::Replace { op, inputs })
    })?;
    Ok(())
}

/// Counts the update, and the rows of every step, merged or not.
pub(super) fn advance(step: &mut StepGraph<'_>) -> Result<()> {
    if step.streams.is_empty() {
        return Ok(());
    }
    let (names, everywhere) = ([STATE, COUNTS].map(|role| step.training.variable(role)), step.everywhere());
    let advance = |places| Advance { places }.op("advance_position");
    step.add_each(&advance(None), &everywhere, &names[..1], &names[..1])?;

    let condition = step.condition.take();
    let all_places = step.target.world.size() * everywhere.len();
    step.add_each(&advance(Some(all_places)), &everywhere, &names, &names[..1])?;
    step.condition = condition;
    Ok(())
}

/// For each of a step's streams, the number that its op had in the program.
#[derive(Clone, Debug)]
pub(crate) struct Streams(pub Vec<i64>);

impl Streams {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The step's graph for a run that was stored in format 1, whose streams are the program's numbers.
    pub fn as_in_format_1(&self, graph: &Graph, schemas: &Schemas) -> Result<Graph> {
        Rewriter::new(graph)?.run(|rewriter, handle| {
            if !has(handle, Property::Random, schemas) {
                return Ok(Edit::Keep);
            }
            let op = handle.op().clone().with("stream", self.0[handle.op().count("stream")?]);
            Ok(Edit::Replace { op, inputs: rewriter.translate(handle.inputs())? })
        })
    }
}

//! What differs between training and evaluation: dropout's position in the stream of rows, and batch
//! normalisation's statistics.

use anyhow::Result;
use oarlock_ir::{Graph, Op, OpId, Place, Program, Statement, VarId, World};
use oarlock_ops::AllGatherOpHandle;
use oarlock_ops::dropout::position_type;
use smallvec::SmallVec;

use super::{Kept, State, StepGraph};
use crate::Training;

/// The roles of a step's variables: where it stands, each place's rows, and where this place stands.
const STATE: &str = "RANDOM";
const COUNTS: &str = "ROW_COUNTS";
const POSITION: &str = "POSITION";

/// What a program is compiled for.
#[derive(Clone, Copy)]
pub(crate) enum Mode<'a> {
    Evaluation,
    /// With `prefetches`, a sparse table's rows come from parameter servers.
    Training {
        training: &'a Training,
        seed: u64,
        world: World,
        prefetches: bool,
    },
}

impl Mode<'_> {
    /// If the program has dropout, tells each place how many rows came before its own.
    pub(super) fn begin(self, graph: &mut Graph, program: &Program) -> Result<()> {
        let Self::Training { training, world, .. } = self else { return Ok(()) };
        if !uses(program, "dropout") {
            return Ok(());
        }
        let (places, state) = (graph.places(), training.variable(STATE));
        let [own, counts, positions] = ["ROW_COUNT", COUNTS, POSITION].map(|role| {
            let name = training.variable(role);
            graph.declare_temporary(&name);
            Place::all(places).map(|place| graph.next_version(&name, place)).collect::<Vec<_>>()
        });
        for place in Place::all(places) {
            graph.add_op(Op::new("count_rows"), &[], &[own[place.0]])?;
        }
        graph.add_op(AllGatherOpHandle::new(), &own, &counts)?;
        for place in Place::all(places) {
            let op = Op::new("share_position").with("places", (world.rank() * places + place.0) as i64);
            let inputs = [graph.latest(&state, place), counts[place.0]];
            graph.add_op(op, &inputs, &[positions[place.0]])?;
        }
        Ok(())
    }

    /// The op as it runs in this mode. Its inputs are changed to match.
    pub(super) fn adapt(
        self,
        op: &Op,
        inputs: &mut SmallVec<[VarId; 4]>,
        graph: &mut Graph,
        place: Place,
    ) -> Op {
        match (self, op.kind()) {
            (Self::Training { training, seed, .. }, "dropout") => {
                inputs.push(graph.latest(&training.variable(POSITION), place));
                return op.clone().with("seed", seed as i64);
            }
            (Self::Evaluation, "channel_statistics") => inputs.truncate(2),
            _ => {}
        }
        op.clone()
    }
}

pub(crate) fn uses(program: &Program, kind: &str) -> bool {
    program
        .statements()
        .iter()
        .any(|statement| matches!(statement, Statement::Apply { op, .. } if op.kind() == kind))
}

/// The first place's ops of one kind.
fn ops_of(graph: &Graph, kind: &str) -> Vec<OpId> {
    graph.ops().filter(|&op| graph.op(op).op().kind() == kind && graph.op(op).place() == Place(0)).collect()
}

/// Blends each batch's statistics into the running ones, if the gate allows the update.
pub(super) fn update_running_statistics(step: &mut StepGraph<'_>) -> Result<()> {
    for op in ops_of(&step.graph, "channel_statistics") {
        let handle = step.graph.op(op);
        let update = Op::new("update_running").with("momentum", handle.op().float("momentum")?);
        let names = handle.inputs().iter().filter_map(|&var| Some(step.graph.var(var)?.name().to_owned()));
        let inputs: Vec<String> = names.chain([step.training.verdict()]).collect();
        step.add_each(&update, &step.holders(None), &inputs, &inputs[..2])?;
    }
    Ok(())
}

/// Counts the update, and the rows of every step, merged or not.
pub(super) fn advance_position(step: &mut StepGraph<'_>) -> Result<()> {
    if ops_of(&step.graph, "count_rows").is_empty() {
        return Ok(());
    }
    let (names, everywhere) = ([STATE, COUNTS].map(|role| step.training.variable(role)), step.holders(None));
    let variables = vec![(names[0].clone(), position_type())];
    step.state.push(State { variables, owner: None, kept: Kept::Alike });
    let advance = Op::new("advance_position");
    step.add_each(&advance, &everywhere, &names[..1], &names[..1])?;

    let condition = step.condition.take();
    let advance = advance.with("places", (step.world.size() * everywhere.len()) as i64);
    step.add_each(&advance, &everywhere, &names, &names[..1])?;
    step.condition = condition;
    Ok(())
}

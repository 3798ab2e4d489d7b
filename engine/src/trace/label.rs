//! What a span of time was spent on.

use oarlock_backend::Stream;
use oarlock_ir::{Graph, VarId};

use crate::blocks::TimedStep;
use crate::plan::Call;

/// How many of an op's inputs, and of its outputs, a label names.
const NAMED_VARIABLES: usize = 6;

/// What the caller does besides making calls. A trace's first labels are these, in this order.
#[derive(Clone, Copy)]
pub(crate) enum Activity {
    Step,
    Run,
    Plan,
    Replay,
    WaitForDevices,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Category {
    Compute,
    Communication,
    Waiting,
    /// Whole runs, and planning.
    Runtime,
    /// A step of a fused op, whose time is also part of that op's.
    Step,
}

impl Category {
    pub fn name(self) -> &'static str {
        match self {
            Self::Compute => "compute",
            Self::Communication => "communication",
            Self::Waiting => "waiting",
            Self::Runtime => "runtime",
            Self::Step => "step",
        }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Label {
    pub name: String,
    pub category: Category,
    pub site: Option<Site>,
}

/// Where in a graph a call is.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Site {
    pub op: usize,
    pub place: usize,
    pub inputs: String,
    pub outputs: String,
    /// Whether the call deals with other processes, and so includes the wait for them.
    pub is_remote: bool,
}

impl Label {
    pub fn of_activities() -> [Self; 5] {
        [
            ("training step", Category::Runtime),
            ("run", Category::Runtime),
            ("plan", Category::Runtime),
            ("launch a recorded run", Category::Compute),
            ("wait for devices", Category::Waiting),
        ]
        .map(|(name, category)| Self { name: name.into(), category, site: None })
    }

    pub fn of_step(step: &TimedStep) -> Self {
        let site =
            Site { op: 0, place: 0, inputs: String::new(), outputs: step.output.clone(), is_remote: false };
        Self { name: step.title.clone(), category: Category::Step, site: Some(site) }
    }

    pub fn of_call(call: &Call, graph: &Graph) -> Self {
        let handle = graph.op(call.op);
        let communicates = call.is_remote || call.stream == Stream::Communication;
        Self {
            name: handle.op().title(),
            category: if communicates { Category::Communication } else { Category::Compute },
            site: Some(Site {
                op: call.op.index(),
                place: call.place().0,
                inputs: names(graph, handle.inputs()),
                outputs: names(graph, handle.outputs()),
                is_remote: call.is_remote,
            }),
        }
    }
}

fn names(graph: &Graph, variables: &[VarId]) -> String {
    let mut names = Vec::new();
    for name in variables.iter().filter_map(|&var| Some(graph.var(var)?.name())) {
        if !names.contains(&name) {
            if names.len() == NAMED_VARIABLES {
                names.push("...");
                break;
            }
            names.push(name);
        }
    }
    names.join(", ")
}

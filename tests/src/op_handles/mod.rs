//! Tests of the collective op handles, written with the engine's test kit.

mod all_reduce;
mod copy;
mod grad_merge;
mod reduce;

pub use all_reduce::*;
pub use copy::*;
pub use grad_merge::*;
use oarlock_engine::Value;
use oarlock_engine::handles::{OpHandle, VarId};
use oarlock_engine::testkit::GraphTester;
pub use reduce::*;

use crate::Outcome;

fn run_and_wait(tester: &mut GraphTester) -> Outcome {
    tester.run()?;
    tester.wait()
}

/// Adds an op that writes new versions of `names`, on every place, from the newest ones.
fn add_in_place(tester: &mut GraphTester, handle: impl Into<OpHandle>, names: &[&str]) -> Outcome {
    let inputs: Vec<VarId> = names.iter().flat_map(|name| tester.inputs(name)).collect();
    let outputs: Vec<VarId> = names.iter().flat_map(|name| tester.outputs(name)).collect();
    tester.add_op(handle, &inputs, &outputs).map(drop)
}

#[track_caller]
fn assert_everywhere(tester: &mut GraphTester, name: &str, expected: impl Into<Value>) -> Outcome {
    let expected = expected.into();
    for place in tester.places() {
        assert_eq!(tester.read(name, place)?, expected, "`{name}` on {place}");
    }
    Ok(())
}

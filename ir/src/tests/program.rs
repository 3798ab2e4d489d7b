//! What a program checks and adds as it is written.

use anyhow::Result;

use super::toys::{floats, schemas};
use crate::{DType, Init, Op, Place, Program, Statement, VarType};

#[test]
fn a_sum_over_rows_is_finished_only_in_the_forward_pass() -> Result<()> {
    let mut program = Program::new(schemas());
    let x = program.input("x", VarType::rows(DType::F32, []))?;
    let sum = program.apply(Op::new("total"), &[x])?;
    assert!(matches!(program.statements().last(), Some(&Statement::SumPlaces { total, .. }) if total == sum));
    program.begin_backward_pass();
    program.apply(Op::new("total"), &[x])?;
    assert!(matches!(program.statements().last(), Some(Statement::Apply { .. })));
    Ok(())
}

#[test]
fn a_refused_line_leaves_the_program_as_it_was() -> Result<()> {
    let mut program = Program::new(schemas());
    let x = program.input("x", VarType::rows(DType::F32, []))?;
    let foreign = Program::new(schemas()).parameter("w", [], Init::Zeros)?;
    let cases = [
        (program.apply(Op::new("first"), &[x]), "first(x): the op mixes rows"),
        (program.apply(Op::new("same"), &[foreign]), "another program"),
        (program.input("x", floats(&[])), "already has a variable called `x`"),
        (program.input("x@GRAD", floats(&[])), "kept for the engine"),
        (program.parameter("w", [1 << 30, 1 << 30], Init::Zeros), "more than 2^40"),
        (program.buffer("w", [], Init::Constant(f32::NAN)), "must start finite"),
    ];
    for (result, part) in cases {
        let message = format!("{:#}", result.unwrap_err());
        assert!(message.contains(part), "{message}");
    }
    assert_eq!((program.var_count(), program.statements().len()), (1, 1));
    Ok(())
}

#[test]
fn rows_are_dealt_in_equal_runs_while_they_last() {
    let runs = |rows| Place::all(4).map(|place| place.dealt_rows(rows, 4)).collect::<Vec<_>>();
    assert_eq!(runs(5), [0..2, 2..4, 4..5, 5..5]);
    assert_eq!(runs(0), [0..0, 0..0, 0..0, 0..0]);
}

//! Following a program's values back to their sources, and replacing its sums over rows.

use anyhow::{Result, ensure};

use super::{Program, Statement, Var};
use crate::Op;

impl Program {
    /// The variables on which `results` depend, themselves included, from the last that is defined to the first.
    pub fn leading_to(&self, results: &[Var]) -> Vec<Var> {
        let (mut is_needed, mut found) = (vec![false; self.var_count()], Vec::new());
        results.iter().filter(|var| var.program == self.id).for_each(|var| is_needed[var.index()] = true);
        for statement in self.statements.iter().rev() {
            let count = found.len();
            found.extend(statement.results().iter().filter(|var| is_needed[var.index()]));
            match statement {
                _ if found.len() == count => {}
                Statement::Apply { inputs, .. } => {
                    inputs.iter().for_each(|var| is_needed[var.index()] = true)
                }
                Statement::SumPlaces { part, .. } => is_needed[part.index()] = true,
                _ => {}
            }
        }
        found
    }

    /// A copy with the same variables, in which each sum over places has the value that `replace` adds for it.
    /// That is given the copy so far, the sum's variable, and a new one that holds the sum itself.
    pub fn with_sums_replaced(
        &self,
        mut replace: impl FnMut(&mut Self, Var, Var) -> Result<Var>,
    ) -> Result<Self> {
        let mut copy = self.clone();
        // Constants come first, since `replace` may ask for one that the program declares further on.
        copy.statements.retain(|statement| matches!(statement, Statement::Constant(..)));
        for statement in &self.statements {
            match *statement {
                Statement::Constant(..) => {}
                Statement::SumPlaces { part, total } => {
                    let sum = copy.sum_places(part);
                    let value = replace(&mut copy, total, sum)?;
                    ensure!(copy.var_type(value)? == self.var_type(total)?, "a sum must keep its type");
                    let (inputs, outputs) = (vec![value], vec![total]);
                    copy.statements.push(Statement::Apply { op: Op::new("identity"), inputs, outputs });
                }
                _ => copy.statements.push(statement.clone()),
            }
        }
        Ok(copy)
    }
}

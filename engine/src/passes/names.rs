//! Every variable of a graph has a name. One that its program left without is called after its op and
//! its index, as in `relu@7`.

use oarlock_ir::{Program, Statement, Var};

use crate::executable::Naming;

/// What the graph calls each variable of a program.
pub(crate) struct Names {
    by_index: Vec<String>,
    /// Whether a name was chosen for the variable, rather than made from its op.
    is_chosen: Vec<bool>,
    pub naming: Naming,
}

impl Names {
    pub fn new(program: &Program) -> Self {
        let count = program.var_count();
        let mut names = Self {
            by_index: vec![String::new(); count],
            is_chosen: vec![false; count],
            naming: Naming { is_compiled: true, ..Naming::default() },
        };
        for statement in program.statements() {
            let kind = match statement {
                Statement::Apply { op, .. } => op.kind(),
                _ => "total",
            };
            for &var in statement.results() {
                match program.first_name(var) {
                    Some(name) => names.choose(var, name),
                    None => names.by_index[var.index()] = format!("{kind}@{}", var.index()),
                }
            }
        }
        program.names().for_each(|(name, var)| names.choose(var, name));
        names
    }

    pub fn of(&self, var: Var) -> &str {
        &self.by_index[var.index()]
    }

    /// The first name chosen for a variable is the graph's; later ones are aliases.
    pub fn choose(&mut self, var: Var, name: &str) {
        if !std::mem::replace(&mut self.is_chosen[var.index()], true) {
            self.by_index[var.index()] = name.to_owned();
        } else if self.of(var) != name {
            self.naming.aliases.insert(name.to_owned(), self.of(var).to_owned());
        }
    }
}

//! Writes a graph as text, in which each op is one line.

use std::fmt::{self, Display, Formatter};

use rustc_hash::FxHashMap;

use super::lex::{FORMAT_VERSION, MAGIC, is_word_char};
use crate::{Attr, Graph, VarHandle, VarId};

fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_control() => format!("\\u{{{:x}}}", u32::from(c)),
        _ => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

fn name(text: &str) -> String {
    if !text.is_empty() && text.chars().all(is_word_char) { text.to_owned() } else { quoted(text) }
}

impl Display for Attr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => write!(f, "{value}"),
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Text(value) => f.write_str(&quoted(value)),
            Self::Ints(values) => write!(f, "{values:?}"),
            Self::Type(value) => write!(f, "{value}"),
        }
    }
}

impl Display for VarHandle {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}#{}/{}", name(&self.name), self.version, self.place.0)
    }
}

impl Display for Graph {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{MAGIC} {FORMAT_VERSION}\nplaces {}", self.places())?;
        let mut temporaries: Vec<_> = self.temporaries().collect();
        temporaries.sort();
        for temporary in temporaries {
            writeln!(f, "temporary {}", name(temporary))?;
        }
        let unused =
            self.vars().filter(|&var| self.writer(var).is_none() && self.readers(var).next().is_none());
        for var in unused.filter_map(|var| self.var(var)) {
            writeln!(f, "var {var}")?;
        }

        // Dummies are numbered as they appear, so that parsing and printing gives the same text.
        let mut dummies = FxHashMap::default();
        let mut list = |data: &[VarId], all: &mut dyn Iterator<Item = VarId>| {
            let mut items: Vec<String> =
                data.iter().filter_map(|&var| Some(self.var(var)?.to_string())).collect();
            let newest_first: Vec<VarId> = all.filter(|&var| self.var(var).is_none()).collect();
            for dummy in newest_first.into_iter().rev() {
                let next = dummies.len();
                items.push(format!("^{}", dummies.entry(dummy).or_insert(next)));
            }
            items.join(", ")
        };
        for id in self.ops() {
            let handle = self.op(id);
            write!(f, "{id} = {}", name(handle.op().kind()))?;
            let attrs: Vec<String> =
                handle.op().attrs().map(|(key, value)| format!("{} = {value}", name(key))).collect();
            if !attrs.is_empty() {
                write!(f, " {{{}}}", attrs.join(", "))?;
            }
            let inputs = list(handle.inputs(), &mut self.reads(id));
            write!(
                f,
                " ({inputs}) => ({}) on {}",
                list(handle.outputs(), &mut self.writes(id)),
                handle.place().0
            )?;
            if let Some(condition) = handle.condition().and_then(|var| self.var(var)) {
                write!(f, " when {condition}")?;
            }
            if f.alternate() {
                let types = handle.outputs().iter().map(|&var| Some(self.type_of(var)?.to_string()));
                let mut types: Vec<String> = types.collect::<Option<_>>().unwrap_or_default();
                if types.iter().all(|ty| *ty == types[0]) {
                    types.truncate(1);
                }
                if !types.is_empty() {
                    write!(f, "  ; {}", types.join(", "))?;
                }
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

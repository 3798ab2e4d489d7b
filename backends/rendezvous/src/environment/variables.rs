//! A source of environment variables, in which an empty one counts as unset.

use anyhow::{Context, Result};

#[derive(Clone, Copy)]
pub(super) struct Variables<'a>(pub &'a dyn Fn(&str) -> Option<String>);

impl Variables<'_> {
    pub fn text(self, name: &str) -> Option<String> {
        self.0(name).filter(|value| !value.is_empty())
    }

    pub fn has(self, name: &str) -> bool {
        self.text(name).is_some()
    }

    /// The value of the first of these that is set.
    pub fn number(self, names: &[&str]) -> Result<Option<usize>> {
        let found = names.iter().find_map(|name| Some((name, self.text(name)?)));
        let parse = |(name, value): (_, String)| {
            value.trim().parse().ok().with_context(|| format!("{name} is {value:?}: expected a number"))
        };
        found.map(parse).transpose()
    }
}

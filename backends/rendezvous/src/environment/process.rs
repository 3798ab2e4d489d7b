//! What `/proc` tells about the processes that started this one.
//!
//! Variables are inherited, so they cannot always say who set them. The processes can.

use std::fs;

pub(super) struct Process {
    pub id: usize,
    parent: usize,
    pub has_terminal: bool,
}

impl Process {
    pub fn find(id: usize) -> Option<Self> {
        let status = fs::read(format!("/proc/{id}/stat")).ok()?;
        let status = String::from_utf8_lossy(&status);
        // The name, in brackets, is followed by the state, parent, group, session and terminal.
        let fields: Vec<&str> = status.rsplit_once(')')?.1.split_whitespace().collect();
        Some(Self { id, parent: fields.get(1)?.parse().ok()?, has_terminal: *fields.get(4)? != "0" })
    }

    /// The nearest ancestor that was started without this variable, and so is the one that set it.
    pub fn that_set(variable: &str) -> Option<Self> {
        let (this, assignment) = (Self::find(std::process::id() as usize), format!("{variable}="));
        let mut ancestors = std::iter::successors(this, |child| Self::find(child.parent)).skip(1);
        ancestors.find(|it| !it.words("environ").iter().any(|word| word.starts_with(&assignment)))
    }

    pub fn arguments(&self) -> Vec<String> {
        self.words("cmdline")
    }

    fn words(&self, file: &str) -> Vec<String> {
        let bytes = fs::read(format!("/proc/{}/{file}", self.id)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).split('\0').map(str::to_owned).collect()
    }
}

//! Talking to the user. Nothing here panics when a stream is closed.

use std::fmt::{self, Display};
use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};

/// Options that cannot work as given. The process exits with 2.
#[derive(Debug)]
pub struct UsageError(pub String);

impl Display for UsageError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for UsageError {}

/// A signal asked the command to stop. The process exits with 128 plus its number.
#[derive(Debug)]
pub struct Interrupted(pub i32);

impl Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "stopped by signal {}", self.0)
    }
}

impl std::error::Error for Interrupted {}

/// Like `anyhow::ensure!`, for a [`UsageError`].
macro_rules! ensure_usage {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::console::UsageError(format!($($message)+)).into());
        }
    };
}
pub(crate) use ensure_usage;

/// Writes a line to standard error, in one piece, as other ranks may share the stream.
pub fn note(message: impl Display) {
    if cfg!(test) {
        // Only the macro's output is captured by the test harness.
        return eprintln!("{message}");
    }
    // There is nowhere left to report that standard error failed.
    let _ = io::stderr().write_all(format!("{message}\n").as_bytes());
}

/// Writes a line to standard output. A reader that has left, as `head` does, is not a failure.
pub fn print(line: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

/// Text from a file as a message shows it: quoted, escaped and cut short.
pub fn quoted(text: &str) -> String {
    const LONGEST: usize = 40;
    match text.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// The first few of `names`, quoted.
pub fn listed<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 8;
    let mut names = names.into_iter();
    let shown: Vec<_> = names.by_ref().take(SHOWN).map(|name| quoted(name.as_ref())).collect();
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// "1 row", "2 rows".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A loss with four decimals, or four digits if it is in very large or small units.
pub fn loss(value: f64) -> String {
    if value == 0.0 || (1e-3..1e7).contains(&value.abs()) {
        format!("{value:.4}")
    } else {
        format!("{value:.3e}")
    }
}

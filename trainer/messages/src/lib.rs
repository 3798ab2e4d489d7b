//! How Oarlock's training libraries word their errors and notes, and hear that they are to stop.
//!
//! The libraries never print. What a user should know, such as what was guessed about a file, goes to the
//! [`log`] crate under [`TARGET`], and the program decides where to show it.

mod cancel;

use std::fmt::Display;
use std::path::Path;

pub use cancel::{Cancel, Cancelled, Reprieve};

/// The `log` target of all notes.
pub const TARGET: &str = "oarlock";

/// Tells the user something, in a whole sentence.
pub fn note(message: impl Display) {
    log::info!(target: TARGET, "{message}");
}

/// Options that cannot work as given. The command line exits with 2 for it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);

/// Like `anyhow::ensure!`, for a [`UsageError`].
#[macro_export]
macro_rules! ensure_usage {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::UsageError(format!($($message)+)).into());
        }
    };
}

/// The context of an error with a file, as in `.with_context(cannot("read", path))`.
pub fn cannot(verb: &str, path: &Path) -> impl Fn() -> String + Copy {
    move || format!("cannot {verb} {}", path.display())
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

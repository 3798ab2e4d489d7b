//! The text form of a graph, described in `docs/op-handles.md`.

mod lex;
mod parse;
mod print;

const MAGIC: &str = "oarlock-graph";
const FORMAT_VERSION: usize = 1;

/// Whether a name or number may hold this character without quotes.
fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_.@-+".contains(c)
}

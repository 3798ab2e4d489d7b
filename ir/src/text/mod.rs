//! The text form of a graph, described in `docs/op-handles.md`.

mod lex;
mod parse;
mod print;

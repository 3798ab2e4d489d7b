//! Reads a graph from text, line by line. Whether the graph makes sense is for the verifier to say.

use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use rustc_hash::FxHashMap;

use super::lex::{Cursor, FORMAT_VERSION, MAGIC};
use crate::{Attr, DType, Graph, Layout, Op, OpHandle, Place, VarId, VarType};

const MOST_BYTES: usize = 256 << 20;
const MOST_ATTRIBUTES: usize = 1024;

impl FromStr for Graph {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        ensure!(text.len() <= MOST_BYTES, "the text is past the limit of {} MiB", MOST_BYTES >> 20);
        let mut parser = Parser::default();
        for (index, line) in text.trim_start_matches('\u{feff}').lines().enumerate() {
            parser.line(&mut Cursor::new(line)).with_context(|| format!("line {}", index + 1))?;
        }
        parser.graph.with_context(|| format!("the text ends before its `{MAGIC}` and `places` lines"))
    }
}

#[derive(Default)]
struct Parser {
    has_header: bool,
    graph: Option<Graph>,
    dummies: FxHashMap<u64, VarId>,
}

impl Parser {
    fn line(&mut self, cursor: &mut Cursor<'_>) -> Result<()> {
        if cursor.at_end() {
            return Ok(());
        }
        match &mut self.graph {
            None if !self.has_header => {
                cursor.symbol(MAGIC)?;
                let version: usize = cursor.value("a format version")?;
                ensure!(
                    version == FORMAT_VERSION,
                    "format {version} is unknown; this release reads format {FORMAT_VERSION}"
                );
                self.has_header = true;
            }
            None => {
                cursor.symbol("places")?;
                let places = cursor.value("a number of places")?;
                ensure!((1..=Place::LIMIT).contains(&places), "a graph has 1 to {} places", Place::LIMIT);
                self.graph = Some(Graph::new(places));
            }
            Some(graph) if cursor.eat_word("temporary") => graph.declare_temporary(&cursor.name("a name")?),
            Some(graph) if cursor.eat_word("var") => _ = var(cursor, graph)?,
            Some(graph) => op(cursor, graph, &mut self.dummies)?,
        }
        if cursor.at_end() { Ok(()) } else { Err(cursor.expected("the end of the line")) }
    }
}

fn op(cursor: &mut Cursor<'_>, graph: &mut Graph, dummies: &mut FxHashMap<u64, VarId>) -> Result<()> {
    cursor.name("`temporary`, `var` or an op's label")?;
    cursor.symbol("=")?;
    let mut op = Op::new(&cursor.name("a kind of op")?);
    if cursor.peek("{") {
        let attributes = cursor.list(["{", "}"], attribute)?;
        ensure!(attributes.len() <= MOST_ATTRIBUTES, "past the limit of {MOST_ATTRIBUTES} attributes");
        for (name, value) in attributes {
            ensure!(op.attr(&name).is_none(), "attribute `{name}` is given twice");
            op = op.with(&name, value);
        }
    }
    let mut operand = |cursor: &mut Cursor<'_>| {
        if !cursor.eat("^") {
            return var(cursor, graph);
        }
        Ok(*dummies.entry(cursor.value("a dummy's number")?).or_insert_with(|| graph.add_dummy()))
    };
    let inputs = cursor.list(["(", ")"], &mut operand)?;
    cursor.symbol("=>")?;
    let outputs = cursor.list(["(", ")"], &mut operand)?;
    let mut handle = OpHandle::new(op);
    if cursor.eat_word("on") {
        handle = handle.on(place(cursor, graph)?);
    }
    if cursor.eat_word("when") {
        let condition = var(cursor, graph)?;
        ensure!(graph.data(condition)?.place() == Place(0), "a condition must be on place 0");
        handle.condition = Some(condition);
    }
    graph.add_op(handle, &inputs, &outputs).map(drop)
}

fn var(cursor: &mut Cursor<'_>, graph: &mut Graph) -> Result<VarId> {
    let name = cursor.name("a variable, as name#version/place")?;
    cursor.symbol("#")?;
    let version = cursor.value("a version")?;
    cursor.symbol("/")?;
    let place = place(cursor, graph)?;
    Ok(graph.add_var(&name, version, place))
}

fn place(cursor: &mut Cursor<'_>, graph: &Graph) -> Result<Place> {
    let place = Place(cursor.value("a place")?);
    ensure!(place.0 < graph.places(), "there is no {place}: the graph has {} places", graph.places());
    Ok(place)
}

fn attribute(cursor: &mut Cursor<'_>) -> Result<(String, Attr)> {
    let name = cursor.name("an attribute's name")?;
    cursor.symbol("=")?;
    let value = if cursor.peek("\"") {
        Attr::Text(cursor.name("text")?)
    } else if cursor.peek("[") {
        Attr::Ints(cursor.list(["[", "]"], |cursor| cursor.value("a whole number"))?)
    } else if let Some(dtype) = cursor.try_value() {
        Attr::Type(var_type(cursor, dtype)?)
    } else if let Some(flag) = cursor.try_value() {
        Attr::Bool(flag)
    } else if let Some(number) = cursor.try_value() {
        Attr::Int(number)
    } else {
        Attr::Float(cursor.value("a number, flag, list, type or quoted text")?)
    };
    Ok((name, value))
}

fn var_type(cursor: &mut Cursor<'_>, dtype: DType) -> Result<VarType> {
    let (mut layout, mut dims) = (Layout::Fixed, Vec::new());
    cursor.list(["[", "]"], |cursor| {
        let is_first = layout == Layout::Fixed && dims.is_empty();
        match if is_first { varying_axis(cursor)? } else { None } {
            Some(found) => layout = found,
            None => dims.push(cursor.value("a dimension")?),
        }
        Ok(())
    })?;
    let ty = VarType::new(dtype, layout, dims);
    ty.validate().map(|()| ty)
}

fn varying_axis(cursor: &mut Cursor<'_>) -> Result<Option<Layout>> {
    let layout = if cursor.eat_word("rows") {
        return Ok(Some(Layout::Rows));
    } else if cursor.eat_word("selected") {
        cursor.symbol("(")?;
        Layout::SelectedRows { height: cursor.value("a height")? }
    } else if cursor.eat_word("sequences") {
        cursor.symbol("(")?;
        let levels = cursor.value("a number of levels")?;
        let count = if cursor.eat(",") { Some(cursor.value("a number of sequences")?) } else { None };
        Layout::Sequences { levels, count }
    } else {
        return Ok(None);
    };
    cursor.symbol(")").map(|()| Some(layout))
}

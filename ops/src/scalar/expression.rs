//! A formula as data, for a backend that prints or interprets it.
//!
//! The formula is run once on [`Symbol`]s, which write down each step and compute nothing.

use std::cell::RefCell;

use super::real::{Function, Operator, Real, Scalar};

/// One step of an [`Expression`]. Its operands are the positions of earlier steps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Node {
    /// The formula's input with this index.
    Input(usize),
    /// A number.
    Constant(f32),
    /// A function of one step.
    Unary(Function, usize),
    /// An operator between two steps.
    Binary(Operator, usize, usize),
    /// A choice between two steps.
    Select {
        /// The truth that decides.
        truth: usize,
        /// The result if it holds.
        yes: usize,
        /// The result if it does not.
        no: usize,
    },
}

/// A recorded formula.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Expression {
    /// The steps, in an order in which they can be carried out.
    pub nodes: Vec<Node>,
    /// The position of each result among the steps.
    pub results: Vec<usize>,
}

impl Expression {
    /// Records what `formula` does with the inputs that it asks for.
    pub fn record<const RESULTS: usize>(
        formula: impl for<'a> FnOnce(&'a Recording) -> [Real<Symbol<'a>>; RESULTS],
    ) -> Self {
        let recording = Recording::default();
        let results = formula(&recording).map(|result| result.0.position).to_vec();
        Self { nodes: recording.0.into_inner(), results }
    }

    /// The number of inputs.
    pub fn inputs(&self) -> usize {
        count_inputs(&self.nodes)
    }
}

fn count_inputs(nodes: &[Node]) -> usize {
    nodes.iter().filter(|node| matches!(node, Node::Input(_))).count()
}

/// An [`Expression`] in the making. Its inputs are numbered in the order in which they are asked for.
#[derive(Debug, Default)]
pub struct Recording(RefCell<Vec<Node>>);

impl Recording {
    /// The next input.
    pub fn one(&self) -> Real<Symbol<'_>> {
        let index = count_inputs(&self.0.borrow());
        Real(self.push(Node::Input(index)))
    }

    /// The next `N` inputs.
    pub fn several<const N: usize>(&self) -> [Real<Symbol<'_>>; N] {
        std::array::from_fn(|_| self.one())
    }

    fn push(&self, node: Node) -> Symbol<'_> {
        let mut nodes = self.0.borrow_mut();
        nodes.push(node);
        Symbol { recording: self, position: nodes.len() - 1 }
    }
}

/// A step of an [`Expression`] that is being recorded.
#[derive(Clone, Copy, Debug)]
pub struct Symbol<'a> {
    recording: &'a Recording,
    position: usize,
}

impl Scalar for Symbol<'_> {
    fn constant(self, value: f32) -> Self {
        self.recording.push(Node::Constant(value))
    }

    fn unary(self, function: Function) -> Self {
        self.recording.push(Node::Unary(function, self.position))
    }

    fn binary(self, operator: Operator, other: Self) -> Self {
        self.recording.push(Node::Binary(operator, self.position, other.position))
    }

    fn select(self, yes: Self, no: Self) -> Self {
        self.recording.push(Node::Select { truth: self.position, yes: yes.position, no: no.position })
    }
}

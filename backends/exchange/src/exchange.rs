//! A part numbers its operands from 0, and finds an input that the op changes in place among its outputs.
//! This module works out what that means for each kind of collective.

use std::ops::Range;

use anyhow::{Result, bail, ensure};
use oarlock_backend::{Args, Collective, Growable, Operand, Part, Reduction, Span};
use oarlock_ir::CollectiveKind::{self, AllGather, AllReduce, Broadcast, Gather, Reduce, ReduceScatter};
use oarlock_ir::{Place, VarType, World};

/// Some variables of a collective, and where a part that exchanges them finds each place's values.
/// Methods count variables from the first of these.
#[derive(Clone)]
pub struct Exchange {
    /// The pattern of the exchange.
    pub kind: CollectiveKind,
    /// How elements are combined, if they are.
    pub reduction: Reduction,
    /// The destination of a reduce or gather, or the source of a broadcast.
    pub root: usize,
    /// The number of this rank's places.
    pub places: usize,
    /// The type of each variable's inputs.
    pub variables: Vec<VarType>,
    /// How many of the collective's variables come before these.
    pub skipped: usize,
    label: String,
}

impl Exchange {
    /// All the variables of a collective.
    pub fn new(collective: &Collective<'_>) -> Result<Self> {
        let kind = collective.kind();
        if !matches!(kind, AllReduce | Reduce | Broadcast | Gather | AllGather | ReduceScatter) {
            bail!("this communicator has no {kind:?}");
        }
        Ok(Self {
            kind,
            reduction: collective.reduction(),
            root: collective.root().0,
            places: collective.contexts().len(),
            variables: collective.variables().to_vec(),
            skipped: 0,
            label: collective.label().to_owned(),
        })
    }

    /// Whether values are combined. Otherwise they are copied, end to end.
    pub fn reduces(&self) -> bool {
        matches!(self.kind, AllReduce | Reduce | ReduceScatter)
    }

    /// What is done with a variable, in words on which all ranks must agree.
    pub fn describe(&self, variable: usize) -> String {
        let Self { places, label, .. } = self;
        let action = if self.reduces() { self.reduction.name() } else { "copy" };
        let plural = if *places == 1 { "" } else { "s" };
        // The label comes last, as a long one is cut short in a header.
        format!("{action} of {} on {places} place{plural}, for {label}", self.variables[variable])
    }

    /// The places that contribute a value. Across ranks, only rank 0 contributes to a broadcast.
    pub fn sources(&self) -> Range<usize> {
        if self.kind == Broadcast { self.root..self.root + 1 } else { 0..self.places }
    }

    /// The places that get a result.
    pub fn targets(&self) -> Range<usize> {
        if matches!(self.kind, Reduce | Gather) { self.root..self.root + 1 } else { 0..self.places }
    }

    /// The part's operand that holds a place's contribution.
    pub fn source(&self, variable: usize, place: usize) -> Operand {
        match self.kind {
            AllReduce | Broadcast => Operand::Output(variable * self.places + place),
            Reduce if place == self.root => Operand::Output(variable),
            Reduce => Operand::Input(variable * (self.places - 1) + place - usize::from(place > self.root)),
            _ => Operand::Input(variable * self.places + place),
        }
    }

    /// The part's output on one of the [`targets`](Self::targets).
    pub fn target(&self, variable: usize, place: usize) -> usize {
        variable * self.targets().len() + place - self.targets().start
    }

    /// The element of a reduction's whole result at which a place's own begins. That is 0, except in a
    /// reduce-scatter, which deals the rows out over the places of all ranks.
    pub fn result_start(&self, world: World, variable: usize, place: usize) -> usize {
        let (ReduceScatter, [rows, rest @ ..]) = (self.kind, self.variables[variable].dims()) else {
            return 0;
        };
        let own = Place(world.rank() * self.places + place).dealt_rows(*rows, world.size() * self.places);
        own.start * rest.iter().product::<usize>()
    }

    /// Gives a part the operands that [`source`](Self::source) and [`target`](Self::target) count on.
    pub fn with_operands(&self, mut part: Part) -> Part {
        for variable in self.skipped..self.skipped + self.variables.len() {
            for place in 0..self.places {
                if let Operand::Input(_) = self.source(variable, place) {
                    part = part.reads(Operand::Input(variable * self.places + place), Span::Whole);
                }
            }
            for place in self.targets() {
                part = part.writes(self.target(variable, place), Span::Whole);
            }
        }
        part
    }

    /// A place's contribution of sequences or selected rows.
    pub fn growable_source<'a>(&self, args: &'a mut Args<'_>, variable: usize, place: usize) -> &'a Growable {
        match self.source(variable, place) {
            Operand::Input(index) => args.growable_input(index),
            Operand::Output(index) => args.growable_output(index),
        }
    }

    /// Sequences can be combined only if they are alike on every place, which this checks. It gives what
    /// must be added to the call's description, so that the other ranks check it too.
    pub fn check_same_lod(&self, args: &mut Args<'_>, variable: usize) -> Result<String> {
        if !self.variables[variable].is_growable() {
            return Ok(String::new());
        }
        let first = self.growable_source(args, variable, 0).lod().levels().to_vec();
        for place in 1..self.places {
            let own = self.growable_source(args, variable, place).lod().levels();
            ensure!(own == first, "the LoD is {own:?} on place {place}, but {first:?} on place 0");
        }
        Ok(format!(" with LoD {first:?}"))
    }
}

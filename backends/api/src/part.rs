//! A part is the unit that the engine schedules: some code, the elements that it touches, and the places
//! that it runs on. The engine orders parts by those elements alone.
#![allow(unsafe_code)]

use std::fmt;
use std::ops::Range;

use anyhow::{Result, ensure};
use oarlock_ir::Place;
use smallvec::SmallVec;

use crate::args::Args;
use crate::ticket::Ticket;

/// One of an op's operands, by index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    /// An input that is not changed in place.
    Input(usize),
    /// An output.
    Output(usize),
}

/// Which elements of an operand a [`Part`] touches.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Span {
    /// All of them.
    Whole,
    /// A run of them, if the operand has a fixed size.
    Elements(Range<usize>),
    /// One [`Stripe`](crate::Stripe) of a growable output.
    Stripe {
        /// Which stripe, from 0.
        number: u16,
        /// How many there are.
        count: u16,
    },
}

impl From<Range<usize>> for Span {
    fn from(elements: Range<usize>) -> Self {
        Self::Elements(elements)
    }
}

/// Some elements of one operand.
#[derive(Clone, Debug)]
pub struct Region {
    /// The operand.
    pub operand: Operand,
    /// Its elements.
    pub span: Span,
}

/// What a part lists as its own operands.
#[derive(Clone, Debug, Default)]
pub struct Regions {
    /// Its inputs.
    pub reads: Vec<Region>,
    /// Its outputs.
    pub writes: Vec<Region>,
}

type Closure = dyn FnMut(&mut Args<'_>) -> Result<()> + Send;

/// A part's code.
pub struct KernelFn {
    run: Box<Closure>,
    is_device_code: bool,
}

impl KernelFn {
    /// Code that is safe with any operands.
    pub fn new(run: impl FnMut(&mut Args<'_>) -> Result<()> + Send + 'static) -> Self {
        Self { run: Box::new(run), is_device_code: false }
    }

    /// Whether a backend has [vouched](Ticket::vouch_for) for the code.
    pub fn is_device_code(&self) -> bool {
        self.is_device_code
    }

    /// Runs the code.
    ///
    /// # Safety
    ///
    /// If it was [redeemed](Ticket::redeem) from a part: the op's standard shape rule gave the types of
    /// the ticket's request, `args` are the part's operands in that op, and the call is due on its streams.
    #[inline]
    pub unsafe fn call(&mut self, args: &mut Args<'_>) -> Result<()> {
        (self.run)(args)
    }
}

/// What the engine needs to schedule a part.
pub struct PartFields {
    /// What it runs.
    pub code: KernelFn,
    /// `None` for all of the op's operands.
    pub regions: Option<Regions>,
    /// Empty for the op's place.
    pub places: SmallVec<[Place; 1]>,
    /// Whether it may wait for other processes.
    pub is_remote: bool,
}

/// A piece of a kernel's work. Parts that touch different elements may run at the same time;
/// others run in the order given.
///
/// A part that was made for CUDA places serves only the op that it was made for. It may be given more
/// operands and places after those that it lists, but the engine refuses it after any other change.
pub struct Part {
    fields: PartFields,
    /// For device code, the request that it was made for.
    made_for: Option<Ticket>,
}

impl Part {
    /// A part whose [`Args`] are what it then lists with `reads` and `writes`, in that order.
    pub fn new(run: impl FnMut(&mut Args<'_>) -> Result<()> + Send + 'static) -> Self {
        Self::with_regions(KernelFn::new(run), Some(Regions::default()))
    }

    pub(crate) fn with_regions(code: KernelFn, regions: Option<Regions>) -> Self {
        Self {
            fields: PartFields { code, regions, places: SmallVec::new(), is_remote: false },
            made_for: None,
        }
    }

    /// Adds an input to the part.
    #[must_use]
    pub fn reads(mut self, operand: Operand, span: impl Into<Span>) -> Self {
        self.listed_regions().reads.push(Region { operand, span: span.into() });
        self
    }

    /// Adds an output to the part, which it may also read.
    #[must_use]
    pub fn writes(mut self, output: usize, span: impl Into<Span>) -> Self {
        self.listed_regions().writes.push(Region { operand: Operand::Output(output), span: span.into() });
        self
    }

    /// Changes which of the op's operands the part lists, so that it can serve a larger op.
    #[must_use]
    pub fn map_operands(mut self, map: impl Fn(Operand) -> Operand) -> Self {
        self.void_ticket();
        if let Some(Regions { reads, writes }) = &mut self.fields.regions {
            reads.iter_mut().chain(writes).for_each(|region| region.operand = map(region.operand));
        }
        self
    }

    /// Runs the part on this place, not the op's. A part that enqueues work on the streams of
    /// several places names them all; the first launches it.
    #[must_use]
    pub fn on(mut self, place: Place) -> Self {
        if self.fields.places.is_empty() {
            self.void_ticket();
        }
        self.fields.places.push(place);
        self
    }

    /// Lets the part wait, with a deadline, for other processes. Such parts run one at a time, in
    /// the plan's order, and on a thread of their own whenever the workers have other things to do.
    #[must_use]
    pub fn remote(mut self) -> Self {
        self.fields.is_remote = true;
        self
    }

    /// A part that saw all of the op's operands now sees only those that are listed.
    fn listed_regions(&mut self) -> &mut Regions {
        if self.fields.regions.is_none() {
            self.void_ticket();
        }
        self.fields.regions.get_or_insert_default()
    }

    /// Ties device code to a request that nobody has made.
    fn void_ticket(&mut self) {
        self.made_for = self.made_for.map(|_| Ticket::fresh());
    }
}

impl fmt::Debug for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let PartFields { regions, places, .. } = &self.fields;
        f.debug_struct("Part").field("regions", regions).field("places", places).finish_non_exhaustive()
    }
}

impl Ticket {
    /// Marks a part as device code for this ticket's request. `check` runs before it, each time.
    ///
    /// # Safety
    ///
    /// The part was made for that request, and is sound on its operands if `check` accepts them. It does
    /// nothing but enqueue work on them and on memory of its own, so a recording may stand in for it.
    pub unsafe fn vouch_for(
        self,
        mut part: Part,
        check: impl Fn(&mut Args<'_>) -> Result<()> + Send + 'static,
    ) -> Part {
        let mut unchecked = part.fields.code.run;
        let run = Box::new(move |args: &mut Args<'_>| check(args).and_then(|()| unchecked(args)));
        part.fields.code = KernelFn { run, is_device_code: true };
        Part { made_for: Some(self), ..part }
    }

    /// Takes a part apart, unless it is device code for another request than this ticket's.
    pub fn redeem(self, part: Part) -> Result<PartFields> {
        ensure!(
            part.made_for.is_none_or(|ticket| ticket == self),
            "a device's kernel was made for another op, or its operands or place were changed"
        );
        Ok(part.fields)
    }
}

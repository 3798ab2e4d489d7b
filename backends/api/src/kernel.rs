use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use oarlock_ir::{DType, Op, Place, VarType};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use crate::{Args, DeviceContext};

#[doc(hidden)]
pub type KernelFn = Box<dyn FnMut(&mut Args<'_>) -> Result<()> + Send>;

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
    /// All of them. Growable operands cannot be divided.
    Whole,
    /// A run of them.
    Elements(Range<usize>),
}

impl From<Range<usize>> for Span {
    fn from(elements: Range<usize>) -> Self {
        Self::Elements(elements)
    }
}

#[doc(hidden)]
pub type Region = (Operand, Span);

/// A piece of a kernel's work. Parts that touch different elements may run at the same time;
/// others run in the order given.
pub struct Part {
    #[doc(hidden)]
    pub run: KernelFn,
    /// What the part reads and what it writes; `None` for all of the op's operands.
    #[doc(hidden)]
    pub regions: Option<(Vec<Region>, Vec<Region>)>,
    #[doc(hidden)]
    pub places: SmallVec<[Place; 1]>,
    #[doc(hidden)]
    pub is_remote: bool,
}

impl Part {
    /// A part whose [`Args`] are what it then lists with `reads` and `writes`, in that order.
    pub fn new(run: impl FnMut(&mut Args<'_>) -> Result<()> + Send + 'static) -> Self {
        Self {
            run: Box::new(run),
            regions: Some(Default::default()),
            places: SmallVec::new(),
            is_remote: false,
        }
    }

    /// Adds an input to the part.
    #[must_use]
    pub fn reads(mut self, operand: Operand, span: impl Into<Span>) -> Self {
        self.regions.get_or_insert_default().0.push((operand, span.into()));
        self
    }

    /// Adds an output to the part, which it may also read.
    #[must_use]
    pub fn writes(mut self, output: usize, span: impl Into<Span>) -> Self {
        self.regions.get_or_insert_default().1.push((Operand::Output(output), span.into()));
        self
    }

    /// Runs the part on this place, not the op's. A part that enqueues work on the streams of
    /// several places names them all; the first launches it.
    #[must_use]
    pub fn on(mut self, place: Place) -> Self {
        self.places.push(place);
        self
    }

    /// Lets the part wait, with a deadline, for other processes. Such parts run one at a time, in
    /// the plan's order, and on a thread of their own whenever the workers have other things to do.
    #[must_use]
    pub fn remote(self) -> Self {
        Self { is_remote: true, ..self }
    }
}

impl fmt::Debug for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Part")
            .field("regions", &self.regions)
            .field("places", &self.places)
            .finish_non_exhaustive()
    }
}

/// The code of one op in one plan. It may keep scratch space between runs.
#[derive(Debug)]
pub struct Kernel(SmallVec<[Part; 1]>);

impl Kernel {
    /// A kernel that sees all of the op's operands.
    pub fn new(run: impl FnMut(&mut Args<'_>) -> Result<()> + Send + 'static) -> Self {
        Self(smallvec![Part { regions: None, ..Part::new(run) }])
    }

    /// A kernel in pieces, which together write every element of the op's new outputs.
    pub fn from_parts(parts: impl IntoIterator<Item = Part>) -> Self {
        Self(parts.into_iter().collect())
    }

    /// The pieces, so that a wrapper can add its own.
    pub fn into_parts(self) -> impl ExactSizeIterator<Item = Part> {
        self.0.into_iter()
    }
}

/// What a kernel is built for. The op's shape rule has accepted these types.
#[derive(Clone, Copy)]
pub struct KernelRequest<'a> {
    op: &'a Op,
    inputs: &'a [VarType],
    outputs: &'a [VarType],
    place: Place,
    shares: &'a [usize],
    context: &'a Arc<dyn DeviceContext>,
}

impl<'a> KernelRequest<'a> {
    /// `shares` holds each place's number of rows.
    #[doc(hidden)]
    pub fn new(
        op: &'a Op,
        (inputs, outputs): (&'a [VarType], &'a [VarType]),
        place: Place,
        shares: &'a [usize],
        context: &'a Arc<dyn DeviceContext>,
    ) -> Self {
        Self { op, inputs, outputs, place, shares, context }
    }

    /// The op, with its attributes.
    pub fn op(&self) -> &'a Op {
        self.op
    }

    /// The types of the inputs.
    pub fn inputs(&self) -> &'a [VarType] {
        self.inputs
    }

    /// The types of the outputs.
    pub fn outputs(&self) -> &'a [VarType] {
        self.outputs
    }

    /// Where the kernel runs.
    pub fn place(&self) -> Place {
        self.place
    }

    /// The number of places in the graph.
    pub fn places(&self) -> usize {
        self.shares.len()
    }

    /// This place's number of rows of the batch, which may be 0.
    pub fn rows(&self) -> usize {
        self.shares[self.place.0]
    }

    /// The number of rows on all places together.
    pub fn total_rows(&self) -> usize {
        self.shares.iter().sum()
    }

    /// The place's context.
    pub fn context(&self) -> &'a Arc<dyn DeviceContext> {
        self.context
    }

    /// The dtype by which kernels are chosen: the first operand's, or `f32` if there is none.
    pub fn dtype(&self) -> DType {
        self.inputs.iter().chain(self.outputs).next().map_or(DType::F32, VarType::dtype)
    }
}

impl fmt::Debug for KernelRequest<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KernelRequest({} on {})", self.op.kind(), self.place)
    }
}

type Factory = Arc<dyn Fn(&KernelRequest<'_>) -> Result<Kernel> + Send + Sync>;

/// Kernel factories by op, device kind and dtype.
#[derive(Clone, Default)]
pub struct Kernels(FxHashMap<String, Vec<(String, DType, Factory)>>);

impl Kernels {
    /// Adds a factory, which is called each time a plan needs the op.
    pub fn add(
        &mut self,
        op: &str,
        device_kind: &str,
        dtype: DType,
        factory: impl Fn(&KernelRequest<'_>) -> Result<Kernel> + Send + Sync + 'static,
    ) -> Result<()> {
        ensure!(
            self.find(op, device_kind, dtype).is_none(),
            "`{op}` already has a {dtype} kernel for {device_kind}"
        );
        self.0.entry(op.to_owned()).or_default().push((device_kind.to_owned(), dtype, Arc::new(factory)));
        Ok(())
    }

    /// Adds those of another set's factories that this one lacks.
    #[doc(hidden)]
    pub fn fill_from(&mut self, other: &Self) {
        for (op, entries) in &other.0 {
            for entry in entries {
                if self.find(op, &entry.0, entry.1).is_none() {
                    self.0.entry(op.clone()).or_default().push(entry.clone());
                }
            }
        }
    }

    /// Each op and dtype that has a kernel for a device kind, in no order.
    #[doc(hidden)]
    pub fn listed<'a>(&'a self, device_kind: &'a str) -> impl Iterator<Item = (&'a str, DType)> {
        self.0.iter().flat_map(move |(op, entries)| {
            entries.iter().filter(move |entry| entry.0 == device_kind).map(|entry| (op.as_str(), entry.1))
        })
    }

    /// Builds the kernel for a request.
    #[doc(hidden)]
    pub fn build(&self, request: &KernelRequest<'_>) -> Result<Kernel> {
        let (op, dtype, context) = (request.op.kind(), request.dtype(), request.context);
        let factory = self.find(op, context.kernel_kind(), dtype);
        factory.with_context(|| format!("`{op}` has no {dtype} kernel for {}", context.device()))?(request)
    }

    fn find(&self, op: &str, device_kind: &str, dtype: DType) -> Option<&Factory> {
        let found = self.0.get(op)?.iter().find(|entry| entry.0 == device_kind && entry.1 == dtype);
        found.map(|entry| &entry.2)
    }
}

impl fmt::Debug for Kernels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

//! A kernel is the code of one op in one plan. A factory builds it from a request, which says what its
//! operands will be, and a set of kernels finds the factory for an op, a device and a dtype.

use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use oarlock_ir::{DType, Op, Place, VarType};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use crate::args::Args;
use crate::context::DeviceContext;
use crate::crew::Crew;
use crate::part::{KernelFn, Part};
use crate::ticket::Ticket;

/// The code of one op in one plan. It may keep scratch space between runs.
#[derive(Debug)]
pub struct Kernel(SmallVec<[Part; 1]>);

impl Kernel {
    /// A kernel that sees all of the op's operands.
    pub fn new(run: impl FnMut(&mut Args<'_>) -> Result<()> + Send + 'static) -> Self {
        Self(smallvec![Part::with_regions(KernelFn::new(run), None)])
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

/// What the engine makes a [`KernelRequest`] from.
#[derive(Clone, Copy)]
pub struct RequestFields<'a> {
    /// The op, with its attributes.
    pub op: &'a Op,
    /// The types of the inputs.
    pub inputs: &'a [VarType],
    /// The types of the outputs.
    pub outputs: &'a [VarType],
    /// Where the kernel runs.
    pub place: Place,
    /// Each place's number of rows.
    pub shares: &'a [usize],
    /// The place's context.
    pub context: &'a Arc<dyn DeviceContext>,
    /// The workers that the op can count on.
    pub crew: Crew,
}

/// What a kernel is built for. The op's shape rule has accepted these types.
#[derive(Clone, Copy)]
pub struct KernelRequest<'a> {
    fields: RequestFields<'a>,
    ticket: Ticket,
}

impl<'a> From<RequestFields<'a>> for KernelRequest<'a> {
    fn from(fields: RequestFields<'a>) -> Self {
        Self { fields, ticket: Ticket::fresh() }
    }
}

impl From<&KernelRequest<'_>> for Ticket {
    fn from(request: &KernelRequest<'_>) -> Self {
        request.ticket
    }
}

impl<'a> KernelRequest<'a> {
    /// The op, with its attributes.
    pub fn op(&self) -> &'a Op {
        self.fields.op
    }

    /// The types of the inputs.
    pub fn inputs(&self) -> &'a [VarType] {
        self.fields.inputs
    }

    /// The types of the outputs.
    pub fn outputs(&self) -> &'a [VarType] {
        self.fields.outputs
    }

    /// Where the kernel runs.
    pub fn place(&self) -> Place {
        self.fields.place
    }

    /// The number of places in the graph.
    pub fn places(&self) -> usize {
        self.fields.shares.len()
    }

    /// This place's number of rows of the batch, which may be 0.
    pub fn rows(&self) -> usize {
        self.fields.shares[self.fields.place.0]
    }

    /// The number of rows on all places together.
    pub fn total_rows(&self) -> usize {
        self.fields.shares.iter().sum()
    }

    /// The place's context.
    pub fn context(&self) -> &'a Arc<dyn DeviceContext> {
        self.fields.context
    }

    /// The workers that the op can count on. Its bits must not depend on them.
    pub fn crew(&self) -> Crew {
        self.fields.crew
    }

    /// The dtype by which kernels are chosen: the first operand's, or `f32` if there is none.
    pub fn dtype(&self) -> DType {
        self.fields.inputs.iter().chain(self.fields.outputs).next().map_or(DType::F32, VarType::dtype)
    }
}

impl fmt::Debug for KernelRequest<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KernelRequest({} on {})", self.fields.op.kind(), self.fields.place)
    }
}

type Factory = Arc<dyn Fn(&KernelRequest<'_>) -> Result<Kernel> + Send + Sync>;

/// The factory of one op's kernels for one device kind and dtype.
#[derive(Clone)]
struct Entry {
    device_kind: String,
    dtype: DType,
    factory: Factory,
}

/// Kernel factories by op, device kind and dtype.
#[derive(Clone, Default)]
pub struct Kernels(FxHashMap<String, Vec<Entry>>);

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
        let entry = Entry { device_kind: device_kind.to_owned(), dtype, factory: Arc::new(factory) };
        self.0.entry(op.to_owned()).or_default().push(entry);
        Ok(())
    }

    /// Adds those of another set's factories that this one lacks.
    pub fn fill_from(&mut self, other: &Self) {
        for (op, entries) in &other.0 {
            for entry in entries {
                if self.find(op, &entry.device_kind, entry.dtype).is_none() {
                    self.0.entry(op.clone()).or_default().push(entry.clone());
                }
            }
        }
    }

    /// Each op and dtype that has a kernel for a device kind, in no order.
    pub fn listed<'a>(&'a self, device_kind: &'a str) -> impl Iterator<Item = (&'a str, DType)> {
        let all = self.0.iter().flat_map(|(op, entries)| entries.iter().map(move |entry| (op, entry)));
        all.filter(move |(_, entry)| entry.device_kind == device_kind)
            .map(|(op, entry)| (op.as_str(), entry.dtype))
    }

    /// Builds the kernel for a request, with the factory for its op, dtype and context.
    pub fn build(&self, request: &KernelRequest<'_>) -> Result<Kernel> {
        let (op, dtype, context) = (request.op().kind(), request.dtype(), request.context());
        let factory = self.find(op, context.kernel_kind(), dtype);
        factory.with_context(|| format!("`{op}` has no {dtype} kernel for {}", context.device()))?(request)
    }

    fn find(&self, op: &str, device_kind: &str, dtype: DType) -> Option<&Factory> {
        let found =
            self.0.get(op)?.iter().find(|entry| entry.device_kind == device_kind && entry.dtype == dtype);
        found.map(|entry| &entry.factory)
    }
}

impl fmt::Debug for Kernels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

//! Kernels in CUDA C that other crates add.

use anyhow::{Context, Result, ensure};
use oarlock_backend::internal::Ticket;
use oarlock_backend::{Kernel, KernelRequest};
use smallvec::SmallVec;

use crate::context::CudaContext;
use crate::driver::{Command, Function, Launch, MAX_SHARED_BYTES, MAX_THREADS, MAX_WORDS, Module, THREADS};
use crate::ops::{input, output};
use crate::source;

/// One launch of your own CUDA C, as the kernel of an op. Make it in the factory that you give to
/// `Registry::add_kernel` for [`KIND`](crate::KIND).
///
/// The source defines the kernel as `KERNEL(name, Params) { ... }`, where `Params` is a struct that the body
/// sees as `p`. Its fields are each 8 bytes wide, and are those that you add here, in order.
#[derive(Clone, Debug)]
#[must_use]
pub struct CudaKernel {
    name: String,
    source: String,
    blocks: usize,
    threads: usize,
    shared_bytes: usize,
    fields: Vec<Field>,
}

#[derive(Clone, Copy, Debug)]
enum Field {
    Input(usize),
    Output(usize),
    Bits(u64),
}

impl CudaKernel {
    /// The kernel `name` in `source`, in one block of 256 threads. Each distinct source is compiled once, so
    /// pass what changes with the batch as a field.
    pub fn new(name: impl Into<String>, source: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            source: source.into(),
            blocks: 1,
            threads: THREADS,
            shared_bytes: 0,
            fields: Vec::new(),
        }
    }

    /// Sets the number of blocks, which lie along `x`. With none, nothing is launched.
    pub fn blocks(self, blocks: usize) -> Self {
        Self { blocks, ..self }
    }

    /// Sets the threads of each block, from 1 to 1,024. The source has this number as `THREADS`.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// Sets the size of each block's `SHARED_ARRAY(Type, name)`. With any `__shared__` variables, it may
    /// take 48 KiB.
    pub fn shared_bytes(self, shared_bytes: usize) -> Self {
        Self { shared_bytes, ..self }
    }

    /// Adds a field that points to an input. One that the op changes in place is found only as its output.
    pub fn input(self, index: usize) -> Self {
        self.field(Field::Input(index))
    }

    /// Adds a field that points to an output.
    pub fn output(self, index: usize) -> Self {
        self.field(Field::Output(index))
    }

    /// Adds a field of type `i64`.
    pub fn integer(self, value: i64) -> Self {
        self.field(Field::Bits(value as u64))
    }

    /// Adds a field of type `double`.
    pub fn float(self, value: f64) -> Self {
        self.field(Field::Bits(value.to_bits()))
    }

    fn field(mut self, field: Field) -> Self {
        self.fields.push(field);
        self
    }

    /// Compiles the source for the request's place. The kernel serves only this request, and can be
    /// replayed in a CUDA graph.
    ///
    /// It is an error if the source does not compile, if its struct has another size than the fields, if the
    /// launch is beyond CUDA's limits, or if the op has sequences or selected rows.
    ///
    /// # Safety
    ///
    /// Nothing checks what the source does. For operands of the request's types and rows, whatever they hold,
    /// the kernel must
    ///
    /// - read only within those operands, and write only within the outputs;
    /// - stay within its shared memory, and have no data race;
    /// - come to an end, with every thread of a block reaching each barrier and each shuffle's lanes that shuffle.
    pub unsafe fn build(self, request: &KernelRequest<'_>) -> Result<Kernel> {
        let queue = CudaContext::of(request.context())?.queue.clone();
        self.validate(request).with_context(|| format!("the kernel `{}`", self.name))?;
        let Self { name, source, blocks, threads, shared_bytes, fields } = self;
        let source = format!("{}#line 1\n{source}\n", source::prelude(threads, Some(fields.len())));
        let function = Function::Loaded(
            queue.gpus.driver.load(queue.gpu(), &Module { source, kernels: vec![name] })?[0],
        );
        let [blocks, threads, shared_bytes] = [blocks, threads, shared_bytes].map(|size| size as u32);
        let kernel = Kernel::new(move |args| {
            let word = |&field: &Field| match field {
                Field::Input(index) => input(args, index).address,
                Field::Output(index) => output(args, index).address,
                Field::Bits(bits) => bits,
            };
            let words: SmallVec<[u64; MAX_WORDS]> = fields.iter().map(word).collect();
            let launch = Launch { function, blocks, threads, shared_bytes, words: &words };
            if blocks == 0 { Ok(()) } else { queue.push(Command::Kernel(launch)) }
        });
        // SAFETY: it only enqueues the launch, which the caller vouches for. The plan fixes every operand's size.
        let vouch = |part| unsafe { Ticket::from(request).vouch_for(part, |_| Ok(())) };
        Ok(Kernel::from_parts(kernel.into_parts().map(vouch)))
    }

    fn validate(&self, request: &KernelRequest<'_>) -> Result<()> {
        let Self { blocks, threads, shared_bytes, ref fields, .. } = *self;
        let (inputs, outputs) = (request.inputs(), request.outputs());
        ensure!(i32::try_from(blocks).is_ok(), "{blocks} blocks are too many");
        ensure!(
            (1..=MAX_THREADS).contains(&threads),
            "a block has 1 to {MAX_THREADS} threads, not {threads}"
        );
        ensure!(
            shared_bytes <= MAX_SHARED_BYTES,
            "a block has at most {MAX_SHARED_BYTES} shared bytes, not {shared_bytes}"
        );
        ensure!(
            (1..=MAX_WORDS).contains(&fields.len()),
            "a kernel has 1 to {MAX_WORDS} fields, not {}",
            fields.len()
        );
        ensure!(
            !inputs.iter().chain(outputs).any(|ty| ty.is_growable()),
            "it cannot take sequences or selected rows, whose sizes change"
        );
        for field in fields {
            match *field {
                Field::Input(index) => ensure!(index < inputs.len(), "the op has no input {index}"),
                Field::Output(index) => ensure!(index < outputs.len(), "the op has no output {index}"),
                Field::Bits(_) => {}
            }
        }
        Ok(())
    }
}

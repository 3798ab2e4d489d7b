//! What a kernel sees of its operands. The engine has resolved them to addresses, and the methods here
//! turn those into slices, after checking the dtype and that the host can reach them.
#![allow(unsafe_code)]

use std::slice;

use oarlock_ir::DType;

use crate::{Element, Growable, Stripe};

/// An operand with its name and offset resolved.
#[derive(Clone, Copy, Debug)]
pub enum RawOperand {
    /// A value whose size the plan knows.
    Fixed {
        /// Where it starts.
        address: *mut u8,
        /// Its size.
        bytes: usize,
        /// The type of its elements.
        dtype: DType,
        /// Whether the host can address it.
        is_host: bool,
    },
    /// Sequences or selected rows.
    Growable(*mut Growable),
    /// Some of the rows of a growable output, which only [`Args::stripe`] gives access to.
    Stripe {
        /// The whole value.
        growable: *mut Growable,
        /// Which stripe this is.
        number: u16,
        /// How many there are.
        count: u16,
    },
    /// An input that the op changes in place, and so finds among its outputs.
    Overwritten,
}

/// A kernel's operands.
///
/// Asking for an operand that does not exist, with the wrong type, or as a slice when it is not in
/// host memory panics; the engine reports that as the op's failure.
#[derive(Debug)]
pub struct Args<'a> {
    inputs: &'a [RawOperand],
    outputs: &'a [RawOperand],
    first_row: usize,
}

impl<'a> Args<'a> {
    /// # Safety
    ///
    /// For `'a`, every operand is live, initialised and aligned for its dtype; nothing writes the
    /// inputs; and nothing else uses the outputs, which overlap neither each other nor an input.
    #[doc(hidden)]
    #[inline]
    pub unsafe fn new(inputs: &'a [RawOperand], outputs: &'a [RawOperand]) -> Self {
        Self { inputs, outputs, first_row: 0 }
    }

    /// Marks the operands as a block of the place's rows, which starts at this row.
    #[inline]
    #[must_use]
    pub fn starting_at(self, first_row: usize) -> Self {
        Self { first_row, ..self }
    }

    /// Which of the place's rows the operands start at. It is 0 unless the op has
    /// [`Property::RowBlocks`](oarlock_ir::Property::RowBlocks).
    #[inline]
    pub fn first_row(&self) -> usize {
        self.first_row
    }

    /// The inputs and the outputs as they are, for a kernel that hands parts of them to other kernels.
    #[doc(hidden)]
    pub fn raw(&mut self) -> [&[RawOperand]; 2] {
        [self.inputs, self.outputs]
    }

    /// An output of which the part has listed a [stripe](crate::Span::Stripe).
    pub fn stripe(&mut self, index: usize) -> Stripe<'_> {
        let RawOperand::Stripe { growable, number, count } = self.outputs[index] else {
            panic!("output {index} is no stripe")
        };
        // SAFETY: by `new`, the value is live, and other calls touch only the elements of other stripes.
        unsafe { Stripe::new(&*growable, number, count) }
    }

    /// The number of inputs.
    pub fn input_count(&self) -> usize {
        self.inputs.len()
    }

    /// The number of outputs.
    pub fn output_count(&self) -> usize {
        self.outputs.len()
    }

    /// Whether the op changes an input in place, so that the kernel finds it only among the outputs.
    pub fn is_overwritten(&self, input: usize) -> bool {
        matches!(self.inputs[input], RawOperand::Overwritten)
    }

    /// The elements of an input.
    #[inline]
    pub fn input<T: Element>(&self, index: usize) -> &'a [T] {
        let elements = self.inputs[index].host_elements();
        // SAFETY: by `new`, the input is valid and unchanged for `'a`; the dtype was checked.
        unsafe { &*elements }
    }

    /// The elements of an output.
    #[inline]
    pub fn output<T: Element>(&mut self, index: usize) -> &mut [T] {
        let [output] = self.outputs([index]);
        output
    }

    /// The elements of several different outputs at once.
    #[inline]
    pub fn outputs<T: Element, const N: usize>(&mut self, indices: [usize; N]) -> [&mut [T]; N] {
        let distinct = (0..N).all(|later| !indices[..later].contains(&indices[later]));
        assert!(distinct, "outputs {indices:?} are not all different");
        // SAFETY: by `new`, distinct outputs are disjoint and ours alone; `self` stays borrowed.
        indices.map(|index| unsafe { &mut *self.outputs[index].host_elements() })
    }

    /// The elements of two different outputs, each of its own dtype.
    #[inline]
    pub fn output_pair<A: Element, B: Element>(&mut self, [a, b]: [usize; 2]) -> (&mut [A], &mut [B]) {
        assert!(a != b, "output {a} is asked for twice");
        // SAFETY: by `new`, distinct outputs are disjoint and ours alone; `self` stays borrowed.
        unsafe { (&mut *self.outputs[a].host_elements(), &mut *self.outputs[b].host_elements()) }
    }

    /// The bytes of an input of any dtype.
    pub fn input_bytes(&self, index: usize) -> &'a [u8] {
        let (address, bytes, _) = self.inputs[index].host_bytes();
        // SAFETY: by `new`, the input is valid and unchanged for `'a`.
        unsafe { slice::from_raw_parts(address, bytes) }
    }

    /// The bytes of an output of any dtype.
    pub fn output_bytes(&mut self, index: usize) -> &mut [u8] {
        let (address, bytes, _) = self.outputs[index].host_bytes();
        // SAFETY: by `new`, the output is ours alone; `self` stays borrowed.
        unsafe { slice::from_raw_parts_mut(address, bytes) }
    }

    /// An input that holds sequences or selected rows.
    pub fn growable_input(&self, index: usize) -> &'a Growable {
        let RawOperand::Growable(growable) = self.inputs[index] else {
            panic!("input {index} has a fixed size")
        };
        // SAFETY: by `new`, the input is valid and unchanged for `'a`.
        unsafe { &*growable }
    }

    /// An output that holds sequences or selected rows. Unless it is changed in place or the op is
    /// row-wise, the kernel must size it.
    pub fn growable_output(&mut self, index: usize) -> &mut Growable {
        let RawOperand::Growable(growable) = self.outputs[index] else {
            panic!("output {index} has a fixed size")
        };
        // SAFETY: by `new`, the output is ours alone; `self` stays borrowed.
        unsafe { &mut *growable }
    }

    /// An input's address in its place's memory, and its number of elements.
    pub fn input_address(&self, index: usize) -> (*const u8, usize) {
        let (address, bytes, dtype) = self.inputs[index].extent();
        (address.cast_const(), bytes / dtype.size())
    }

    /// An output's address in its place's memory, and its number of elements.
    pub fn output_address(&self, index: usize) -> (*mut u8, usize) {
        let (address, bytes, dtype) = self.outputs[index].extent();
        (address, bytes / dtype.size())
    }
}

impl RawOperand {
    /// Whether the host can address the operand.
    ///
    /// # Safety
    ///
    /// The operand is live, and nothing writes it.
    pub unsafe fn is_in_host_memory(self) -> bool {
        match self {
            Self::Fixed { is_host, .. } => is_host,
            // SAFETY: the caller's promise.
            Self::Growable(growable) | Self::Stripe { growable, .. } => unsafe { &*growable }.is_host(),
            Self::Overwritten => false,
        }
    }

    #[inline]
    fn extent(self) -> (*mut u8, usize, DType) {
        match self {
            Self::Fixed { address, bytes, dtype, .. } => (address, bytes, dtype),
            Self::Growable(growable) => {
                // SAFETY: only `Args` calls this, whose operands are live; a `&mut Growable` from
                // it borrows the `Args` exclusively, so none exists now.
                let growable = unsafe { &*growable };
                let ty = growable.var_type();
                (growable.values_address(), growable.rows() * ty.width() * ty.dtype().size(), ty.dtype())
            }
            Self::Overwritten => panic!("this input is changed in place: use the output"),
            Self::Stripe { .. } => panic!("the part has only a stripe of this operand"),
        }
    }

    #[inline]
    fn host_bytes(self) -> (*mut u8, usize, DType) {
        let is_host = match self {
            Self::Fixed { is_host, .. } => is_host,
            // SAFETY: as in `extent`.
            Self::Growable(growable) => unsafe { &*growable }.is_host(),
            Self::Overwritten | Self::Stripe { .. } => true,
        };
        assert!(is_host, "the operand is not in host memory");
        self.extent()
    }

    #[inline]
    fn host_elements<T: Element>(self) -> *mut [T] {
        let (address, bytes, dtype) = self.host_bytes();
        assert!(dtype == T::DTYPE, "the operand holds {dtype}, not {}", T::DTYPE);
        std::ptr::slice_from_raw_parts_mut(address.cast(), bytes / size_of::<T>())
    }
}

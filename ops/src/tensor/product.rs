//! The products that passes make of `matmul` and `batched_matmul`. They come after differentiation, and
//! so have no gradients.

use anyhow::{Context, Result, bail, ensure};
use oarlock_ir::{
    AttrValue, Attributes, DType, Layout, Op, OpSchema, Output, Property, Schemas, ShapeContext, VarType,
    attributes,
};

use super::matmul::Transposes;
use super::view::{View, check_view};
use super::{batched_matmul, matmul};

attributes! {
    /// The attributes of `oarlock.product`. Its inputs are the two factors, and then those that
    /// `packed`, `bias` and `masked` add, in that order.
    #[derive(Default)]
    pub struct Product {
        /// Whether the factors are stacks of matrices, as for `batched_matmul`.
        pub stacked: bool,
        /// Whether the last two axes of the left factor are exchanged.
        pub transpose_a: bool,
        /// The same for the right factor.
        pub transpose_b: bool,
        /// The left factor, if it is not all of the first input.
        pub view_a: Option<View>,
        /// The same for the right factor.
        pub view_b: Option<View>,
        /// Whether the factors are rounded to bf16.
        pub bf16: bool,
        /// Whether an input holds what `oarlock.pack` has made of the right factor.
        pub packed: bool,
        /// Whether an input holds a value to add to each column.
        pub bias: bool,
        /// Whether negative results then become 0.
        pub relu: bool,
        /// Whether results instead become 0 where an input of their type is at most 0.
        pub masked: bool,
        /// The ops that this one stands for, for people.
        pub title: Option<String>,
    }

    /// The attributes of `oarlock.pack`, which rearranges a fixed right factor for the products that
    /// have the same attributes. What it writes depends on the processor.
    #[derive(Copy)]
    pub struct Pack {
        /// Whether the factor is transposed.
        pub transpose_b: bool,
        /// Whether it is rounded to bf16.
        pub bf16: bool,
    }

    /// The attributes of `oarlock.joint_product`. Its inputs are two factors for each place, of which the
    /// first is transposed. It gives the sum of their products, and then for each place some values whose
    /// largest magnitude stands for that of the place's own product.
    #[derive(Copy)]
    pub struct JointProduct {
        /// Whether the factors are rounded to bf16.
        pub bf16: bool,
    }
}

/// As an attribute, a view is its offset, and then the length and the stride of each axis.
impl AttrValue for View {
    fn read(op: &Op, name: &str) -> Result<Self> {
        let numbers = <Vec<usize> as AttrValue>::read(op, name)?;
        let Some((&offset, (axes, []))) =
            numbers.split_first().map(|(first, rest)| (first, rest.as_chunks::<2>()))
        else {
            bail!("attribute `{name}` must be an offset, and then pairs of a length and a stride");
        };
        let (dims, strides) = axes.iter().map(|&[len, stride]| (len, stride as i64)).unzip();
        Ok(Self { dims, strides, offset })
    }

    fn write(&self, op: Op, name: &str) -> Op {
        let axes = self.dims.iter().zip(&self.strides).flat_map(|(&len, &stride)| [len as i64, stride]);
        op.with(name, [self.offset as i64].into_iter().chain(axes).collect::<Vec<_>>())
    }
}

/// Where a factor's matrices lie in each entry of an input.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Factor {
    /// The start of the first matrix.
    pub offset: usize,
    /// The length and the stride of each axis of a stack, outermost first.
    pub stack: Vec<[usize; 2]>,
    /// The contiguous runs that a matrix is stored in. A single matrix goes on through all entries, and
    /// has this many in each.
    pub runs: usize,
    /// The length of a run.
    pub run_len: usize,
    /// The distance between runs.
    pub run_stride: usize,
    /// Whether the runs are the factor's columns, and not its rows.
    pub is_transposed: bool,
}

impl Product {
    /// The name of the op.
    pub const KIND: &str = "oarlock.product";

    /// Reads any op that has [`Property::Product`].
    pub fn of_any(op: &Op) -> Result<Self> {
        if op.kind() == Self::KIND {
            return Self::of(op);
        }
        let Transposes { transpose_a, transpose_b } = Transposes::of(op)?;
        Ok(Self { stacked: op.kind() == "batched_matmul", transpose_a, transpose_b, ..Self::default() })
    }

    /// The factor on `side` 0 or 1, for an input of this type. An error if a kernel could not read it.
    pub fn factor(&self, side: usize, input: &VarType) -> Result<Factor> {
        let view = [&self.view_a, &self.view_b][side].clone().unwrap_or_else(|| View::whole(input.dims()));
        let axis = |(&len, &stride): (&usize, &i64)| Some([len, usize::try_from(stride).ok()?]);
        let stack: Option<Vec<_>> = view.dims.iter().zip(&view.strides).map(axis).collect();
        let mut stack = stack.context("a factor cannot be read backwards")?;
        let mut columns = stack.pop().context("a factor has no columns")?;
        let mut rows =
            if self.stacked { stack.pop().context("a factor has no rows")? } else { [1, input.width()] };
        let mut is_transposed = [self.transpose_a, self.transpose_b][side];
        let varies = !self.stacked && input.layout() != Layout::Fixed;
        if [&self.view_a, &self.view_b][side].is_none() {
            let runs = stack.drain(..if self.stacked { 0 } else { stack.len() }).map(|[len, _]| len);
            (rows, columns) = ([rows[0] * runs.product::<usize>(), columns[0]], [columns[0], 1]);
        } else if !self.stacked {
            for (index, [len, stride]) in stack.drain(..).filter(|axis| axis[0] != 1).enumerate() {
                let is_even = (index == 0 && !varies) || rows[1] == len * stride;
                ensure!(is_even, "the rows of a factor must be evenly spaced");
                rows = [rows[0] * len, stride];
            }
        }
        if columns[1] != 1 && columns[0] > 1 {
            ensure!(
                !varies && (rows[1] == 1 || rows[0] <= 1),
                "a factor's rows or columns must be contiguous"
            );
            (rows, columns, is_transposed) = (columns, rows, !is_transposed);
        }
        Ok(Factor {
            offset: view.offset,
            stack,
            runs: rows[0],
            run_len: columns[0],
            run_stride: rows[1],
            is_transposed,
        })
    }

    fn factor_type(&self, side: usize, input: &VarType) -> Result<VarType> {
        let Some(view) = [&self.view_a, &self.view_b][side] else { return Ok(input.clone()) };
        let part = input.with_dims(&view.dims);
        check_view(view, &part, input).and_then(|()| self.factor(side, input)).map(|_| part)
    }
}

impl Pack {
    /// The name of the op.
    pub const KIND: &str = "oarlock.pack";

    /// Room for a factor with both of its axes padded.
    fn result(factor: &VarType) -> Result<VarType> {
        match (factor.layout(), factor.dims()) {
            (Layout::Fixed, &[rows, columns]) => {
                Ok(factor.with_dims([rows.next_multiple_of(32) * columns.next_multiple_of(32)]))
            }
            _ => bail!("only a fixed matrix can be packed, not {factor}"),
        }
    }
}

impl JointProduct {
    /// The name of the op.
    pub const KIND: &str = "oarlock.joint_product";
    /// The values that stand for each place's product: one for each part of the kernel.
    pub const MOST_PARTS: usize = 64;
}

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    let product = OpSchema::typed(Product::KIND, shape).row_wise().sums_rows();
    schemas.add(product.with_property(Property::RowBlocks).with_property(Property::Product))?;
    let pack = OpSchema::typed(Pack::KIND, |cx, _: Pack| {
        Ok(vec![Output::New(Pack::result(&cx.dense_f32::<1>()?[0])?)])
    });
    schemas.add(pack.with_property(Property::Pure))?;
    schemas.add(OpSchema::typed(JointProduct::KIND, |cx, _: JointProduct| joint_shape(cx)))
}

fn shape(cx: &ShapeContext<'_>, product: Product) -> Result<Vec<Output>> {
    let [a, b, others @ ..] = cx.inputs() else { bail!("expected two factors") };
    ensure!(are_dense_f32([a, b]), "the factors must be dense f32, but are {a} and {b}");
    let rule = if product.stacked { batched_matmul::result } else { matmul::result };
    let transposed = [product.transpose_a, product.transpose_b];
    let result = rule(&product.factor_type(0, a)?, &product.factor_type(1, b)?, transposed)?;

    let columns = VarType::fixed(DType::F32, [result.dims().last().copied().unwrap_or(1)]);
    let packed = product.packed.then(|| Pack::result(b)).transpose()?;
    let expected = [packed, product.bias.then_some(columns), product.masked.then(|| result.clone())];
    ensure!(
        others.iter().eq(expected.iter().flatten()),
        "the inputs after the factors do not fit the attributes"
    );
    let is_plain = others.is_empty() && !product.relu;
    ensure!(
        is_plain || (!product.stacked && result.layout() == a.layout()),
        "nothing can follow this product"
    );
    ensure!(!(product.relu && product.masked), "a product has `relu` or `masked`, not both");
    ensure!(!(product.packed && product.view_b.is_some()), "a view cannot be packed");
    Ok(vec![Output::New(result)])
}

fn are_dense_f32(factors: [&VarType; 2]) -> bool {
    factors.iter().all(|ty| ty.dtype() == DType::F32 && !ty.is_sparse())
}

fn joint_shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let (pairs @ [[a, b], ..], []) = cx.inputs().as_chunks() else { bail!("expected pairs of factors") };
    let is_valid =
        are_dense_f32([a, b]) && a.layout() == Layout::Rows && pairs.iter().all(|pair| *pair == pairs[0]);
    ensure!(is_valid, "every place must have the same two types, of dense f32 rows");
    let stand_in = Output::New(VarType::fixed(DType::F32, [JointProduct::MOST_PARTS]));
    Ok([vec![Output::New(matmul::result(a, b, [true, false])?)], vec![stand_in; pairs.len()]].concat())
}

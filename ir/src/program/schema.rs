//! What the engine may ask of an op: its shape rule, gradient rule and properties.

use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;

use crate::{Attributes, DType, GradContext, Op, Place, Property, VarType, World};

/// The pattern in which a collective moves data. Operands come variable by variable, and within a
/// variable in place order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CollectiveKind {
    /// Every place's value is combined, in place, on every place.
    AllReduce,
    /// Every place's value is combined on one place.
    Reduce,
    /// One place's value is copied to every place.
    Broadcast,
    /// Every place's rows are joined on one place.
    Gather,
    /// Every place's rows are joined on every place.
    AllGather,
    /// Every place's value is combined, and each place keeps one run of the rows.
    ReduceScatter,
}

/// Who carries an op out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// A kernel on one place.
    Compute,
    /// The engine, which copies the caller's data to the op's output.
    Feed,
    /// The engine, which copies the op's input back to the caller.
    Fetch,
    /// The engine, which gives the op's output its input's value.
    Copy,
    /// The communicator.
    Collective(CollectiveKind),
}

/// One result of a shape rule.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Output {
    /// A value of this type, of which the kernel writes every element.
    New(VarType),
    /// The input with this index, changed in place. The kernel finds the input's value already in
    /// the output and cannot read the input itself; the engine copies only if it must.
    InPlace(usize),
    /// Like `InPlace`, but with these dimensions, which hold as many elements. Not for sequences
    /// or selected rows.
    Reshaped(usize, Vec<usize>),
}

/// What a shape rule sees.
#[derive(Clone, Copy, Debug)]
pub struct ShapeContext<'a> {
    pub(crate) op: &'a Op,
    pub(crate) inputs: &'a [VarType],
    pub(crate) schemas: &'a Schemas,
    pub(crate) places: usize,
    pub(crate) world: World,
    pub(crate) input_places: &'a [Place],
    pub(crate) output_places: &'a [Place],
}

impl<'a> ShapeContext<'a> {
    /// The op, with its attributes.
    pub fn op(&self) -> &'a Op {
        self.op
    }

    /// The types of all inputs.
    pub fn inputs(&self) -> &'a [VarType] {
        self.inputs
    }

    /// The types of exactly `N` inputs.
    pub fn exactly<const N: usize>(&self) -> Result<&'a [VarType; N]> {
        let found = self.inputs.len();
        self.inputs.try_into().ok().with_context(|| format!("expected {N} inputs, found {found}"))
    }

    /// The types of exactly `N` inputs, all of them dense `f32`.
    pub fn dense_f32<const N: usize>(&self) -> Result<&'a [VarType; N]> {
        for (index, ty) in self.inputs.iter().enumerate() {
            ensure!(
                ty.dtype() == DType::F32 && !ty.is_sparse(),
                "input {index} must be dense f32, but is {ty}"
            );
        }
        self.exactly()
    }

    /// The number of places in the graph.
    pub fn places(&self) -> usize {
        self.places
    }

    /// The processes that run the graph.
    pub fn world(&self) -> World {
        self.world
    }

    /// Every op's schema, for an op that stands for others.
    pub fn schemas(&self) -> &'a Schemas {
        self.schemas
    }

    /// For a collective: the place of each input.
    pub fn input_places(&self) -> &'a [Place] {
        self.input_places
    }

    /// For a collective: the place of each output.
    pub fn output_places(&self) -> &'a [Place] {
        self.output_places
    }
}

type ShapeRule = dyn Fn(&ShapeContext<'_>) -> Result<Vec<Output>> + Send + Sync;
pub(crate) type GradientRule = dyn Fn(&mut GradContext<'_>) -> Result<()> + Send + Sync;

/// The definition of a kind of op.
#[derive(Clone)]
pub struct OpSchema {
    kind: String,
    shape_rule: Arc<ShapeRule>,
    pub(crate) gradient_rule: Option<Arc<GradientRule>>,
    /// `None` if the op has not declared its attributes.
    attribute_check: Option<fn(&Op) -> Result<()>>,
    role: Role,
    row_wise: bool,
    sums_rows: bool,
    mixes_rows: bool,
    fused: bool,
    conditional: bool,
    fence: bool,
    gate: bool,
    properties: Vec<Property>,
}

macro_rules! property {
    ($(#[$doc:meta])* $name:ident, $getter:ident) => {
        $(#[$doc])*
        #[must_use]
        pub fn $name(mut self) -> Self {
            self.$name = true;
            self
        }

        #[doc = concat!("Whether [`", stringify!($name), "`](Self::", stringify!($name), ") was declared.")]
        pub fn $getter(&self) -> bool {
            self.$name
        }
    };
}

impl OpSchema {
    /// A compute op called `kind`, whose shape rule checks the inputs and describes the outputs.
    /// It may be given any attributes; [`typed`](Self::typed) declares which.
    pub fn new(
        kind: &str,
        shape_rule: impl Fn(&ShapeContext<'_>) -> Result<Vec<Output>> + Send + Sync + 'static,
    ) -> Self {
        Self {
            kind: kind.to_owned(),
            shape_rule: Arc::new(shape_rule),
            gradient_rule: None,
            attribute_check: None,
            role: Role::Compute,
            row_wise: false,
            sums_rows: false,
            mixes_rows: false,
            fused: false,
            conditional: false,
            fence: false,
            gate: false,
            properties: Vec::new(),
        }
    }

    /// Like [`new`](Self::new), for an op whose attributes are the fields of `A`. The shape rule is
    /// handed them, and any other attribute is an error.
    pub fn typed<A: Attributes>(
        kind: &str,
        shape_rule: impl Fn(&ShapeContext<'_>, A) -> Result<Vec<Output>> + Send + Sync + 'static,
    ) -> Self {
        let untyped = Self::new(kind, move |cx| shape_rule(cx, A::of(cx.op())?));
        Self { attribute_check: Some(|op| A::of(op).map(drop)), ..untyped }
    }

    /// Refuses an op whose attributes are not those that the schema declares, if it declares any.
    pub fn check_attributes(&self, op: &Op) -> Result<()> {
        self.attribute_check.map_or(Ok(()), |check| check(op))
    }

    /// Sets the rule that adds the op's backward pass to a program.
    #[must_use]
    pub fn gradient(
        mut self,
        rule: impl Fn(&mut GradContext<'_>) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.gradient_rule = Some(Arc::new(rule));
        self
    }

    /// Sets who carries the op out. Only a standard op may have another role than [`Role::Compute`].
    #[must_use]
    pub fn with_role(mut self, role: Role) -> Self {
        self.role = role;
        self
    }

    property!(
        /// The op treats the entries of sequences one by one. The engine then checks that its
        /// sequence inputs have one LoD, and gives that LoD to its sequence outputs.
        row_wise, is_row_wise
    );
    property!(
        /// An output without the row axis is a plain sum over the rows, so the engine may finish
        /// it by summing over places. Any other op that drops the row axis is refused.
        sums_rows, is_sum_of_rows
    );
    property!(
        /// One row of the output depends on other rows of the input. Such an op is refused on the
        /// rows of a batch, because its result would depend on how they are shared out.
        mixes_rows, is_mixing_rows
    );
    property!(
        /// A collective over several variables, which the engine lays out side by side.
        fused, is_fused
    );
    property!(
        /// Every handle of this op must have a condition.
        conditional, is_conditional
    );
    property!(
        /// The op starts only after all earlier ops without this property have succeeded.
        fence, is_fence
    );
    property!(
        /// The op decides whether a step's update goes ahead. In a graph that has one, the plan's
        /// checker proves that no persistent write comes before it.
        gate, is_gate
    );

    /// Declares something that differentiation or a pass must know about the op.
    #[must_use]
    pub fn with_property(mut self, property: Property) -> Self {
        self.properties.push(property);
        self
    }

    /// Whether [`with_property`](Self::with_property) declared this.
    pub fn has_property(&self, property: Property) -> bool {
        self.properties.contains(&property)
    }

    /// The op's name.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// Who carries the op out.
    pub fn role(&self) -> Role {
        self.role
    }

    /// Runs the shape rule, and pairs each output's type with the input that it overwrites.
    pub(crate) fn infer(&self, context: &ShapeContext<'_>) -> Result<Vec<(VarType, Option<usize>)>> {
        let mut taken = vec![false; context.inputs.len()];
        let mut take = |input: usize| {
            let free = taken.get_mut(input).is_some_and(|taken| !std::mem::replace(taken, true));
            ensure!(free, "the shape rule overwrites input {input}, which is missing or already taken");
            Ok(&context.inputs[input])
        };
        let resolve = |output| match output {
            Output::New(ty) => ty.validate().map(|()| (ty, None)),
            Output::InPlace(input) => Ok((take(input)?.clone(), Some(input))),
            Output::Reshaped(input, dims) => {
                let old = take(input)?;
                let new = old.with_dims(dims);
                new.validate()?;
                ensure!(!old.is_growable() && old.width() == new.width(), "{old} cannot become {new}");
                Ok((new, Some(input)))
            }
        };
        (self.shape_rule)(context)?.into_iter().map(resolve).collect()
    }
}

impl fmt::Debug for OpSchema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OpSchema").field("kind", &self.kind).field("role", &self.role).finish_non_exhaustive()
    }
}

/// Op schemas by name. Cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct Schemas(Arc<FxHashMap<String, OpSchema>>);

impl Schemas {
    /// Adds a schema, unless its name is taken.
    pub fn add(&mut self, schema: OpSchema) -> Result<()> {
        ensure!(!self.0.contains_key(schema.kind()), "an op called `{}` is already registered", schema.kind);
        Arc::make_mut(&mut self.0).insert(schema.kind.clone(), schema);
        Ok(())
    }

    /// The schema called `kind`.
    pub fn get(&self, kind: &str) -> Result<&OpSchema> {
        self.0.get(kind).with_context(|| format!("no op called `{kind}` is registered"))
    }

    /// What a compute op's shape rule says of each output: its type, and the input that it overwrites.
    pub fn infer(&self, op: &Op, inputs: &[VarType]) -> Result<Vec<(VarType, Option<usize>)>> {
        let (input_places, output_places) = (&[][..], &[][..]);
        let context = ShapeContext {
            op,
            inputs,
            schemas: self,
            places: 1,
            world: World::ALONE,
            input_places,
            output_places,
        };
        self.get(op.kind())?.infer(&context)
    }

    /// Whether an op is registered and has declared a property.
    pub fn declares(&self, op: &Op, property: Property) -> bool {
        self.0.get(op.kind()).is_some_and(|schema| schema.has_property(property))
    }

    /// Every schema, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = &OpSchema> {
        self.0.values()
    }
}

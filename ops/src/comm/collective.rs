//! The shape rules of the collectives. A communicator carries them out.

use anyhow::{Result, bail, ensure};
use oarlock_ir::{
    CollectiveKind, DType, Layout, OpSchema, Output, Place, Role, Schemas, ShapeContext, VarType, World,
    attributes,
};

use super::reduction::Reduction;

attributes! {
    /// The attributes of every collective.
    #[derive(Copy)]
    pub struct Exchange {
        /// How elements are combined, if they are. Without it they are summed.
        pub reduction: Option<Reduction>,
        /// Whether the places of other ranks stay out.
        pub within_rank: bool,
    }
}

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    use CollectiveKind::{AllGather, AllReduce, Broadcast, Gather, Reduce, ReduceScatter};
    let schema = |name: &str, kind, fused: bool| {
        let schema = OpSchema::typed(name, move |cx, exchange| shape(cx, exchange, kind, fused))
            .with_role(Role::Collective(kind));
        if fused { schema.fused() } else { schema }
    };
    [
        schema("all_reduce", AllReduce, false),
        schema("fused_all_reduce", AllReduce, true),
        schema("grad_merge_all_reduce", AllReduce, false).conditional(),
        schema("fused_grad_merge_all_reduce", AllReduce, true).conditional(),
        schema("reduce", Reduce, false),
        schema("fused_reduce", Reduce, true),
        schema("broadcast", Broadcast, false),
        schema("fused_broadcast", Broadcast, true),
        schema("gather", Gather, false),
        schema("all_gather", AllGather, false),
        schema("reduce_scatter", ReduceScatter, false),
    ]
    .into_iter()
    .try_for_each(|schema| schemas.add(schema))
}

fn shape(
    cx: &ShapeContext<'_>,
    exchange: Exchange,
    kind: CollectiveKind,
    fused: bool,
) -> Result<Vec<Output>> {
    let (places, world) = (cx.places(), if exchange.within_rank { World::ALONE } else { cx.world() });
    let (inputs_each, outputs_each) = match kind {
        CollectiveKind::Broadcast => (1, places),
        CollectiveKind::Reduce | CollectiveKind::Gather => (places, 1),
        _ => (places, places),
    };
    let variables = if fused { cx.inputs().len().div_ceil(inputs_each).max(1) } else { 1 };
    check_places("inputs", cx.input_places(), variables, inputs_each)?;
    check_places("outputs", cx.output_places(), variables, outputs_each)?;
    let root = if inputs_each == 1 { cx.input_places()[0] } else { cx.output_places()[0] };

    let mut outputs = Vec::with_capacity(variables * outputs_each);
    for (variable, inputs) in cx.inputs().chunks(inputs_each).enumerate() {
        let (ty, first) = (&inputs[0], variable * inputs_each);
        if let Some(place) = inputs.iter().position(|other| other != ty) {
            bail!("variable {variable} is {ty} on place 0, but {} on place {place}", inputs[place]);
        }
        ensure!(
            !ty.has_rows(),
            "the op would mix rows of the batch: {ty} is a different share on each place"
        );
        let new = |ty: &VarType| vec![Output::New(ty.clone()); outputs_each];
        outputs.extend(match kind {
            CollectiveKind::AllReduce | CollectiveKind::Reduce if ty.is_sparse() => {
                ensure!(!fused, "selected rows cannot be fused: give {ty} a collective of its own");
                ensure!(
                    exchange.reduction.unwrap_or_default() == Reduction::Sum,
                    "selected rows can only be summed"
                );
                new(ty)
            }
            CollectiveKind::AllReduce => {
                check_reducible(ty).map(|()| (first..first + places).map(Output::InPlace).collect())?
            }
            CollectiveKind::Reduce => check_reducible(ty).map(|()| vec![Output::InPlace(first + root.0)])?,
            CollectiveKind::Broadcast => {
                let mut outputs = new(ty);
                outputs[root.0] = Output::InPlace(first);
                outputs
            }
            CollectiveKind::Gather if !ty.is_sparse() => bail!("gather takes selected rows, but found {ty}"),
            CollectiveKind::Gather | CollectiveKind::AllGather => new(&joined(ty, places * world.size())),
            _ => check_reducible(ty).and_then(|()| scattered(ty, places, world))?,
        });
    }
    Ok(outputs)
}

/// Each variable has one operand on every place in order, or all have theirs on the same one.
fn check_places(role: &str, found: &[Place], variables: usize, each: usize) -> Result<()> {
    ensure!(found.len() == variables * each, "expected {} {role}, found {}", variables * each, found.len());
    for (index, &place) in found.iter().enumerate() {
        let expected = if each == 1 { found[0] } else { Place(index % each) };
        ensure!(place == expected, "number {index} of the {role} must be on {expected}, but is on {place}");
    }
    Ok(())
}

fn check_reducible(ty: &VarType) -> Result<()> {
    ensure!(ty.dtype() != DType::Bool, "{ty} cannot be reduced");
    Ok(())
}

/// The type of `places` values joined along axis 0; scalars become a vector.
fn joined(ty: &VarType, places: usize) -> VarType {
    match (ty.layout(), ty.dims()) {
        (Layout::Fixed, []) => ty.with_dims([places]),
        (Layout::Fixed, [rows, rest @ ..]) => ty.with_dims([&[rows * places], rest].concat()),
        (Layout::Sequences { levels, count }, dims) => {
            let count = count.map(|count| count.saturating_mul(places));
            VarType::new(ty.dtype(), Layout::Sequences { levels, count }, dims)
        }
        _ => ty.clone(),
    }
}

/// Rows are dealt out as a batch is, over the places of all ranks.
fn scattered(ty: &VarType, places: usize, world: World) -> Result<Vec<Output>> {
    let (Layout::Fixed, &[rows, ref rest @ ..]) = (ty.layout(), ty.dims()) else {
        bail!("reduce-scatter takes a tensor with rows and no LoD, but found {ty}");
    };
    let kept = |place| Place(world.rank() * places + place).dealt_rows(rows, places * world.size()).len();
    Ok((0..places).map(|place| Output::New(ty.with_dims([&[kept(place)], rest].concat()))).collect())
}

//! The ops that talk to parameter servers, and their shape rules.
//!
//! Beside those with a handle, a training step uses `server_norm`, which gives the squared norm of
//! the gradients that were sent, and `server_update`, which passes the gate's verdict and the
//! learning rate on. In sync mode both are barriers. For a sparse table it uses `prefetch_sparse`, which
//! turns a batch's positions into a small working set with the positions in that, and `send_sparse`.

use anyhow::{Result, ensure};
use oarlock_ir::{
    AttrValue, Attributes, DType, Layout, Op, OpSchema, Output, Schemas, ShapeContext, VarType, attributes,
};

use super::split::Split;
use crate::plain::plain;
use crate::sparse::operands::layout_of;
use crate::sparse::push::descent_scale;
use crate::step::gate::verdict_type;

/// The attributes of `send`. Those of a split carry its variable's number, as in `name0`.
#[derive(Clone, Debug, PartialEq)]
pub struct Sending {
    /// Where each input goes.
    pub splits: Vec<Split>,
    /// Whether the op ends once its messages are queued.
    pub asynchronous: bool,
}

impl Attributes for Sending {
    const NAMES: &[&str] = &["name0", "endpoints0", "sections0", "asynchronous"];

    fn knows(op: &Op, name: &str) -> bool {
        is_numbered(Self::NAMES, op, name)
    }

    fn read(op: &Op) -> Result<Self> {
        Ok(Self { splits: read_each(op, Split::read)?, asynchronous: op.flag("asynchronous")? })
    }

    fn write(&self, op: Op) -> Op {
        let op = self.asynchronous.write(op, "asynchronous");
        self.splits.iter().enumerate().fold(op, |op, (index, split)| split.write(op, index))
    }
}

/// A variable that the servers hold.
#[derive(Clone, Debug, PartialEq)]
pub struct Served {
    /// Which server holds which of its rows.
    pub split: Split,
    /// Its type, which has a fixed shape.
    pub ty: VarType,
}

impl Served {
    fn read(op: &Op, index: usize) -> Result<Self> {
        let (split, ty) = (Split::read(op, index)?, VarType::read(op, &format!("type{index}"))?);
        ensure!(ty.layout() == Layout::Fixed, "servers hold variables of a fixed shape, not {ty}");
        split.blocks(&ty).map(|_| Self { split, ty })
    }

    fn write(&self, op: Op, index: usize) -> Op {
        self.ty.write(self.split.write(op, index), &format!("type{index}"))
    }
}

/// The attributes of `recv`, numbered as those of [`Sending`] are.
#[derive(Clone, Debug, PartialEq)]
pub struct Receiving {
    /// What each output is.
    pub variables: Vec<Served>,
}

impl Attributes for Receiving {
    const NAMES: &[&str] = &["name0", "endpoints0", "sections0", "type0"];

    fn knows(op: &Op, name: &str) -> bool {
        is_numbered(Self::NAMES, op, name)
    }

    fn read(op: &Op) -> Result<Self> {
        Ok(Self { variables: read_each(op, Served::read)? })
    }

    fn write(&self, op: Op) -> Op {
        self.variables.iter().enumerate().fold(op, |op, (index, variable)| variable.write(op, index))
    }
}

/// The attributes of `prefetch`.
#[derive(Clone, Debug, PartialEq)]
pub struct Prefetch {
    /// The variable whose rows are fetched.
    pub table: Served,
    /// The id that gives zeros.
    pub padding_id: Option<i64>,
}

impl Attributes for Prefetch {
    const NAMES: &[&str] = &["name0", "endpoints0", "sections0", "type0", "padding_id"];

    fn read(op: &Op) -> Result<Self> {
        Ok(Self { table: Served::read(op, 0)?, padding_id: AttrValue::read(op, "padding_id")? })
    }

    fn write(&self, op: Op) -> Op {
        self.padding_id.write(self.table.write(op, 0), "padding_id")
    }
}

fn has_variable(op: &Op, index: usize) -> bool {
    op.attr(&format!("name{index}")).is_some()
}

fn read_each<T>(op: &Op, read: fn(&Op, usize) -> Result<T>) -> Result<Vec<T>> {
    (0..).take_while(|&index| index == 0 || has_variable(op, index)).map(|index| read(op, index)).collect()
}

/// Whether `name` is one of `names`, or its like for a later variable, with no gap in the numbers.
fn is_numbered(names: &[&str], op: &Op, name: &str) -> bool {
    let numbers = names.iter().filter_map(|first| name.strip_prefix(first.strip_suffix('0')?));
    let mut indices = numbers.filter(|number| !number.starts_with(['0', '+'])).flat_map(str::parse::<usize>);
    names.contains(&name) || indices.any(|index| has_variable(op, index) && has_variable(op, index - 1))
}

attributes! {
    /// The attributes of `barrier`.
    #[derive(Copy)]
    pub struct Barrier {
        /// The learning rate at which the servers apply what was sent. Without it they apply nothing.
        pub rate: Option<f64>,
    }

    /// The attributes of `server_update`, which are those of the sparse table's [`Push`](crate::sparse::Push).
    #[derive(Copy)]
    pub struct ServerUpdate {
        /// What turns the table's gradients into sums over rows. Absent without a table.
        pub scale: Option<f64>,
        /// Whether they must also be multiplied by the number of rows on all places.
        pub by_rows: bool,
    }
}

impl ServerUpdate {
    /// What the servers multiply the table's gradients by, for a batch of this many rows.
    pub fn table_scale(self, total_rows: usize) -> f32 {
        self.scale.map_or(1.0, |scale| descent_scale(scale, self.by_rows, total_rows))
    }
}

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    let norm =
        |cx: &ShapeContext<'_>| cx.exactly::<0>().map(|_| vec![Output::New(VarType::fixed(DType::F64, [1]))]);
    [
        OpSchema::typed("send", send_shape),
        OpSchema::typed("recv", |cx, Receiving { variables }| {
            cx.exactly::<0>()?;
            Ok(variables.into_iter().map(|variable| Output::New(variable.ty)).collect())
        }),
        OpSchema::typed("prefetch", prefetch_shape).row_wise(),
        OpSchema::typed("barrier", |cx, _: Barrier| cx.exactly::<0>().map(|_| Vec::new())),
        plain("prefetch_sparse", |cx| {
            let [table, positions] = cx.exactly()?;
            let are_positions =
                positions.dtype() == DType::I32 && matches!(positions.layout(), Layout::Sequences { .. });
            ensure!(are_positions && positions.dims().is_empty(), "{positions} are not positions of keys");
            layout_of(table).map(|_| vec![Output::New(table.clone()), Output::New(positions.clone())])
        }),
        plain("send_sparse", |cx| {
            let [pushes] = cx.exactly()?;
            ensure!(
                pushes.is_sparse() && pushes.dtype() == DType::F32,
                "{pushes} is not a sparse table's gradient"
            );
            Ok(Vec::new())
        }),
        plain("server_norm", norm),
        OpSchema::typed("server_update", |cx, _: ServerUpdate| {
            let controls = [verdict_type(), VarType::fixed(DType::F32, [])];
            ensure!(cx.inputs() == controls, "expected a verdict and a rate");
            Ok(Vec::new())
        }),
    ]
    .into_iter()
    .try_for_each(|schema| schemas.add(schema))
}

fn send_shape(cx: &ShapeContext<'_>, Sending { splits, .. }: Sending) -> Result<Vec<Output>> {
    let found = cx.inputs().len();
    ensure!(splits.len() == found, "expected {} inputs, found {found}", splits.len());
    splits.iter().zip(cx.inputs()).try_for_each(|(split, ty)| split.blocks(ty).map(drop))?;
    Ok(Vec::new())
}

fn prefetch_shape(cx: &ShapeContext<'_>, Prefetch { table, .. }: Prefetch) -> Result<Vec<Output>> {
    let [ids] = cx.exactly()?;
    ensure!(ids.dtype() == DType::I64 && !ids.is_sparse(), "the ids must be dense i64, but are {ids}");
    let row = table.ty.dims().get(1..).unwrap_or_default();
    Ok(vec![Output::New(VarType::new(DType::F32, ids.layout(), [ids.dims(), row].concat()))])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbered_attributes_read_back_and_may_leave_no_gap() {
        let splits = (0..12).map(|index| Split::by_sections(&format!("w{index}"), &[1, index], &[1, 0]));
        let sending = Sending { splits: splits.collect(), asynchronous: true };
        let op = sending.op("send");
        assert_eq!(Sending::of(&op).unwrap(), sending);
        for name in ["name13", "sections12", "type1", "name01", "asynchronous1"] {
            let error = Sending::of(&op.clone().with(name, "w")).unwrap_err();
            assert!(error.to_string().contains(&format!("`{name}` is unknown")), "{error}");
        }
    }
}

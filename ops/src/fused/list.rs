//! The op that stands for a list of other ops, all of which treat the rows of a batch one by one.
//!
//! A device takes a few rows through the whole list before it starts on the next few, so the values in
//! between stay close at hand and need no room in a plan. On a CPU each step is still its op's own kernel,
//! and so fusing changes no bit.

use anyhow::{Context, Result, ensure};
use oarlock_ir::{
    AttrValue, Attributes, Layout, Op, OpSchema, Output, Property, Schemas, ShapeContext, VarType,
};

/// One op of a [`Fused`] list.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    /// What it does.
    pub op: Op,
    /// The numbers of the values that it reads.
    pub inputs: Vec<usize>,
    /// What its first output was called, for people.
    pub name: String,
}

/// The attributes of `oarlock.fused`. Values are numbered: first the op's inputs, and then the outputs
/// of each step.
///
/// Step 3 is the attribute `s03`, whose text is its kind, its inputs and its name, as in
/// `add 4 2 -> hidden`. Its own attributes start with `s03.`.
#[derive(Clone, Debug, PartialEq)]
pub struct Fused {
    /// In the order in which they run.
    pub steps: Vec<Step>,
    /// The numbers of the values that are the op's outputs.
    pub results: Vec<usize>,
    /// The most rows that go through the steps together, on a CPU.
    pub block_rows: usize,
}

/// A value of a [`Fused`] op, and the input of its step that it overwrites.
pub type StepOutput = (VarType, Option<usize>);

impl Fused {
    /// The name of the op.
    pub const KIND: &str = "oarlock.fused";
    /// What the op's title starts with.
    pub const TITLE: &str = "fused ";

    /// The outputs of each step, for these inputs of the op. An error if the steps cannot run block by block.
    pub fn infer(&self, schemas: &Schemas, inputs: &[VarType]) -> Result<Vec<Vec<StepOutput>>> {
        let mut values = inputs.to_vec();
        let mut infer = |Step { op, inputs: numbers, .. }: &Step| {
            ensure!(schemas.declares(op, Property::RowBlocks), "`{}` cannot be fused", op.kind());
            // A sum over rows is complete only after the last block.
            let is_ready = |number: usize| number < inputs.len() || values[number].layout() == Layout::Rows;
            let operand = |&number: &usize| values.get(number).filter(|_| is_ready(number)).cloned();
            let operands: Option<Vec<VarType>> = numbers.iter().map(operand).collect();
            let operands =
                operands.with_context(|| format!("`{}` reads a value that is not ready", op.kind()))?;
            let outputs = schemas.infer(op, &operands).with_context(|| format!("`{}`", op.kind()))?;
            let can_be_cut =
                Self::can_cut(schemas.get(op.kind())?, &operands, outputs.iter().map(|output| &output.0));
            ensure!(can_be_cut, "`{}` cannot be given a block of these operands' rows", op.kind());
            values.extend(outputs.iter().map(|output| output.0.clone()));
            Ok(outputs)
        };
        self.steps.iter().map(&mut infer).collect()
    }

    /// Whether an op that has [`Property::RowBlocks`] can be a step, with operands of these types.
    pub fn can_cut<'a>(
        schema: &OpSchema,
        inputs: impl IntoIterator<Item = &'a VarType, IntoIter: Clone>,
        outputs: impl IntoIterator<Item = &'a VarType>,
    ) -> bool {
        let (mut inputs, is_sum) = (inputs.into_iter(), schema.is_sum_of_rows());
        inputs.clone().all(|ty| !ty.is_growable())
            && inputs.any(|ty| ty.layout() == Layout::Rows)
            && outputs.into_iter().all(|ty| ty.layout() == Layout::Rows || (is_sum && !ty.is_growable()))
    }

    /// Each kind of op among the steps once, but for those that only move values.
    fn title(&self) -> String {
        let titles: Vec<String> = self.steps.iter().map(|step| step.op.title()).collect();
        let mut kinds: Vec<&str> = Vec::new();
        for kind in titles.iter().flat_map(|title| title.split('+')) {
            if !kinds.contains(&kind) && (kind != "reshape" || titles.len() == 1) {
                kinds.push(kind);
            }
        }
        [Self::TITLE, &kinds.join("+")].concat()
    }
}

fn key(step: usize) -> String {
    format!("s{step:02}")
}

fn read_step(op: &Op, key: &str) -> Result<Step> {
    let misfit = || format!("attribute `{key}` must be like `add 4 2 -> name`");
    let (call, name) = op.text(key)?.split_once(" -> ").with_context(misfit)?;
    let mut words = call.split(' ');
    let mut inner = Op::new(words.next().unwrap_or_default());
    for (name, value) in
        op.attrs_from(key).skip(1).map_while(|(name, value)| Some((name.strip_prefix(key)?, value)))
    {
        if let Some(name) = name.strip_prefix('.') {
            inner = inner.with(name, value.clone());
        }
    }
    let inputs = words.map(str::parse).collect::<Result<_, _>>().with_context(misfit)?;
    Ok(Step { op: inner, inputs, name: name.to_owned() })
}

impl Attributes for Fused {
    const NAMES: &[&str] = &["block_rows", "results", "title"];

    fn knows(_: &Op, name: &str) -> bool {
        Self::NAMES.contains(&name) || name.starts_with('s')
    }

    fn read(op: &Op) -> Result<Self> {
        let keys = (0..).map(key).take_while(|key| op.attr(key).is_some());
        let steps = keys.map(|key| read_step(op, &key)).collect::<Result<Vec<Step>>>()?;
        let of_steps: usize = steps.iter().map(|step| 1 + step.op.attrs().count()).sum();
        ensure!(
            of_steps == op.attrs().filter(|(name, _)| name.starts_with('s')).count(),
            "an attribute belongs to no step"
        );
        Ok(Self { steps, results: AttrValue::read(op, "results")?, block_rows: op.count("block_rows")? })
    }

    fn write(&self, op: Op) -> Op {
        let mut op = self.results.write(self.block_rows.write(op, "block_rows"), "results");
        for (index, step) in self.steps.iter().enumerate() {
            let (key, inputs) = (key(index), step.inputs.iter().map(|input| format!(" {input}")));
            op =
                op.with(&key, &*format!("{}{} -> {}", step.op.kind(), inputs.collect::<String>(), step.name));
            op = step
                .op
                .attrs()
                .fold(op, |op, (name, value)| op.with(&format!("{key}.{name}"), value.clone()));
        }
        op.with("title", &*self.title())
    }
}

pub(crate) fn register(schemas: &mut Schemas) -> Result<()> {
    schemas.add(OpSchema::typed(Fused::KIND, shape).with_property(Property::Fused))
}

fn shape(cx: &ShapeContext<'_>, fused: Fused) -> Result<Vec<Output>> {
    ensure!(fused.block_rows > 0, "a block must have at least 1 row");
    let values: Vec<StepOutput> = fused.infer(cx.schemas(), cx.inputs())?.into_iter().flatten().collect();
    let result = |(position, number): (usize, &usize)| {
        let value = number.checked_sub(cx.inputs().len()).and_then(|index| values.get(index));
        let value = value.filter(|_| !fused.results[..position].contains(number));
        Ok(Output::New(value.context("the results must be different outputs of the steps")?.0.clone()))
    };
    fused.results.iter().enumerate().map(result).collect()
}

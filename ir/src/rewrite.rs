//! The rewriter, with which a pass reads one graph and writes the next.
//!
//! A pass is a rule that is shown each op in turn, and answers with an [`Edit`]. Before it answers,
//! it may add ops of its own to the new graph. The rewriter does the rest: it translates ids, carries
//! names, conditions and order edges over, and numbers versions in the order in which they are written.

use anyhow::{Context, Result, bail, ensure};
use smallvec::SmallVec;

use crate::{Graph, Op, OpHandle, OpId, Schemas, VarId, World};

/// What becomes of an op. Its ids are those of the new graph.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Edit {
    /// The op stays as it is.
    Keep,
    /// Another op takes over its outputs, place, condition and order edges.
    Replace {
        /// The op that runs instead.
        op: Op,
        /// What that op reads.
        inputs: Vec<VarId>,
    },
    /// The op goes, and with it its outputs, which must be temporaries. Ops that came before and
    /// after it through dummies keep their order.
    Drop {
        /// What later ops read in place of each output. Empty if none of those ops is kept.
        stand_ins: Vec<VarId>,
    },
    /// The op goes, and the rule sees to those of its outputs that are still read, now or in a later
    /// turn, with [`Rewriter::add_in_place_of`] or [`Rewriter::substitute`]. It must have no dummies.
    Absorb,
}

/// Ops of the new graph that must be waited for, on account of one op of the old graph.
#[derive(Clone, Default)]
struct Waits {
    /// By the readers of its values, for which their new inputs may not see to it.
    through_values: SmallVec<[OpId; 1]>,
    /// By the readers of its dummies.
    through_dummies: SmallVec<[OpId; 1]>,
}

/// Copies a graph op by op, as a rule says. The new graph is typed if the old one was.
pub struct Rewriter<'a> {
    old: &'a Graph,
    new: Graph,
    /// For each handle of the old graph, the one that stands for it so far.
    vars: Vec<Option<VarId>>,
    /// For each op of the old graph that has had its turn.
    waits: Vec<Waits>,
}

impl<'a> Rewriter<'a> {
    /// Starts on a graph in which writers stand before their readers, and before the writers of later
    /// versions. A compiled program's graph always does.
    pub fn new(old: &'a Graph) -> Result<Self> {
        let has_ordered_versions = |var: VarId| match old.versions_of(var) {
            versions @ [oldest, ..] if *oldest == var => {
                versions.iter().filter_map(|&id| old.writer(id)).is_sorted()
            }
            _ => true,
        };
        ensure!(
            old.is_in_order() && old.vars().all(has_ordered_versions),
            "only a graph whose ops stand in the order in which they run can be rewritten"
        );
        let mut new = old.without_handles();
        let unwritten = |id| match old.var(id) {
            _ if old.writer(id).is_some() => None,
            Some(var) => Some(new.add_var(var.name(), var.version(), var.place())),
            None => Some(new.add_dummy()),
        };
        let vars = old.vars().map(unwritten).collect();
        Ok(Self { old, new, vars, waits: vec![Waits::default(); old.ops().len()] })
    }

    /// The new graph so far, to add ops to. Its [`latest`](Graph::latest) versions are those that the
    /// op whose turn it is would see.
    pub fn graph(&mut self) -> &mut Graph {
        &mut self.new
    }

    /// The handles of the new graph that stand for these of the old one.
    pub fn translate(&self, vars: &[VarId]) -> Result<Vec<VarId>> {
        vars.iter().map(|&var| self.translate_one(var)).collect()
    }

    /// Has later ops read a handle of the new graph in place of one of the old.
    pub fn substitute(&mut self, old: VarId, new: VarId) {
        self.vars[old.index()] = Some(new);
    }

    /// Adds an op that writes these handles of the old graph, whose own writers are absorbed. It must give them
    /// the types that they had, and have no condition.
    pub fn add_in_place_of(
        &mut self,
        op: impl Into<OpHandle>,
        inputs: &[VarId],
        old: &[VarId],
    ) -> Result<()> {
        let handle: OpHandle = op.into();
        ensure!(handle.condition_name.is_none(), "an op that stands for others cannot have a condition");
        ensure!(old.iter().all(|&var| self.old.var(var).is_some()), "a dummy cannot be taken over");
        self.check_new(inputs)?;
        let outputs: Vec<VarId> = old.iter().map(|&var| self.add_output(var)).collect();
        let new = self.new.push_untyped(handle, inputs, &outputs);
        self.new.inherit_types(new, self.old, old);
        Ok(())
    }

    /// Shows `rule` each op of the old graph, and returns the new graph.
    pub fn run(self, mut rule: impl FnMut(&mut Self, &'a OpHandle) -> Result<Edit>) -> Result<Graph> {
        let old = self.old;
        self.run_on(old.ops(), |rewriter, id| rule(rewriter, old.op(id)))
    }

    /// Like [`run`](Self::run), but on these ops alone, in this order. Writers must come before their
    /// readers, and the versions of a variable must keep their order.
    pub fn run_on(
        mut self,
        order: impl IntoIterator<Item = OpId>,
        mut rule: impl FnMut(&mut Self, OpId) -> Result<Edit>,
    ) -> Result<Graph> {
        let old = self.old;
        for id in order {
            let handle = old.op(id);
            let waits = rule(&mut self, id).and_then(|edit| match edit {
                Edit::Keep => self.write(id, handle.op().clone(), self.translate(handle.inputs())?),
                Edit::Replace { op, inputs } => self.write(id, op, inputs),
                Edit::Drop { stand_ins } => self.drop_op(id, &stand_ins),
                Edit::Absorb if old.has_dummies(id) => bail!("it cannot be absorbed, as it has dummies"),
                Edit::Absorb => Ok(Waits::default()),
            });
            self.waits[id.index()] = waits.with_context(|| old.describe_op(id))?;
        }
        Ok(self.new)
    }

    fn translate_one(&self, var: VarId) -> Result<VarId> {
        let found = self.vars[var.index()];
        found.with_context(|| format!("nothing in the new graph stands for {}", self.old.describe_var(var)))
    }

    fn check_new(&self, vars: &[VarId]) -> Result<()> {
        ensure!(
            vars.iter().all(|var| var.index() < self.new.vars().len()),
            "a handle is not of the new graph"
        );
        Ok(())
    }

    fn write(&mut self, id: OpId, op: Op, mut inputs: Vec<VarId>) -> Result<Waits> {
        self.check_new(&inputs)?;
        let (old, handle) = (self.old, self.old.op(id));
        let condition = handle.condition().map(|var| self.translate_one(var)).transpose()?;
        inputs.extend(dummies(old, old.reads(id)).filter_map(|dummy| self.vars[dummy.index()]));
        for earlier in self.inherited(id).through_values {
            if !inputs.iter().any(|&input| self.new.writer(input) == Some(earlier)) {
                inputs.push(self.new.add_dummy_after(earlier));
            }
        }
        let outputs = handle.outputs().iter().copied().chain(dummies(old, old.writes(id)));
        let outputs: SmallVec<[VarId; 4]> = outputs.map(|var| self.add_output(var)).collect();
        let new = self.new.push_untyped(OpHandle { op, condition, ..handle.clone() }, &inputs, &outputs);
        // The same op on the same types gives the same types.
        let (own, old_types) = (self.new.op(new), handle.inputs().iter().map(|&var| old.type_of(var)));
        let is_same =
            own.op().is(handle.op()) && own.inputs().iter().map(|&var| self.new.type_of(var)).eq(old_types);
        if is_same && handle.outputs().iter().all(|&var| old.type_of(var).is_some()) {
            self.new.inherit_types(new, old, handle.outputs());
        } else {
            self.new.give_types(new);
        }
        Ok(Waits { through_dummies: [new].into(), ..Waits::default() })
    }

    fn add_output(&mut self, old: VarId) -> VarId {
        let new = self.new.add_like(self.old, old);
        *self.vars[old.index()].insert(new)
    }

    fn drop_op(&mut self, id: OpId, stand_ins: &[VarId]) -> Result<Waits> {
        self.check_new(stand_ins)?;
        let (old, outputs) = (self.old, self.old.op(id).outputs());
        if let Some(&kept) = outputs.iter().find(|&&var| !old.holds_temporary(var)) {
            bail!("it cannot be dropped, as {} stays in a scope", old.describe_var(kept));
        }
        let (expected, found) = (outputs.len(), stand_ins.len());
        ensure!(found == 0 || found == expected, "it has {expected} outputs, but {found} stand-ins");
        for (&output, &stand_in) in outputs.iter().zip(stand_ins) {
            if let (Some(expected), Some(found)) = (old.type_of(output), self.new.type_of(stand_in)) {
                ensure!(
                    expected == found,
                    "{} is {expected}, but its stand-in is {found}",
                    old.describe_var(output)
                );
            }
            self.vars[output.index()] = Some(stand_in);
        }
        Ok(self.inherited(id))
    }

    /// What an op's readers would have to wait for, if the op were not there.
    fn inherited(&self, id: OpId) -> Waits {
        let mut waits = Waits::default();
        for var in self.old.reads(id) {
            let Some(earlier) = self.old.writer(var).map(|writer| &self.waits[writer.index()]) else {
                continue;
            };
            let is_dummy = self.old.var(var).is_none();
            waits.through_values.extend_from_slice(if is_dummy {
                &earlier.through_dummies
            } else {
                &earlier.through_values
            });
            waits.through_dummies.extend_from_slice(&earlier.through_dummies);
        }
        for ops in [&mut waits.through_values, &mut waits.through_dummies] {
            ops.sort_unstable();
            ops.dedup();
        }
        waits
    }
}

impl Graph {
    /// A [typed](Self::typed) copy of a graph, such as one that was read from text. Types spread from
    /// its feeds, and from the variables that [have one declared](Self::declare_type).
    pub fn to_typed(&self, schemas: Schemas, world: World) -> Result<Self> {
        let mut rewriter = Rewriter::new(self)?;
        rewriter.new.start_typing(schemas, world);
        rewriter.run(|_, _| Ok(Edit::Keep))
    }
}

/// The dummies among an op's edges, in the order in which they were given. A graph lists the newest first.
fn dummies(graph: &Graph, edges: impl Iterator<Item = VarId>) -> impl Iterator<Item = VarId> {
    edges.filter(|&var| graph.var(var).is_none()).collect::<SmallVec<[VarId; 2]>>().into_iter().rev()
}

//! Makes random graphs, nearly all of them valid.

use std::collections::HashMap;

use anyhow::Result;
use oarlock_engine::handles::{OpHandle, VarId};
use oarlock_engine::{Graph, Op, Place};
use rand::Rng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand_chacha::ChaCha8Rng;

pub const CONDITIONS: [&str; 2] = ["yes_or_no", "now_or_never"];

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Scope,
    /// Only read, and may share the storage of the variable just before it.
    Alias,
    Temporary,
}

pub struct Variable {
    pub name: String,
    pub len: usize,
    pub kind: Kind,
}

pub struct Generated {
    pub graph: Graph,
    pub variables: Vec<Variable>,
    /// Whether an op reads storage that an earlier one overwrites, which the engine may refuse.
    pub reads_stale_storage: bool,
}

struct Generator<'a> {
    random: &'a mut ChaCha8Rng,
    result: Generated,
    is_daring: bool,
    /// The current op's condition.
    condition: Option<(&'static str, VarId)>,
    exists_when: HashMap<VarId, VarId>,
    dummies: Vec<VarId>,
}

pub fn generate(random: &mut ChaCha8Rng) -> Result<Generated> {
    // Too small to be reused, reused with padding, and perhaps large enough for collectives to cut.
    let lens = [5, 50, *[64, 300, 4500].choose(random).unwrap()];
    let kinds = [Kind::Scope, Kind::Alias, Kind::Scope, Kind::Temporary, Kind::Temporary, Kind::Temporary];
    let all = lens.into_iter().flat_map(|len| kinds.map(|kind| (len, kind))).enumerate();
    let variables: Vec<_> =
        all.map(|(index, (len, kind))| Variable { name: format!("v{index}"), len, kind }).collect();
    let mut graph = Graph::new(random.random_range(1..=4));
    for variable in variables.iter().filter(|variable| variable.kind == Kind::Temporary) {
        graph.declare_temporary(&variable.name);
    }
    let (steps, is_daring) = (random.random_range(5..45), random.random_ratio(1, 8));
    let result = Generated { graph, variables, reads_stale_storage: false };
    let mut generator = Generator {
        random,
        result,
        is_daring,
        condition: None,
        exists_when: HashMap::new(),
        dummies: Vec::new(),
    };
    (0..steps).try_for_each(|_| generator.step())?;
    Ok(generator.result)
}

impl Generator<'_> {
    fn step(&mut self) -> Result<()> {
        let name = *CONDITIONS.choose(self.random).unwrap();
        self.condition =
            self.random.random_ratio(1, 4).then(|| (name, self.result.graph.latest(name, Place(0))));
        let everywhere: Vec<Place> = Place::all(self.result.graph.places()).collect();
        let one = [*everywhere.choose(self.random).unwrap()];
        match self.random.random_range(0..16) {
            0..4 => self.mix(&everywhere),
            4..8 => self.mix(&one),
            8 => self.same_shape("identity", 1, &one),
            9 => self.same_shape("add", 2, &everywhere),
            10 | 11 => self.collective("all_reduce", &everywhere, &everywhere),
            12 => self.collective("reduce", &everywhere, &one),
            13 | 14 => self.collective("broadcast", &one, &everywhere),
            _ => {
                self.condition = None;
                let input = self.readable(&[Place(0)], None);
                let inputs = [self.read(input, Place(0))];
                let output = self.result.graph.next_version(name, Place(0));
                self.add(Op::new("is_positive"), &inputs, &[output])
            }
        }
    }

    fn mix(&mut self, places: &[Place]) -> Result<()> {
        let inputs: Vec<usize> =
            (0..self.random.random_range(1..=3)).map(|_| self.readable(places, None)).collect();
        let in_place = self.random.random_bool(0.5);
        let mut outputs = vec![self.writable(in_place.then_some(inputs[0]), &[])];
        if self.random.random_ratio(1, 4) {
            outputs.push(self.writable(None, &outputs));
        }
        let lens: Vec<i64> = outputs.iter().map(|&output| self.result.variables[output].len as i64).collect();
        for &place in places {
            let op = Op::new("mix")
                .with("salt", self.result.graph.ops().len() as i64)
                .with("lens", lens.clone())
                .with("in_place", in_place)
                .with("parts", *[1, 1, 2, 3].choose(self.random).unwrap())
                .with(
                    "delay",
                    if self.random.random_ratio(1, 8) { self.random.random_range(1..200) } else { 0 },
                );
            self.add_on(op, (&inputs, &[place]), (&outputs, &[place]))?;
        }
        Ok(())
    }

    fn same_shape(&mut self, kind: &str, count: usize, places: &[Place]) -> Result<()> {
        let first = self.readable(places, None);
        let inputs = [first, self.readable(places, Some(first))];
        let output = [self.writable(Some(first), &[])];
        let add = |&place| self.add_on(Op::new(kind), (&inputs[..count], &[place]), (&output, &[place]));
        places.iter().try_for_each(add)
    }

    fn collective(&mut self, kind: &str, from: &[Place], to: &[Place]) -> Result<()> {
        let count = *[1, 1, 2, 3, 4].choose(self.random).unwrap();
        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for _ in 0..count {
            let input = self.readable(from, None);
            inputs.push(input);
            outputs.push(self.writable(Some(input), &outputs));
        }
        let op = Op::new(&format!("{}{kind}", if count > 1 { "fused_" } else { "" }));
        self.add_on(op, (&inputs, from), (&outputs, to))
    }

    fn add_on(&mut self, op: Op, inputs: (&[usize], &[Place]), outputs: (&[usize], &[Place])) -> Result<()> {
        let pairs = |(variables, places): (&[usize], &[Place])| -> Vec<(usize, Place)> {
            variables
                .iter()
                .flat_map(|&variable| places.iter().map(move |&place| (variable, place)))
                .collect()
        };
        let inputs: Vec<_> =
            pairs(inputs).into_iter().map(|(variable, place)| self.read(variable, place)).collect();
        let mut written = Vec::new();
        for (variable, place) in pairs(outputs) {
            let Variable { name, kind, .. } = &self.result.variables[variable];
            let var = self.result.graph.next_version(name, place);
            self.exists_when
                .extend(self.condition.filter(|_| *kind == Kind::Temporary).map(|when| (var, when.1)));
            written.push(var);
        }
        // What these change in place is there whether or not they run.
        let keeps = ["add", "identity", "all_reduce", "fused_all_reduce"].contains(&op.kind());
        for (input, output) in inputs.iter().zip(&written).filter(|_| keeps) {
            if !self.exists_when.contains_key(input) {
                self.exists_when.remove(output);
            }
        }
        self.add(op, &inputs, &written)
    }

    fn add(&mut self, op: Op, inputs: &[VarId], outputs: &[VarId]) -> Result<()> {
        let (mut inputs, mut outputs) = (inputs.to_vec(), outputs.to_vec());
        if self.random.random_ratio(1, 4) {
            inputs.extend(self.dummies.choose(self.random));
        }
        if self.random.random_ratio(1, 4) {
            self.dummies.push(self.result.graph.add_dummy());
            outputs.insert(0, self.dummies[self.dummies.len() - 1]);
        }
        let handle = self.condition.iter().fold(OpHandle::new(op), |handle, when| handle.when(when.0));
        self.result.graph.add_op(handle, &inputs, &outputs).map(drop)
    }

    fn exists(&self, var: VarId) -> bool {
        self.exists_when.get(&var).is_none_or(|&needed| self.condition.is_some_and(|when| when.1 == needed))
    }

    fn is_overwritten_alias(&self, variable: usize, place: Place) -> bool {
        let Generated { graph, variables, .. } = &self.result;
        variables[variable].kind == Kind::Alias
            && graph
                .versions(&variables[variable - 1].name, place)
                .iter()
                .any(|&var| graph.writer(var).is_some())
    }

    /// A variable with a value on all of `places`, and of the length of `like`.
    fn readable(&mut self, places: &[Place], like: Option<usize>) -> usize {
        let is_daring = self.is_daring && self.random.random_ratio(1, 8);
        self.choose(like, |this, index| {
            let Variable { name, kind, .. } = &this.result.variables[index];
            places.iter().all(|&place| match kind {
                Kind::Temporary => {
                    this.result.graph.versions(name, place).iter().any(|&var| this.exists(var))
                }
                _ => is_daring || !this.is_overwritten_alias(index, place),
            })
        })
    }

    fn writable(&mut self, like: Option<usize>, taken: &[usize]) -> usize {
        let is_free = |this: &Self, index: usize| {
            this.result.variables[index].kind != Kind::Alias && !taken.contains(&index)
        };
        match like {
            Some(like) if is_free(self, like) && self.random.random_bool(0.5) => like,
            _ => self.choose(like, is_free),
        }
    }

    fn choose(&mut self, like: Option<usize>, accepts: impl Fn(&Self, usize) -> bool) -> usize {
        let mut order: Vec<usize> = (0..self.result.variables.len()).collect();
        order.shuffle(self.random);
        let len = |index: usize| self.result.variables[index].len;
        let fits = |&index: &usize| like.is_none_or(|like| len(like) == len(index)) && accepts(self, index);
        order.into_iter().find(fits).expect("each length has enough variables")
    }

    /// Usually the newest version.
    fn read(&mut self, variable: usize, place: Place) -> VarId {
        let Variable { name, kind, .. } = &self.result.variables[variable];
        let newest = self.result.graph.latest(name, place);
        let mut versions = self.result.graph.versions(name, place).to_vec();
        versions.retain(|&var| self.exists(var));
        let looks_back = match kind {
            Kind::Temporary => self.random.random_ratio(1, 4),
            _ => self.is_daring && self.random.random_ratio(1, 30),
        };
        let var = *if looks_back { versions.choose(self.random) } else { versions.last() }.unwrap();
        self.result.reads_stale_storage |=
            (var != newest && *kind != Kind::Temporary) || self.is_overwritten_alias(variable, place);
        var
    }
}

//! When a block makes each value of a fused op, and where it keeps it.

use std::ops::Range;

use oarlock_ops::fused::{Pass, Passes};

use crate::driver::{MAX_SHARED_BYTES, THREADS};

/// The rest is for what `tiles.cu` declares itself.
const SHARED_BYTES: usize = MAX_SHARED_BYTES - 1024;
/// What a full tile has of the widest value, unless one piece is more.
const TILE_ELEMENTS: usize = 8 * THREADS;
const ALIGNMENT: usize = 16;

/// Where a block keeps its tile of a value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Home {
    /// Nowhere, since only its own loop reads it.
    Register,
    /// In the op's operand of this number, where outputs count on from the inputs.
    Operand(usize),
    /// At this offset in shared memory.
    Shared(usize),
    /// At this offset in the block's stretch of device memory, as shared memory is full.
    Spilled(usize),
}

pub(crate) struct Schedule {
    pub(super) passes: Passes,
    /// The values that each phase makes. Only those that go element by element share one, as one loop.
    pub(super) phases: Vec<Vec<usize>>,
    pub(super) homes: Vec<Home>,
    pub pieces_in_row: usize,
    /// The elements in a piece of the widest value.
    pub(super) piece: usize,
    /// The most pieces in a tile.
    pub tile: usize,
    pub shared_bytes: usize,
    /// For each block.
    pub spilled_bytes: usize,
    /// The sums over rows, of which each block keeps its own.
    pub totals: usize,
}

/// The values that a pass reads, each with whether it reads just the element of the result's own position.
fn sources(passes: &Passes, pass: &Pass) -> Vec<(usize, bool)> {
    match *pass {
        Pass::Insert(ref insert) => {
            [(insert.part, false)].into_iter().chain(insert.base.map(|base| (base, true))).collect()
        }
        Pass::Total(terms) => vec![(terms, false)],
        _ => pass
            .reads()
            .iter()
            .map(|read| (read.value, read.is_in_step(&passes.values[read.value])))
            .collect(),
    }
}

fn is_elementwise(pass: &Pass) -> bool {
    matches!(pass, Pass::Map(..) | Pass::Insert(_))
}

impl Schedule {
    pub fn new(passes: Passes) -> Self {
        let (phases, last_reads) = phases(&passes);
        let (pieces_in_row, piece) = (passes.cut.pieces.max(1), passes.cut.piece().max(1));
        // Positions have 32 bits, in the widest input too.
        let most_rows = (1 << 30) / passes.values.iter().map(|value| value.width).fold(1, usize::max);
        let is_total = |pass: &Option<Pass>| matches!(pass, Some(Pass::Total(_)));
        let mut schedule = Self {
            totals: passes.values.iter().filter(|value| is_total(&value.pass)).map(|value| value.width).sum(),
            tile: (TILE_ELEMENTS / piece).min(most_rows * pieces_in_row).max(1),
            homes: Vec::new(),
            shared_bytes: 0,
            spilled_bytes: 0,
            passes,
            phases,
            pieces_in_row,
            piece,
        };
        loop {
            schedule.find_homes(&last_reads);
            if schedule.spilled_bytes == 0 || schedule.tile == 1 {
                return schedule;
            }
            schedule.tile /= 2;
        }
    }

    /// The elements in a piece of a value that has rows.
    pub(super) fn piece_of(&self, value: usize) -> usize {
        self.passes.values[value].width / self.pieces_in_row
    }

    fn find_homes(&mut self, last_reads: &[Option<usize>]) {
        let Passes { values, results, .. } = &self.passes;
        let inputs = values.iter().take_while(|value| value.pass.is_none()).count();
        let mut homes: Vec<Home> = (0..inputs).map(Home::Operand).collect();
        homes.resize(values.len(), Home::Register);
        results.iter().zip(inputs..).for_each(|(&value, operand)| homes[value] = Home::Operand(operand));
        let (mut shared, mut spilled) = (Room::default(), Room::default());
        for (phase, made) in self.phases.iter().enumerate() {
            for &value in made {
                let Some(last) = last_reads[value].filter(|_| homes[value] == Home::Register) else {
                    continue;
                };
                let bytes = (self.tile * self.piece_of(value) * values[value].dtype.size())
                    .next_multiple_of(ALIGNMENT);
                let in_shared = shared.take(bytes, phase..last, SHARED_BYTES).map(Home::Shared);
                let home =
                    in_shared.or_else(|| spilled.take(bytes, phase..last, usize::MAX).map(Home::Spilled));
                homes[value] = home.expect("there is no limit");
            }
        }
        (self.homes, self.shared_bytes, self.spilled_bytes) = (homes, shared.end, spilled.end);
    }
}

/// The phases, and for each value the last phase after its own that reads it.
fn phases(passes: &Passes) -> (Vec<Vec<usize>>, Vec<Option<usize>>) {
    let mut phases: Vec<Vec<usize>> = Vec::new();
    let (mut phase_of, mut last_reads) = (vec![None; passes.values.len()], vec![None; passes.values.len()]);
    for (number, value) in passes.values.iter().enumerate() {
        let Some(pass) = &value.pass else { continue };
        let sources = sources(passes, pass);
        let can_join = |&phase: &usize| {
            let other = &passes.values[phases[phase][0]];
            is_elementwise(pass)
                && other.pass.as_ref().is_some_and(is_elementwise)
                && other.width == value.width
                && sources.iter().all(|&(source, is_in_step)| is_in_step || phase_of[source] != Some(phase))
        };
        // Beside its latest source, a value can be made from registers.
        let latest = sources.iter().filter_map(|source| phase_of[source.0]).max();
        let joined = latest.into_iter().chain(phases.len().checked_sub(1)).find(can_join);
        let phase = joined.unwrap_or_else(|| {
            phases.push(Vec::new());
            phases.len() - 1
        });
        phases[phase].push(number);
        phase_of[number] = Some(phase);
        for (source, _) in sources.into_iter().filter(|source| phase_of[source.0] != Some(phase)) {
            last_reads[source] = last_reads[source].max(Some(phase));
        }
    }
    (phases, last_reads)
}

/// Memory that values take in turn.
#[derive(Default)]
struct Room {
    /// In order: the bytes that are taken, each with the last phase that reads them.
    taken: Vec<(Range<usize>, usize)>,
    end: usize,
}

impl Room {
    /// The offset of a value that is written in the first of `phases` and last read at their end.
    fn take(&mut self, bytes: usize, phases: Range<usize>, limit: usize) -> Option<usize> {
        self.taken.retain(|taken| taken.1 >= phases.start);
        let (mut start, mut index) = (0, 0);
        while let Some((taken, _)) = self.taken.get(index).filter(|taken| taken.0.start < start + bytes) {
            (start, index) = (taken.end, index + 1);
        }
        (start + bytes <= limit).then(|| {
            self.taken.insert(index, (start..start + bytes, phases.end));
            self.end = self.end.max(start + bytes);
            start
        })
    }
}

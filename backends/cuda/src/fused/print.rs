//! The text of a fused op's kernel.

use oarlock_ir::DType;
use oarlock_ops::fused::{Element, Insert, Pass, Read};
use oarlock_ops::nn::Masks;
use oarlock_ops::scalar::{Expression, Operator};
use xxhash_rust::xxh3::xxh3_128;

use super::positions::{times, type_name};
use super::schedule::{Home, Schedule};
use crate::driver::THREADS;
use crate::formulas;
use crate::generated::Printed;

const WARP: usize = 32;

/// A kernel's parameters are the addresses of the op's inputs and outputs, these five, and then the `keys`.
const PARAMETERS: &str = "i64 pieces, tile; float* partials; u32* arrivals; u8* spilled;";

/// What a launch must know of the text.
pub(crate) struct Needs {
    /// The fewest threads that a block can have.
    pub threads: usize,
    /// The most threads that some phase has work for, in one piece.
    pub threads_in_piece: usize,
    /// Those of the dropouts. They follow the seed, and so are kept out of the text.
    pub keys: Vec<u64>,
}

struct Printer<'a> {
    schedule: &'a Schedule,
    needs: Needs,
    /// The totals so far, as their values and where they start among a block's.
    totals: Vec<(usize, usize)>,
}

pub(crate) fn print(schedule: &Schedule) -> (Printed, Needs) {
    let needs = Needs { threads: WARP, threads_in_piece: schedule.piece, keys: Vec::new() };
    let mut printer = Printer { schedule, needs, totals: Vec::new() };
    let phases: Vec<String> = schedule.phases.iter().map(|phase| printer.phase(phase)).collect();
    let Schedule { passes, pieces_in_row, spilled_bytes, totals, .. } = schedule;

    let mut body = format!(
        "[[maybe_unused]] u8* const spilled = p.spilled + (i64)blockIdx.x * {spilled_bytes};\n\
         [[maybe_unused]] float* const partials = p.partials + (i64)blockIdx.x * {totals};\n"
    );
    if schedule.shared_bytes > 0 {
        body += "SHARED_ARRAY(u8, shared);\n";
    }
    if *totals > 0 {
        body += &format!(
            "for (u32 i = threadIdx.x; i < {totals}u; i += blockDim.x) partials[i] = 0.0f;\n__syncthreads();\n"
        );
    }
    // The last barrier keeps the next tile from overwriting what this one still reads.
    let barrier = if phases.len() > 1 { "__syncthreads();\n" } else { "" };
    body += &format!(
        "for (i64 first = blockIdx.x * p.tile; first < p.pieces; first += gridDim.x * p.tile) {{\n\
         const Tile tile = tile_at(first, p.tile, p.pieces, {pieces_in_row}u);\n{}{barrier}}}\n",
        phases.join(barrier)
    );
    if *totals > 0 {
        body += &format!("if (!add_up_blocks(p.partials, {totals}u, p.arrivals)) return;\n");
    }
    for &(value, start) in printer.totals.iter().filter(|total| schedule.homes[total.0] != Home::Register) {
        body += &format!(
            "for (u32 i = threadIdx.x; i < {}u; i += blockDim.x) {} = ((volatile float*)p.partials)[{start}u + i];\n",
            passes.values[value].width,
            schedule.element(value, "i")
        );
    }

    let operands = passes.values.iter().filter(|value| value.pass.is_none()).count() + passes.results.len();
    let keys: String = (0..printer.needs.keys.len()).map(|key| format!(" u64 key{key};")).collect();
    let fields = format!("void* operands[{operands}]; {PARAMETERS}{keys}");
    let name = format!("fused_{:032x}", xxh3_128([&*fields, &body].concat().as_bytes()));
    let text = format!("\nstruct Of_{name} {{ {fields} }};\nKERNEL({name}, Of_{name}) {{\n{body}}}\n");
    (Printed { name, text }, printer.needs)
}

impl Printer<'_> {
    fn phase(&mut self, values: &[usize]) -> String {
        let (schedule, value) = (self.schedule, values[0]);
        match &schedule.passes.values[value].pass {
            Some(Pass::Fold { term, reads, is_largest }) => self.fold(value, term, reads, *is_largest),
            Some(Pass::Multiply { factors, bf16 }) => self.multiply(value, factors, *bf16),
            Some(Pass::Total(terms)) => self.total(value, *terms),
            _ => {
                let statements: String =
                    values.iter().map(|&value| self.elementwise(value, values)).collect();
                format!("FOR_TILE(i, tile, {}u) {{\n{statements}}}\n", schedule.piece_of(value))
            }
        }
    }

    /// Leaves the element `i` of a value in a variable, and in its home. `beside` are the values of the same loop.
    fn elementwise(&mut self, value: usize, beside: &[usize]) -> String {
        let schedule = self.schedule;
        let (found, own) = (&schedule.passes.values[value], format!("v{value}"));
        let or_register = |source: usize, in_memory: &dyn Fn() -> String| {
            if beside.contains(&source) { format!("v{source}") } else { in_memory() }
        };
        let made = match &found.pass {
            Some(Pass::Map(element, reads)) => {
                let inputs = reads.iter().map(|read| or_register(read.value, &|| schedule.read(read, &[])));
                self.map(value, element, &inputs.collect::<Vec<_>>())
            }
            Some(Pass::Insert(insert)) => {
                let base =
                    insert.base.map_or("0".into(), |base| or_register(base, &|| schedule.element(base, "i")));
                format!("{own} = {base};\n{}", self.insert(value, insert))
            }
            _ => unreachable!("only maps and inserts share a loop"),
        };
        format!("[[maybe_unused]] {} {own};\n{made}{}", type_name(found.dtype), self.store(value, &own))
    }

    fn store(&self, value: usize, element: &str) -> String {
        match self.schedule.homes[value] {
            Home::Register => String::new(),
            _ => format!("{} = {element};\n", self.schedule.element(value, "i")),
        }
    }

    fn map(&mut self, value: usize, element: &Element, inputs: &[String]) -> String {
        let found = &self.schedule.passes.values[value];
        let result = match (element, inputs) {
            (Element::Formula(expression, settings), _) => {
                return formulas::block(expression, inputs, settings, &format!("v{value}"));
            }
            (Element::Convert, [x]) if found.dtype == DType::Bool => format!("{x} != 0"),
            (Element::Convert, [x]) => format!("({}){x}", type_name(found.dtype)),
            (Element::Select, [yes, no, truth]) => format!("{truth} ? {yes} : {no}"),
            (Element::Compare(operator), [a, b]) => formulas::binary(*operator, a, b, ""),
            (Element::Smaller, [a, b]) => {
                format!("{} ? {a} : {b}", formulas::binary(Operator::Less, a, b, ""))
            }
            (Element::Larger, [a, b]) => {
                format!("{} ? {b} : {a}", formulas::binary(Operator::Less, a, b, ""))
            }
            (&Element::Dropout(Masks { key, threshold, scale, field }, position), [x]) => {
                let (number, width) = (self.needs.keys.len(), found.width);
                self.needs.keys.push(key);
                let row = format!(
                    "{} + tile.row + i / {width}u",
                    self.schedule.element(position, &field.to_string())
                );
                let scale = formulas::constant(scale);
                format!(
                    "{x} * (draw(mix(p.key{number}, {row}), i % {width}u) < {threshold}u ? 0.0f : {scale})"
                )
            }
            _ => unreachable!("each kind of element has its number of reads"),
        };
        format!("v{value} = {result};\n")
    }

    /// A position before the part's start wraps around, and so has a first digit that is too large.
    fn insert(
        &self,
        value: usize,
        Insert { part, start: [in_whole, in_part], digits, .. }: &Insert,
    ) -> String {
        let [whole_width, part_width] = [value, *part].map(|value| self.schedule.passes.values[value].width);
        let mut text = format!(
            "{{\nu32 rest = i % {whole_width}u - {in_whole}u, at = i / {whole_width}u * {part_width}u + {in_part}u;\n\
             bool is_inside = true;\n"
        );
        for (axis, step) in digits {
            let digit = format!("rest / {}u", axis.stride);
            text += &format!(
                "is_inside &= {digit} < {}u; at = at{}; rest %= {}u;\n",
                axis.len,
                times(&digit, *step),
                axis.stride
            );
        }
        text + &format!(
            "if (is_inside && rest == 0) v{value} = {};\n}}\n",
            self.schedule.element(*part, "at")
        )
    }

    fn has_work_for(&mut self, threads: usize) {
        self.needs.threads_in_piece = self.needs.threads_in_piece.max(threads);
    }

    /// The arguments that give a pass its tile, if it has this many results in a row.
    fn range(&self, results: usize) -> String {
        format!("tile.from * {0}u, tile.to * {0}u", results / self.schedule.pieces_in_row)
    }

    fn fold(&mut self, value: usize, term: &Expression, reads: &[Read], is_largest: bool) -> String {
        let (results, len) = (reads[0].results(), reads[0].inner[0].len);
        // Threads share a result where its terms are neighbours, or where there would be too few results for them.
        let lanes = match reads.iter().all(|read| read.inner[0].stride.abs() <= 1) {
            true => len / 8,
            false => (len / 32).min(THREADS / self.schedule.piece_of(value)),
        };
        let lanes = lanes.next_power_of_two().min(THREADS);
        self.needs.threads = self.needs.threads.max(lanes);
        self.has_work_for(self.schedule.piece_of(value) * lanes);
        let inputs: Vec<String> = reads.iter().map(|read| self.schedule.read(read, &["k"])).collect();
        format!(
            "fold<{lanes}, {is_largest}>({}, {len}u, [&](u32 i, u32 k) {{\nfloat term;\n{}return term;\n}}, \
             [&](u32 i, float result) {{\n{}}});\n",
            self.range(results),
            formulas::block(term, &inputs, &[], "term"),
            self.store(value, "result")
        )
    }

    fn multiply(&mut self, value: usize, [a, b]: &[Read; 2], bf16: bool) -> String {
        let (m, n, k) = (a.inner[0].len, b.inner[1].len, a.inner[1].len);
        if bf16 {
            self.has_work_for(self.schedule.piece_of(value).div_ceil(8 * m.min(16)) * WARP);
        }
        let side = if m * n >= 8 * THREADS && m.min(n) >= 8 { 4 } else { m.min(n).div_ceil(8).min(2) };
        let function = if bf16 {
            format!("multiply_rounded<{m}, {n}, {k}>")
        } else {
            format!("multiply<{m}, {n}, {k}, {side}>")
        };
        let factor = |read| {
            format!(
                "[&](u32 i, u32 row, u32 column) {{ return {}; }}",
                self.schedule.read(read, &["row", "column"])
            )
        };
        let (range, store) = (self.range(a.results()), self.store(value, "result"));
        format!(
            "{function}({range},\n{},\n{},\n[&](u32 i, float result) {{\n{store}}});\n",
            factor(a),
            factor(b)
        )
    }

    /// Adds the tile's runs to the block's own sums.
    fn total(&mut self, value: usize, terms: usize) -> String {
        let values = &self.schedule.passes.values;
        let start = self.totals.last().map_or(0, |&(earlier, start)| start + values[earlier].width);
        self.totals.push((value, start));
        let (width, piece) = (values[value].width, self.schedule.piece_of(terms));
        let (runs, lanes) = (piece / width, (WARP / width.next_power_of_two()).max(1));
        format!(
            "fold<{lanes}, false>(0u, {width}u, (tile.to - tile.from) * {runs}u, [&](u32 i, u32 k) {{ return {}; }}, \
             [&](u32 i, float sum) {{ partials[{start}u + i] += sum; }});\n",
            self.schedule.element(terms, &format!("tile.from * {piece}u + k * {width}u + i"))
        )
    }
}

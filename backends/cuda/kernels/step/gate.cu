// The seed of the backward pass, the places' reports, and the verdict that follows from them.

struct Seed { float* seeds; i64 count; const float* weights; double scale; };

KERNEL(seed_gradient, Seed) {
    FOR_EACH(i, p.count) p.seeds[i] = p.weights ? p.weights[i] * (float)p.scale : (float)p.scale;
}

struct Totals { const float* losses; i64 rows; const float* weights; Report* report; Fault fault; };

// One block.
KERNEL(loss_totals, Totals) {
    double loss = 0.0, weight = 0.0;
    FOR_EACH(row, p.rows) {
        const float own = p.weights ? p.weights[row] : 1.0f;
        if (!(own >= 0.0f && own <= LARGEST_FLOAT)) {
            report_fault(p.fault, BAD_WEIGHT, __float_as_uint(own), 0);
        } else if (own > 0.0f) {
            loss += (double)own * p.losses[row];
            weight += own;
        }
    }
    loss = sum_lanes(loss, THREADS);
    weight = sum_lanes(weight, THREADS);
    if (threadIdx.x != 0) return;
    *p.report = {};
    p.report->loss = loss;
    p.report->weight = weight;
}

// Zero between launches. `worst` orders by magnitude, and then by the lowest variable number.
struct Search { u64 worst; u32 finished_blocks; };

// An entry is a gradient and its variable's number.
struct Inspect { Table table; Report* report; Search* search; const u32* fault_claim; };

KERNEL(inspect, Inspect) {
    const Chunk chunk = chunk_of(p.table);
    const Entry& entry = p.table.entries[chunk.entry];
    // Without their sign, floats order as their bits do.
    u32 bits = 0;
    const auto larger = [](u32 a, u32 b) { return a > b ? a : b; };
    FOR_CHUNK(i, chunk) bits = larger(bits, ((const u32*)entry.tensors[0])[i] & 0x7fffffffu);
    bits = fold_lanes(bits, THREADS, larger);
    if (threadIdx.x != 0) return;
    // Other processes learn of a fault from the report alone.
    if (bits > INFINITY_BITS || *p.fault_claim) bits = INFINITY_BITS;
    atomicMax(&p.search->worst, (u64)bits << 32 | ~(u32)(u64)entry.tensors[1]);
    __threadfence();
    if (atomicAdd(&p.search->finished_blocks, 1u) != gridDim.x - 1) return;

    __threadfence();
    const u64 worst = atomicExch(&p.search->worst, 0ull);
    p.search->finished_blocks = 0;
    const double largest = __uint_as_float((u32)(worst >> 32)), variable = ~(u32)worst;
    if (largest > p.report->largest || (largest == p.report->largest && variable < p.report->variable)) {
        p.report->largest = largest;
        p.report->variable = variable;
    }
}

struct Squares { Table table; double* block_sums; };

KERNEL(sum_squares, Squares) {
    const Chunk chunk = chunk_of(p.table);
    const float* values = (const float*)p.table.entries[chunk.entry].tensors[0];
    double sum = 0.0;
    FOR_CHUNK(i, chunk) sum += (double)values[i] * values[i];
    sum = sum_lanes(sum, THREADS);
    if (threadIdx.x == 0) p.block_sums[blockIdx.x] = sum;
}

struct SumDoubles { const double* values; i64 count; double* total; };

// One block.
KERNEL(sum_doubles, SumDoubles) {
    double sum = 0.0;
    FOR_EACH(i, p.count) sum += p.values[i];
    sum = sum_lanes(sum, THREADS);
    if (threadIdx.x == 0) *p.total = sum;
}

struct Gate {
    Verdict* verdict;
    const Report* reports;
    i64 places;
    const double* squared_norm;  // Null without clipping.
    double clip_norm;
    double divided_by;  // Negative if the gradients are to be taken as they are.
    const volatile i64* raised;
};

// One block.
KERNEL(gate, Gate) {
    if (threadIdx.x != 0) return;
    const bool has_fault = *p.raised != 0;
    double loss = 0.0, weight = 0.0, largest = 0.0;
    i64 worst = 0;
    for (i64 place = 0; place < p.places; ++place) {
        loss += p.reports[place].loss;
        weight += p.reports[place].weight;
        largest += p.reports[place].largest;
        if (p.reports[place].largest > p.reports[worst].largest) worst = place;
    }
    double factor = p.divided_by < 0.0 ? 1.0 : p.divided_by / weight, norm = 0.0;
    if (p.squared_norm) {
        norm = sqrt(*p.squared_norm) * factor;
        factor *= fmin(p.clip_norm / (norm + 1e-6), 1.0);
    }
    const bool is_finite = largest <= LARGEST_FLOAT, has_weight = weight > 0.0;
    Verdict& verdict = *p.verdict;
    verdict.apply = is_finite && has_weight && !has_fault ? 1.0 : 0.0;
    verdict.factor = has_weight ? factor : 0.0;
    verdict.updates += verdict.apply;
    verdict.loss = has_weight ? loss / weight : 0.0;
    verdict.weight = weight;
    verdict.norm = has_weight ? norm : 0.0;
    verdict.bad_variable = is_finite ? -1.0 : p.reports[worst].variable;
    verdict.bad_place = is_finite ? -1.0 : (double)worst;
}

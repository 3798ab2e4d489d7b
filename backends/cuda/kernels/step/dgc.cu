// Top-k gradient compression. A radix search finds the k-th largest key, a byte at a time.

struct Correct { float *velocities, *totals; const float *grads, *weights; i64 count; double momentum, decay; const Verdict* verdict; };

KERNEL(correct_momentum, Correct) {
    if (p.verdict->apply == 0.0) return;
    FOR_EACH(i, p.count) {
        const float grad = p.grads[i] * (float)p.verdict->factor + (float)p.decay * p.weights[i];
        p.velocities[i] = flush((float)p.momentum * p.velocities[i] + grad);
        p.totals[i] = flush(p.totals[i] + p.velocities[i]);
    }
}

// No two keys are equal: of equal magnitudes, the first element has the larger one.
DEVICE u64 key_of(const float* totals, i64 i) { return (u64)__float_as_uint(fabsf(totals[i])) << 32 | ~(u32)i; }

// `wanted` elements are sent, and with `forgets` lose their momentum. `least` holds the bytes found so far, and
// `larger` counts the keys above those.
struct Radix { u64 wanted, forgets, least, larger; u32 bins[THREADS], block_counts[THREADS]; };

// `counts` has `stages` entries. `seen` is in pinned memory, and tells the host how far training is.
struct Begin {
    Radix* radix;
    const Verdict* verdict;
    const u64* counts;
    u64 stages, dense_updates, ramp_updates, count, bound;
    volatile double* seen;
    Fault fault;
};

// One block. The count is that of `Selection::count`.
KERNEL(begin_selection, Begin) {
    p.radix->bins[threadIdx.x] = 0;
    if (threadIdx.x != 0) return;
    const u64 number = (u64)fmin(fmax(p.verdict->updates, 0.0), 1e15), last = p.stages - 1;
    const bool is_dense = number <= p.dense_updates;
    const u64 since = number - p.dense_updates - 1;
    u64 wanted = is_dense ? p.count : p.counts[since < p.ramp_updates ? since * last / p.ramp_updates : last];
    wanted = p.verdict->apply == 0.0 ? 0 : wanted < p.count ? wanted : p.count;
    if (wanted > p.bound) report_fault(p.fault, (FaultKind)21, wanted, p.bound);
    p.radix->wanted = wanted > p.bound ? 0 : wanted;
    p.radix->forgets = !is_dense;
    p.radix->least = p.radix->larger = 0;
    *p.seen = p.verdict->updates;
}

struct Digit { const float* totals; i64 count; Radix* radix; i64 shift; };

KERNEL(count_digits, Digit) {
    __shared__ u32 bins[THREADS];
    bins[threadIdx.x] = 0;
    __syncthreads();
    FOR_EACH(i, p.count) {
        const u64 digit = (key_of(p.totals, i) ^ p.radix->least) >> p.shift;
        if (digit < THREADS) atomicAdd(&bins[digit], 1u);
    }
    __syncthreads();
    if (bins[threadIdx.x]) atomicAdd(&p.radix->bins[threadIdx.x], bins[threadIdx.x]);
}

// One block.
KERNEL(pick_digit, Digit) {
    if (threadIdx.x == 0) {
        u64 digit = THREADS - 1, larger = p.radix->larger;
        while (digit > 0 && larger + p.radix->bins[digit] < p.radix->wanted) larger += p.radix->bins[digit--];
        p.radix->least |= digit << p.shift;
        p.radix->larger = larger;
    }
    __syncthreads();
    p.radix->bins[threadIdx.x] = 0;
}

// At most THREADS blocks. Each thread has a run of `each` elements. What is sent is padded to `bound` rows.
struct Take { float* totals; i64 count; Radix* radix; i64 each; float* velocities; i64* ids; float* values; i64 bound; };

#define FOR_OWN_CHOSEN(i, p)                                                                  \
    for (i64 i = ((i64)blockIdx.x * THREADS + threadIdx.x) * p.each, end = i + p.each; i < end && i < p.count; ++i) \
        if (p.radix->wanted > 0 && key_of(p.totals, i) >= p.radix->least)

KERNEL(count_chosen, Take) {
    u32 own = 0;
    FOR_OWN_CHOSEN(i, p) ++own;
    own = sum_lanes(own, THREADS);
    if (threadIdx.x == 0) p.radix->block_counts[blockIdx.x] = own;
}

KERNEL(take_chosen, Take) {
    __shared__ u32 counts[THREADS];
    u32 own = 0;
    FOR_OWN_CHOSEN(i, p) ++own;
    counts[threadIdx.x] = own;
    // The fold's barriers also publish `counts`.
    u32 position = sum_lanes(threadIdx.x < blockIdx.x ? p.radix->block_counts[threadIdx.x] : 0u, THREADS);
    for (u32 earlier = 0; earlier < threadIdx.x; ++earlier) position += counts[earlier];
    FOR_OWN_CHOSEN(i, p) {
        p.ids[position] = i;
        p.values[position++] = p.totals[i];
        p.totals[i] = 0.0f;
        if (p.radix->forgets) p.velocities[i] = 0.0f;
    }
    FOR_EACH(i, p.bound - (i64)p.radix->wanted) {
        p.ids[p.radix->wanted + i] = PADDING;
        p.values[p.radix->wanted + i] = 0.0f;
    }
}

// The ids are distinct.
struct ApplySent { float* weights; i64 height; const i64* ids; const float* values; i64 count; const float* rate; Fault fault; };

KERNEL(apply_sent, ApplySent) {
    FOR_EACH(i, p.count) {
        const i64 id = p.ids[i];
        if (id == PADDING) continue;
        if ((u64)id >= (u64)p.height) report_fault(p.fault, BAD_ID, id, p.height);
        else p.weights[id] = flush(p.weights[id] - *p.rate * p.values[i]);
    }
}

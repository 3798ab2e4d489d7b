// Ops that go by positions along an axis: gathers and scatters of elements, sorting, and running sums.

// As `Picks` in the ops.
struct Picks { i64 len, count, columns, run; };

struct TakeAlong { void* part; i64 count; const void* whole; const i64* ids; Picks picks; i64 size; Fault fault; };

KERNEL(take_along, TakeAlong) {
    const i64 width = p.picks.columns * p.picks.run;
    FOR_EACH(i, p.count) {
        const i64 id = p.ids[i / p.picks.run], block = i / width / p.picks.count;
        if ((u64)id >= (u64)p.picks.len) report_fault(p.fault, BAD_ID, id, p.picks.len);
        else move_element(p.part, i, p.whole, (block * p.picks.len + id) * width + i % width, p.size);
    }
}

// In the order of `Scatter` in the ops.
enum ScatterRule { SCATTER_REPLACE, SCATTER_ADD, SCATTER_MUL, SCATTER_MIN, SCATTER_MAX };

// NaN wins on either side. `Wide` is the type in which sums and products wrap around.
template <class Wide, class T> DEVICE T scattered(i64 rule, T old, T update) {
    switch (rule) {
        case SCATTER_ADD: return (T)((Wide)old + (Wide)update);
        case SCATTER_MUL: return (T)((Wide)old * (Wide)update);
        case SCATTER_MIN: return old <= update || old != old ? old : update;
        default: return old >= update || old != old ? old : update;
    }
}

struct PutAlong { void* whole; i64 lines; const void* part; const i64* ids; Picks picks; i64 size, dtype, rule; Fault fault; };

// A thread takes one line of the whole and its updates in their order, so nothing needs atomics.
KERNEL(put_along, PutAlong) {
    const i64 width = p.picks.columns * p.picks.run;
    FOR_EACH(line, p.lines) {
        for (i64 entry = 0; entry < p.picks.count; ++entry) {
            const i64 from = (line / width * p.picks.count + entry) * width + line % width, id = p.ids[from / p.picks.run];
            if ((u64)id >= (u64)p.picks.len) {
                report_fault(p.fault, BAD_ID, id, p.picks.len);
                continue;
            }
            const i64 to = (line / width * p.picks.len + id) * width + line % width;
            if (p.rule == SCATTER_REPLACE) {
                move_element(p.whole, to, p.part, from, p.size);
            } else if (p.dtype == F32) {
                ((float*)p.whole)[to] = scattered<float>(p.rule, ((float*)p.whole)[to], ((const float*)p.part)[from]);
            } else {
                const i64 old = load_integer(p.whole, to, p.dtype), update = load_integer(p.part, from, p.dtype);
                store(p.whole, to, p.dtype, scattered<u64>(p.rule, old, update));
            }
        }
    }
}

// `values` has blocks of `len` runs of `inner` elements, and `positions` of `count` runs. `flip` has every bit
// set if the largest comes first.
struct Argsort { i64* positions; i64 threads; const void* values; i64 len, inner, count, dtype, flip; };

// A whole number that sorts as the entry of a line is to, as on the CPU.
DEVICE i64 sort_key(const Argsort& p, i64 line, i64 entry) {
    const i64 at = (line / p.inner * p.len + entry) * p.inner + line % p.inner;
    if (p.dtype != F32) return load_integer(p.values, at, p.dtype) ^ p.flip;
    const float value = ((const float*)p.values)[at];
    const i64 magnitude = __float_as_uint(value) & 0x7fffffffu;
    return (value != value ? 0x7fffffffffffffffll : value < 0.0f ? -magnitude : magnitude) ^ p.flip;
}

DEVICE bool sorts_before(i64 key, i64 entry, i64 other_key, i64 other) {
    return key < other_key || (key == other_key && entry < other);
}

// A thread goes through one line once for each position, which suits a few of many.
KERNEL(select_first, Argsort) {
    FOR_EACH(line, p.threads) {
        i64 last = -1, last_key = 0;
        for (i64 rank = 0; rank < p.count; ++rank) {
            i64 best = -1, best_key = 0;
            for (i64 entry = 0; entry < p.len; ++entry) {
                const i64 key = sort_key(p, line, entry);
                if ((last < 0 || sorts_before(last_key, last, key, entry)) && (best < 0 || key < best_key)) {
                    best = entry;
                    best_key = key;
                }
            }
            p.positions[(line / p.inner * p.count + rank) * p.inner + line % p.inner] = last = best;
            last_key = best_key;
        }
    }
}

// A thread counts the entries that come before its own.
KERNEL(rank_entries, Argsort) {
    FOR_EACH(i, p.threads) {
        const i64 line = i / p.len, entry = i % p.len, key = sort_key(p, line, entry);
        i64 rank = 0;
        for (i64 other = 0; other < p.len && rank < p.count; ++other) rank += sorts_before(sort_key(p, line, other), other, key, entry);
        if (rank < p.count) p.positions[(line / p.inner * p.count + rank) * p.inner + line % p.inner] = entry;
    }
}

struct RunningSums { void* values; i64 count, len, inner, reverse, dtype; };

KERNEL(running_sums, RunningSums) {
    FOR_EACH(line, p.count / p.len) {
        const i64 step = p.reverse ? -p.inner : p.inner;
        i64 at = (line / p.inner * p.len + (p.reverse ? p.len - 1 : 0)) * p.inner + line % p.inner;
        for (i64 entry = 1; entry < p.len; ++entry, at += step) {
            if (p.dtype == F32) ((float*)p.values)[at + step] += ((float*)p.values)[at];
            else store(p.values, at + step, p.dtype, (u64)load_integer(p.values, at, p.dtype) + (u64)load_integer(p.values, at + step, p.dtype));
        }
    }
}

// The working set of a sparse table. A row is show, click, embed_w, embedx, then this state.

enum RowState { W_SQUARES, X_SQUARES, DELTA_SCORE, HAS_EMBEDX, WAS_PUSHED, STATE_LENGTH };

// `pulled` counts show, click, embed_w and embedx. Each pass has its own number of rows.
struct WorkingSet { float* values; const i64* rows; i64 pulled; };

DEVICE float pulled_value(const WorkingSet& set, int position, i64 column, const Fault& fault) {
    if ((u64)(i64)position >= (u64)*set.rows) {
        report_fault(fault, UNFED_KEY, position, *set.rows);
        return 0.0f;
    }
    const float* row = set.values + position * (set.pulled + STATE_LENGTH);
    return column < 3 || row[set.pulled + HAS_EMBEDX] != 0.0f ? row[column] : 0.0f;
}

DEVICE float count_feature(float show, float click, i64 column) {
    return column == 0 ? log1pf(show) : log1pf(click) - log1pf(show);
}

// The sequence that holds `entry`, by its `count + 1` offsets.
DEVICE i64 sequence_of(const i64* offsets, i64 count, i64 entry) { return lower_bound(offsets, count + 1, entry + 1) - 1; }

struct Pull { WorkingSet set; const int* positions; const i64* count; float* rows; Fault fault; };

KERNEL(pull_rows, Pull) {
    FOR_EACH(i, *p.count * p.set.pulled) p.rows[i] = pulled_value(p.set, p.positions[i / p.set.pulled], i % p.set.pulled, p.fault);
}

DEVICE void fill_ids(const NewRows& rows, const int* positions) {
    const i64 count = value_of(rows.count);
    FOR_EACH(i, rows.count.bound) rows.ids[i] = i < count ? positions[i] : PADDING;
}

struct SelectPulled { NewRows rows; const int* positions; const float* grads; };

KERNEL(select_pulled, SelectPulled) {
    fill_ids(p.rows, p.positions);
    fill_values(p.rows, p.grads);
}

struct Cvm { const float* entries; float* features; Count count; i64 width, dropped; };

KERNEL(cvm_forward, Cvm) {
    const i64 kept = p.width - p.dropped;
    FOR_EACH(i, value_of(p.count) * kept) {
        const float* entry = p.entries + i / kept * p.width;
        const i64 column = i % kept + p.dropped;
        p.features[i] = column < 2 ? count_feature(entry[0], entry[1], column) : entry[column];
    }
}

// `starts` has each batch row's first entry, and the end.
struct CvmGrad { const float *grads, *counts; float* out; const i64* starts; i64 rows, width, dropped; };

KERNEL(cvm_backward, CvmGrad) {
    FOR_EACH(i, p.starts[p.rows] * p.width) {
        const i64 entry = i / p.width, column = i % p.width;
        p.out[i] = column < 2 ? p.counts[sequence_of(p.starts, p.rows, entry) * 2 + column]
                              : p.grads[entry * (p.width - p.dropped) + column - p.dropped];
    }
}

// `count` sequences of keys, `per_row` to each batch row, which pool to `width` values each.
struct Slots { const i64* offsets; i64 count, per_row, width, mean; };

DEVICE float pool_column(const WorkingSet& set, const int* positions, const Slots& slots, i64 slot, i64 column, const Fault& fault) {
    const i64 start = slots.offsets[slot], end = slots.offsets[slot + 1];
    float sum = 0.0f;
    for (i64 key = start; key < end; ++key) sum += pulled_value(set, positions[key], column, fault);
    return slots.mean && end > start ? sum / (float)(end - start) : sum;
}

struct PullPooled { WorkingSet set; const int* positions; Slots slots; float* pooled; Fault fault; };

KERNEL(pull_pooled, PullPooled) {
    FOR_EACH(i, p.slots.count * p.slots.width) {
        const i64 slot = i / p.slots.width, column = i % p.slots.width + p.set.pulled - p.slots.width;
        const float sum = pool_column(p.set, p.positions, p.slots, slot, column, p.fault);
        const float show = column == 1 ? pool_column(p.set, p.positions, p.slots, slot, 0, p.fault) : sum;
        p.pooled[i] = column < 2 ? count_feature(show, sum, column) : sum;
    }
}

struct SpreadPooled { NewRows rows; const int* positions; const float *counts, *grads; Slots slots; };

DEVICE float spread_value(const SpreadPooled& p, i64 key, i64 column) {
    const i64 slot = sequence_of(p.slots.offsets, p.slots.count, key);
    const float share = p.slots.mean ? 1.0f / (float)(p.slots.offsets[slot + 1] - p.slots.offsets[slot]) : 1.0f;
    return column < 2 ? p.counts[slot / p.slots.per_row * 2 + column]
                      : p.grads[(slot + 1) * p.slots.width - p.rows.width + column] * share;
}

KERNEL(spread_pooled, SpreadPooled) {
    const i64 width = p.rows.width, given = value_of(p.rows.count) * width;
    fill_ids(p.rows, p.positions);
    FOR_EACH(i, p.rows.count.bound * width) p.rows.values[i] = i < given ? spread_value(p, i / width, i % width) : 0.0f;
}

struct SumRuns { SortedRows rows; float* sums; };

// Leaves each key's sum at the place where its run of the sorted rows starts.
KERNEL(sum_runs, SumRuns) {
    FOR_EACH(i, p.rows.count * p.rows.width) {
        const i64 start = i / p.rows.width;
        if (starts_group(p.rows.order.ids, start)) p.sums[i] = add_group(p.rows, start, i % p.rows.width, 0.0f);
    }
}

struct Push {
    WorkingSet set;
    const i64* ids;
    i64 count;
    const float* sums;
    double rate, initial_squares, bound, threshold, scale;
    const Verdict* verdict;
    Fault fault;
};

// The arithmetic, and `score`, are printed by formulas.rs.
DEVICE void adagrad_row(const Push& p, float* weights, i64 count, float* squares, const float* grads, float scale) {
    const float rate = row_rate((float)p.rate, (float)p.initial_squares, *squares);
    float added = 0.0f;
    for (i64 i = 0; i < count; ++i) {
        const float step = grads[i] * scale;
        weights[i] = row_weight(weights[i], rate, step, (float)p.bound);
        added += step * step;
    }
    *squares = row_squares(*squares, added, (float)(count > 0 ? count : 1));
}

KERNEL(push_rows, Push) {
    if (p.verdict && p.verdict->apply == 0.0) return;
    FOR_EACH(i, p.count) {
        if (!starts_group(p.ids, i)) continue;
        if ((u64)p.ids[i] >= (u64)*p.set.rows) {
            report_fault(p.fault, UNFED_KEY, p.ids[i], *p.set.rows);
            continue;
        }
        const float* pushed = p.sums + i * p.set.pulled;
        if (pushed[0] < 1e-20f) continue;
        float *row = p.set.values + p.ids[i] * (p.set.pulled + STATE_LENGTH), *state = row + p.set.pulled;
        row[0] += pushed[0];
        row[1] += pushed[1];
        state[DELTA_SCORE] += score(pushed[0], pushed[1]);
        state[WAS_PUSHED] = 1.0f;
        const float per_show = (float)p.scale / pushed[0];
        adagrad_row(p, row + 2, 1, state + W_SQUARES, pushed + 2, per_show);
        if (state[HAS_EMBEDX] != 0.0f) adagrad_row(p, row + 3, p.set.pulled - 3, state + X_SQUARES, pushed + 3, per_show);
        else if (score(row[0], row[1]) >= (float)p.threshold) state[HAS_EMBEDX] = 1.0f;
    }
}

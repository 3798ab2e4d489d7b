// Selected rows. Rows of one id are added in their given order, by way of a stable sort.

struct Lookup { const float* table; const i64* ids; Count count; i64 height, width; float* rows; Fault fault; };

KERNEL(look_up_rows, Lookup) {
    const i64 count = value_of(p.count);
    FOR_EACH(i, count) {
        if ((u64)p.ids[i] >= (u64)p.height) report_fault(p.fault, BAD_ID, p.ids[i], p.height);
    }
    FOR_EACH(i, count * p.width) {
        const i64 id = p.ids[i / p.width];
        p.rows[i] = (u64)id < (u64)p.height ? p.table[id * p.width + i % p.width] : 0.0f;
    }
}

// Selected rows that are about to be written: `count` of them, and then padding up to its bound.
struct NewRows { i64* ids; float* values; Count count; i64 width; };

DEVICE void fill_values(const NewRows& rows, const float* from) {
    const i64 given = value_of(rows.count) * rows.width;
    FOR_EACH(i, rows.count.bound * rows.width) rows.values[i] = i < given ? from[i] : 0.0f;
}

struct SelectRows { NewRows rows; const i64* ids; const float* values; i64 height; Fault fault; };

KERNEL(select_rows, SelectRows) {
    const i64 count = value_of(p.rows.count);
    FOR_EACH(i, p.rows.count.bound) {
        const bool is_known = i < count && (u64)p.ids[i] < (u64)p.height;
        if (i < count && !is_known) report_fault(p.fault, BAD_ID, p.ids[i], p.height);
        p.rows.ids[i] = is_known ? p.ids[i] : PADDING;
    }
    fill_values(p.rows, p.values);
}

// Ids, each with the row that it came from. Null `rows` count from 0.
struct Order { i64* ids; i64* rows; };
struct MergeRuns { Order from, to; i64 count, run; };

// Merges neighbouring sorted runs: each id finds its position by searching the other run.
KERNEL(merge_runs, MergeRuns) {
    FOR_EACH(i, p.count) {
        const i64 id = p.from.ids[i], run = i / p.run, other = (run ^ 1) * p.run;
        const i64 left = p.count - other, length = left < p.run ? left : p.run;
        // Equal ids of the earlier run stay in front.
        const i64 passed = ids_before(p.from.ids + other, length, id, run & 1);
        const i64 position = (run & ~1ll) * p.run + i % p.run + passed;
        p.to.ids[position] = id;
        p.to.rows[position] = p.from.rows ? p.from.rows[i] : i;
    }
}

// Padding is no group.
DEVICE bool starts_group(const i64* ids, i64 i) { return ids[i] != PADDING && (i == 0 || ids[i] != ids[i - 1]); }

struct FindGroups { const i64* ids; i64 count; i64* starts; i64* group_count; };

// One block. Lists the position at which each id begins.
KERNEL(find_groups, FindGroups) {
    __shared__ i64 counts[THREADS];
    const i64 each = (p.count + THREADS - 1) / THREADS, start = threadIdx.x * each;
    const i64 end = start + each < p.count ? start + each : p.count;
    i64 own = 0, group = 0;
    for (i64 i = start; i < end; ++i) own += starts_group(p.ids, i);
    counts[threadIdx.x] = own;
    __syncthreads();
    for (u32 earlier = 0; earlier < threadIdx.x; ++earlier) group += counts[earlier];
    for (i64 i = start; i < end; ++i) {
        if (starts_group(p.ids, i)) p.starts[group++] = i;
    }
    if (threadIdx.x == THREADS - 1) *p.group_count = group;
}

struct SortedRows { Order order; i64 count, width; const float* values; };

DEVICE float add_group(const SortedRows& rows, i64 start, i64 column, float sum) {
    for (i64 i = start; i < rows.count && rows.order.ids[i] == rows.order.ids[start]; ++i) {
        sum += rows.values[rows.order.rows[i] * rows.width + column];
    }
    return sum;
}

// The results have as many rows as `rows`: one for each group, and then padding.
struct SumGroups { SortedRows rows; const i64 *starts, *groups; i64* ids; float* sums; };

KERNEL(sum_groups, SumGroups) {
    const i64 width = p.rows.width, groups = *p.groups;
    FOR_EACH(group, p.rows.count) p.ids[group] = group < groups ? p.rows.order.ids[p.starts[group]] : PADDING;
    FOR_EACH(i, p.rows.count * width) {
        p.sums[i] = i / width < groups ? add_group(p.rows, p.starts[i / width], i % width, 0.0f) : 0.0f;
    }
}

// Nothing is added once `raised`, if given, is set.
struct Scatter { SortedRows rows; float* dense; i64 height; const volatile i64* raised; };

KERNEL(scatter_groups, Scatter) {
    if (is_stopped(p.raised)) return;
    const i64 width = p.rows.width;
    FOR_EACH(i, p.rows.count * width) {
        const i64 start = i / width, id = p.rows.order.ids[start];
        if (!starts_group(p.rows.order.ids, start) || (u64)id >= (u64)p.height) continue;
        float* total = p.dense + id * width + i % width;
        *total = add_group(p.rows, start, i % width, *total);
    }
}

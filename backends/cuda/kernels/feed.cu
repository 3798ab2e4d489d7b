// What a graph needs to serve batches of any size and order.

// A number of rows. If it varies, `at` has it, and launches and results are sized for `bound`.
struct Count { const i64* at; i64 bound; };

DEVICE i64 value_of(const Count& count) { return count.at ? *count.at : count.bound; }

// The id of a row of zeros that only fills selected rows up to their bound.
constexpr i64 PADDING = -0x7fffffffffffffffll - 1;

// How many of the sorted ids are below `id` or, `with_equals`, not above it. Ids sort as unsigned numbers, so
// that padding comes after every valid one.
DEVICE i64 ids_before(const i64* ids, i64 count, i64 id, bool with_equals) {
    i64 low = 0, high = count;
    while (low < high) {
        const i64 middle = (low + high) / 2;
        if ((u64)ids[middle] < (u64)id || (with_equals && ids[middle] == id)) low = middle + 1; else high = middle;
    }
    return low;
}

// A row has `units` units of `unit` bytes. `rows` is in pinned memory, and the host has checked it.
struct GatherBatch { const void* data; void* batch; const i64* rows; i64 count, units, unit; };

template <class Unit> DEVICE void gather_units(const GatherBatch& p) {
    FOR_EACH(i, p.count * p.units) ((Unit*)p.batch)[i] = ((const Unit*)p.data)[p.rows[i / p.units] * p.units + i % p.units];
}

KERNEL(gather_batch, GatherBatch) {
    if (p.unit == 16) gather_units<Sixteen>(p);
    else if (p.unit == 4) gather_units<u32>(p);
    else gather_units<u8>(p);
}

// Adding gradients to their totals, and clearing the totals.

// Whether `raised` is given and set. It is in pinned memory, so one thread reads it for its block, which must
// call this together.
DEVICE bool is_stopped(const volatile i64* raised) {
    __shared__ bool is_raised;
    if (threadIdx.x == 0) is_raised = raised && *raised;
    __syncthreads();
    return is_raised;
}

// An entry is a total and its term. Nothing changes once `raised`, if given, is set.
struct Accumulate { Table table; const volatile i64* raised; };

template <class T> DEVICE void accumulate(const Accumulate& p) {
    if (is_stopped(p.raised)) return;
    const Chunk chunk = chunk_of(p.table);
    const Entry& entry = p.table.entries[chunk.entry];
    FOR_CHUNK(i, chunk) ((T*)entry.tensors[0])[i] += ((const T*)entry.tensors[1])[i];
}

KERNEL(accumulate_f32, Accumulate) { accumulate<float>(p); }
KERNEL(accumulate_f64, Accumulate) { accumulate<double>(p); }

// An entry is a tensor of bytes.
KERNEL(clear_bytes, Accumulate) {
    if (is_stopped(p.raised)) return;
    const Chunk chunk = chunk_of(p.table);
    FOR_CHUNK(i, chunk) ((u8*)p.table.entries[chunk.entry].tensors[0])[i] = 0;
}

// An entry is a copy and its original, in 32-bit words.
KERNEL(copy_totals, Table) {
    const Chunk chunk = chunk_of(p);
    const Entry& entry = p.entries[chunk.entry];
    FOR_CHUNK(i, chunk) ((u32*)entry.tensors[0])[i] = ((const u32*)entry.tensors[1])[i];
}

// Selected rows go after the `*start` rows that a total has. A row has `words` 32-bit words.
struct Append { i64* total_ids; u32* totals; const i64* ids; const u32* terms; const i64* start; i64 count, words; };

KERNEL(append_rows, Append) {
    FOR_EACH(i, p.count) p.total_ids[*p.start + i] = p.ids[i];
    FOR_EACH(i, p.count * p.words) p.totals[*p.start * p.words + i] = p.terms[i];
}

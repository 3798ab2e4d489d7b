// Adding gradients to their totals, and clearing the totals.

// An entry is a total and its term. Nothing is added once `raised`, if given, is set.
struct Accumulate { Table table; const volatile i64* raised; };

template <class T> DEVICE void accumulate(const Accumulate& p) {
    __shared__ bool is_stopped;
    if (threadIdx.x == 0) is_stopped = p.raised && *p.raised;
    __syncthreads();
    if (is_stopped) return;
    const Chunk chunk = chunk_of(p.table);
    const Entry& entry = p.table.entries[chunk.entry];
    FOR_CHUNK(i, chunk) ((T*)entry.tensors[0])[i] += ((const T*)entry.tensors[1])[i];
}

KERNEL(accumulate_f32, Accumulate) { accumulate<float>(p); }
KERNEL(accumulate_f64, Accumulate) { accumulate<double>(p); }

// An entry is a tensor of bytes.
KERNEL(clear_bytes, Table) {
    const Chunk chunk = chunk_of(p);
    FOR_CHUNK(i, chunk) ((u8*)p.entries[chunk.entry].tensors[0])[i] = 0;
}

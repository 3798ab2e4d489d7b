// What the standard kernels share. They run in blocks of THREADS.
// Before this file come prelude.cu, numbers.cu, and the constants and the structs Report and Verdict that src/source.rs prints.

#define LARGEST_FLOAT 3.4028234663852886e38

// Combines the values of each group of `lanes` neighbouring threads, in a fixed order, and gives
// the result to all of them. `lanes` is a power of two, and the whole block must call this.
template <class T, class Combine> DEVICE T fold_lanes(T value, i64 lanes, Combine combine) {
    __shared__ T cells[THREADS];
    const u32 thread = threadIdx.x, lane = thread & (u32)(lanes - 1);
    cells[thread] = value;
    __syncthreads();
    for (u32 step = (u32)lanes / 2; step > 0; step /= 2) {
        if (lane < step) cells[thread] = combine(cells[thread], cells[thread + step]);
        __syncthreads();
    }
    const T result = cells[thread - lane];
    __syncthreads();
    return result;
}

template <class T> DEVICE T sum_lanes(T value, i64 lanes) {
    return fold_lanes(value, lanes, [](T a, T b) { return a + b; });
}

// A matrix in which `lanes` threads share each row.
struct Rows { i64 count, width, lanes; };

// A thread past the last row gets no columns, but still takes part in the block's folds.
struct RowShare { i64 row, start, lane, width; bool leads; };

DEVICE RowShare share_of(const Rows& rows) {
    const i64 thread = (i64)blockIdx.x * THREADS + threadIdx.x;
    const i64 row = thread / rows.lanes, lane = thread % rows.lanes;
    const bool exists = row < rows.count;
    return {row, row * rows.width, lane, exists ? rows.width : 0, exists && lane == 0};
}

#define FOR_COLUMNS(i, share, rows) for (i64 i = share.start + share.lane; i < share.start + share.width; i += rows.lanes)

// Many tensors for one launch. Each block takes CHUNK elements of one of them.
struct Entry { void* tensors[4]; i64 count, end_block; };
struct Table { Entry entries[TABLE_ENTRIES]; };
struct Chunk { int entry; i64 first, end; };

DEVICE Chunk chunk_of(const Table& table) {
    int entry = 0;
    while (table.entries[entry].end_block <= (i64)blockIdx.x) ++entry;
    const i64 start = ((i64)blockIdx.x - (entry ? table.entries[entry - 1].end_block : 0)) * CHUNK;
    const i64 count = table.entries[entry].count;
    return {entry, start + threadIdx.x, start + CHUNK < count ? start + CHUNK : count};
}

#define FOR_CHUNK(index, chunk) for (i64 index = chunk.first; index < chunk.end; index += THREADS)

// How many values of `sorted` are below `key` or, `with_equals`, not above it.
DEVICE i64 count_before(const i64* sorted, i64 count, i64 key, bool with_equals) {
    i64 low = 0, high = count;
    while (low < high) {
        const i64 middle = (low + high) / 2;
        if (sorted[middle] < key || (with_equals && sorted[middle] == key)) low = middle + 1; else high = middle;
    }
    return low;
}

// The first position in `sorted` whose value is not below `key`.
DEVICE i64 lower_bound(const i64* sorted, i64 count, i64 key) { return count_before(sorted, count, key, false); }

// Where a kernel reports bad data; see faults.rs. `claim` is in the place's memory. The rest is in
// pinned memory, which every GPU and the host can read.
struct Fault { u32* claim; volatile i64* record; volatile i64* raised; i64 call; };
enum FaultKind { BAD_CLASS = 1, BAD_BINARY_LABEL, BAD_WEIGHT, BAD_ID, UNMERGED_ROWS, DIVISION_BY_ZERO, UNFED_KEY = 20, OTHER_BATCH_SIZE = 40 };

DEVICE void report_fault(const Fault& fault, FaultKind kind, i64 value, i64 limit) {
    if (atomicCAS(fault.claim, 0u, 1u) != 0u) return;
    fault.record[0] = kind;
    fault.record[1] = fault.call;
    fault.record[2] = value;
    fault.record[3] = limit;
    *fault.raised = 1;
    __threadfence_system();
}

struct Copy { const u8* from; u8* to; i64 bytes; };
struct alignas(16) Sixteen { u64 halves[2]; };

KERNEL(copy_bytes, Copy) {
    const i64 wide = ((u64)p.from | (u64)p.to) % 16 == 0 ? p.bytes / 16 : 0;
    FOR_EACH(i, wide) ((Sixteen*)p.to)[i] = ((const Sixteen*)p.from)[i];
    FOR_EACH(i, p.bytes - 16 * wide) p.to[16 * wide + i] = p.from[16 * wide + i];
}

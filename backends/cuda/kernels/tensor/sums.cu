// Sums along an axis. None uses atomics, so the same input always gives the same bits.

// Each block sums a strip of columns over a slab of rows. `sums` has a row for each slab.
struct SumRows { const float* values; float* sums; i64 rows, width, slab_rows; };

KERNEL(sum_rows, SumRows) {
    __shared__ float cells[THREADS];
    const i64 strips = (p.width + STRIP - 1) / STRIP, slab = blockIdx.x / strips;
    const i64 column = blockIdx.x % strips * STRIP + threadIdx.x % STRIP;
    const i64 start = slab * p.slab_rows, end = start + p.slab_rows < p.rows ? start + p.slab_rows : p.rows;
    float sum = 0.0f;
    if (column < p.width) {
        for (i64 row = start + threadIdx.x / STRIP; row < end; row += THREADS / STRIP) {
            sum += p.values[row * p.width + column];
        }
    }
    cells[threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.x >= STRIP || column >= p.width) return;
    for (u32 other = threadIdx.x + STRIP; other < THREADS; other += STRIP) sum += cells[other];
    p.sums[slab * p.width + column] = sum;
}

struct SumColumns { Rows rows; const float* values; float* sums; };

KERNEL(sum_columns, SumColumns) {
    const RowShare share = share_of(p.rows);
    float sum = 0.0f;
    for (i64 i = share.lane; i < share.width; i += p.rows.lanes) sum += p.values[share.start + i];
    sum = sum_lanes(sum, p.rows.lanes);
    if (share.leads) p.sums[share.row] = sum;
}

// `values` has blocks of `len` runs of `inner` elements, and `sums` a run for each block.
struct SumAlong { float* sums; i64 count; const float* values; i64 len, inner; };

KERNEL(sum_along, SumAlong) {
    FOR_EACH(i, p.count) {
        const i64 first = i / p.inner * p.len * p.inner + i % p.inner;
        float sum = 0.0f;
        for (i64 run = 0; run < p.len; ++run) sum += p.values[first + run * p.inner];
        p.sums[i] = sum;
    }
}

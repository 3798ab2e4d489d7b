// What generated kernels are made with; see src/fused. A block takes one tile of the batch after another, and
// has a power of two of threads, at least a warp. Positions count from the start of the tile's first row.
// Every function here must be called by the whole block.

#define WARP 32u
#define ALL_LANES 0xffffffffu

// The pieces from `from` up to `to`, which count from the start of `row`.
struct Tile { i64 row; u32 from, to; };

DEVICE Tile tile_at(i64 first, i64 size, i64 all_pieces, u32 pieces_in_row) {
    const u32 from = (u32)(first % pieces_in_row);
    return {first / pieces_in_row, from, from + (u32)(all_pieces - first < size ? all_pieces - first : size)};
}

#define FOR_TILE(i, tile, piece) for (u32 i = tile.from * (piece) + threadIdx.x; i < tile.to * (piece); i += blockDim.x)

DEVICE float* cell_of_each_warp() {
    __shared__ float cells[THREADS / WARP];
    return cells;
}

template <bool IS_LARGEST> DEVICE float combine(float a, float b) { return IS_LARGEST ? fmaxf(a, b) : a + b; }

// Each result from `begin` up to `end` has `len` terms, which LANES neighbouring threads share. The order of
// the additions is fixed, so the same input always gives the same bits.
template <u32 LANES, bool IS_LARGEST, class Term, class Store>
DEVICE void fold(u32 begin, u32 end, u32 len, Term term, Store store) {
    const u32 lane = threadIdx.x % LANES;
    for (u32 first = begin; first < end; first += blockDim.x / LANES) {
        const u32 i = first + threadIdx.x / LANES;
        // A warp that has no result has nothing to shuffle.
        if (LANES <= WARP && first + threadIdx.x / WARP * WARP / LANES >= end) break;
        float value = IS_LARGEST ? -__uint_as_float(INFINITY_BITS) : 0.0f;
        if (i < end) {
            for (u32 k = lane; k < len; k += LANES) value = combine<IS_LARGEST>(value, term(i, k));
        }
        for (u32 gap = (LANES < WARP ? LANES : WARP) / 2; gap > 0; gap /= 2) {
            value = combine<IS_LARGEST>(value, __shfl_xor_sync(ALL_LANES, value, gap));
        }
        if (LANES > WARP) {
            float* const cell = cell_of_each_warp() + threadIdx.x / WARP;
            if (threadIdx.x % WARP == 0) *cell = value;
            __syncthreads();
            for (u32 warp = 1; lane == 0 && warp < LANES / WARP; ++warp) value = combine<IS_LARGEST>(value, cell[warp]);
            __syncthreads();
        }
        if (lane == 0 && i < end) store(i, value);
    }
}

// Each block has `width` sums in `partials`. This adds them up into the first block's, and returns true in the one
// block that has then done so. The last block of each FAN to arrive adds theirs in order, and goes on to the next
// level. `arrivals` has a counter for each such meeting, which is 0 before and after.
DEVICE bool add_up_blocks(volatile float* partials, u32 width, u32* arrivals) {
    __shared__ bool is_last;
    for (u32 member = blockIdx.x, members = gridDim.x, gap = 1; members > 1; gap *= FAN) {
        const u32 meeting = member / FAN, first = meeting * FAN, count = members - first < FAN ? members - first : FAN;
        __threadfence();
        __syncthreads();
        if (threadIdx.x == 0) {
            is_last = atomicAdd(arrivals + meeting, 1u) == count - 1;
            if (is_last) arrivals[meeting] = 0;
            __threadfence();
        }
        __syncthreads();
        if (!is_last) return false;
        for (u32 column = threadIdx.x; column < width; column += blockDim.x) {
            float sum = 0.0f;
            for (u32 other = first; other < first + count; ++other) sum += partials[(i64)other * gap * width + column];
            partials[(i64)first * gap * width + column] = sum;
        }
        member = meeting;
        members = (members + FAN - 1) / FAN;
        arrivals += members;
    }
    __syncthreads();
    return true;
}

// The matrices from `begin` up to `end`, of M by N results with K terms. `a` and `b` take a matrix, a row and a
// column. A thread keeps SIDE by SIDE sums, which lie far apart, so that neighbouring threads read neighbours.
template <u32 M, u32 N, u32 K, u32 SIDE, class A, class B, class Store>
DEVICE void multiply(u32 begin, u32 end, A a, B b, Store store) {
    constexpr u32 DOWN = (M + SIDE - 1) / SIDE, ACROSS = (N + SIDE - 1) / SIDE;
    for (u32 job = begin * DOWN * ACROSS + threadIdx.x; job < end * DOWN * ACROSS; job += blockDim.x) {
        const u32 matrix = job / (DOWN * ACROSS), top = job / ACROSS % DOWN, left = job % ACROSS;
        float sums[SIDE][SIDE] = {};
        for (u32 k = 0; k < K; ++k) {
            float of_a[SIDE], of_b[SIDE];
#pragma unroll
            for (u32 side = 0; side < SIDE; ++side) {
                of_a[side] = top + side * DOWN < M ? a(matrix, top + side * DOWN, k) : 0.0f;
                of_b[side] = left + side * ACROSS < N ? b(matrix, k, left + side * ACROSS) : 0.0f;
            }
#pragma unroll
            for (u32 sum = 0; sum < SIDE * SIDE; ++sum) sums[sum / SIDE][sum % SIDE] += of_a[sum / SIDE] * of_b[sum % SIDE];
        }
#pragma unroll
        for (u32 sum = 0; sum < SIDE * SIDE; ++sum) {
            const u32 row = top + sum / SIDE * DOWN, column = left + sum % SIDE * ACROSS;
            if (row < M && column < N) store((matrix * M + row) * N + column, sums[sum / SIDE][sum % SIDE]);
        }
    }
}

DEVICE float dot_of_pairs(u32 a, u32 b) {
    return from_bf16((u16)a) * from_bf16((u16)b) + from_bf16((u16)(a >> 16)) * from_bf16((u16)(b >> 16));
}

// A warp adds the product of 16 by 16 and 16 by 8 bf16 numbers to its sums. With g = lane / 4 and t = lane % 4,
// a[r] has columns 2t + 8(r / 2) and the next of row g + 8(r % 2), b[r] has rows 2t + 8r and the next of
// column g, and sums[r] is column 2t + r % 2 of row g + 8(r / 2). That is PTX's layout for this instruction.
DEVICE void multiply_fragments(float (&sums)[4], const u32 (&a)[4], const u32 (&b)[2]) {
#if __CUDA_ARCH__ >= 800
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#else
    const u32 g = threadIdx.x % WARP / 4, t = threadIdx.x % 4;
    for (u32 other = 0; other < 4; ++other) {
        u64 rows[2], columns[2];
        for (u32 half = 0; half < 2; ++half) {
            rows[half] = __shfl_sync(ALL_LANES, (u64)a[half + 2] << 32 | a[half], 4 * g + other);
            columns[half] = __shfl_sync(ALL_LANES, (u64)b[1] << 32 | b[0], 4 * (2 * t + half) + other);
        }
        for (u32 r = 0; r < 4; ++r) {
            const u64 row = rows[r / 2], column = columns[r % 2];
            sums[r] += dot_of_pairs((u32)row, (u32)column) + dot_of_pairs((u32)(row >> 32), (u32)(column >> 32));
        }
    }
#endif
}

// As `multiply`, with the factors rounded to bf16. A warp takes 16 by 8 results at a time.
template <u32 M, u32 N, u32 K, class A, class B, class Store>
DEVICE void multiply_rounded(u32 begin, u32 end, A a, B b, Store store) {
    constexpr u32 DOWN = (M + 15) / 16, ACROSS = (N + 7) / 8;
    const u32 g = threadIdx.x % WARP / 4, t = threadIdx.x % 4;
    for (u32 job = begin * DOWN * ACROSS + threadIdx.x / WARP; job < end * DOWN * ACROSS; job += blockDim.x / WARP) {
        const u32 matrix = job / (DOWN * ACROSS), top = job / ACROSS % DOWN * 16, left = job % ACROSS * 8;
        const auto of_a = [&](u32 row, u32 k) -> u32 { return row < M && k < K ? to_bf16(a(matrix, row, k)) : 0; };
        const auto of_b = [&](u32 k) -> u32 { return left + g < N && k < K ? to_bf16(b(matrix, k, left + g)) : 0; };
        float sums[4] = {};
        for (u32 first = 0; first < K; first += 16) {
            u32 rows[4], columns[2];
#pragma unroll
            for (u32 r = 0; r < 4; ++r) {
                const u32 row = top + g + r % 2 * 8, k = first + 2 * t + r / 2 * 8;
                rows[r] = of_a(row, k) | of_a(row, k + 1) << 16;
                if (r % 2 == 0) columns[r / 2] = of_b(k) | of_b(k + 1) << 16;
            }
            multiply_fragments(sums, rows, columns);
        }
#pragma unroll
        for (u32 r = 0; r < 4; ++r) {
            const u32 row = top + g + r / 2 * 8, column = left + 2 * t + r % 2;
            if (row < M && column < N) store((matrix * M + row) * N + column, sums[r]);
        }
    }
}

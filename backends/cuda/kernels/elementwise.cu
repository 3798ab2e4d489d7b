// Copies, activations and arithmetic. Comparisons are written so that NaN passes through.

struct Copy { const u8* from; u8* to; i64 bytes; };
struct alignas(16) Sixteen { u64 halves[2]; };

KERNEL(copy_bytes, Copy) {
    const i64 wide = ((u64)p.from | (u64)p.to) % 16 == 0 ? p.bytes / 16 : 0;
    FOR_EACH(i, wide) ((Sixteen*)p.to)[i] = ((const Sixteen*)p.from)[i];
    FOR_EACH(i, p.bytes - 16 * wide) p.to[16 * wide + i] = p.from[16 * wide + i];
}

// As on the CPU, tiny results become 0, which keeps gradients out of the denormal range.
DEVICE float exp_of_negative(float x) { return x < -50.0f ? 0.0f : expf(x); }

DEVICE float logistic(float x) {
    const float small = exp_of_negative(-fabsf(x));
    return (x < 0.0f ? small : 1.0f) / (1.0f + small);
}

struct Unary { float* values; i64 count; };

KERNEL(relu_forward, Unary) { FOR_EACH(i, p.count) p.values[i] = p.values[i] < 0.0f ? 0.0f : p.values[i]; }
KERNEL(tanh_forward, Unary) { FOR_EACH(i, p.count) p.values[i] = tanhf(p.values[i]); }
KERNEL(sigmoid_forward, Unary) { FOR_EACH(i, p.count) p.values[i] = logistic(p.values[i]); }

struct Scale { float* values; i64 count; double factor; };

KERNEL(scale_values, Scale) { FOR_EACH(i, p.count) p.values[i] *= (float)p.factor; }

// `other` has `other_count` elements: as many as `values`, one row's, or one for each row.
struct Binary { float* values; i64 count; const float* other; i64 other_count; };

KERNEL(relu_backward, Binary) { FOR_EACH(i, p.count) p.values[i] = p.other[i] <= 0.0f ? 0.0f : p.values[i]; }
KERNEL(tanh_backward, Binary) { FOR_EACH(i, p.count) p.values[i] *= 1.0f - p.other[i] * p.other[i]; }
KERNEL(sigmoid_backward, Binary) {
    FOR_EACH(i, p.count) p.values[i] = p.values[i] * p.other[i] * (1.0f - p.other[i]);
}

KERNEL(add_repeated, Binary) { FOR_EACH(i, p.count) p.values[i] += p.other[i % p.other_count]; }
KERNEL(mul_repeated, Binary) { FOR_EACH(i, p.count) p.values[i] *= p.other[i % p.other_count]; }
KERNEL(repeat_to, Binary) { FOR_EACH(i, p.count) p.values[i] = p.other[i % p.other_count]; }

KERNEL(scale_rows, Binary) {
    const i64 width = p.count / p.other_count;
    FOR_EACH(i, p.count) p.values[i] *= p.other[i / width];
}

KERNEL(repeat_columns, Binary) {
    const i64 width = p.count / p.other_count;
    FOR_EACH(i, p.count) p.values[i] = p.other[i / width];
}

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

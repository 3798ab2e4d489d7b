// What comes before and after cuBLAS's products.

// In the order of `Format` in ops/tensor/factors.rs.
enum Format { AS_IT_IS, ROUNDED, HALVES };

// Copies runs of `len` numbers, which start where `runs` says, to runs of `chunks` times 8. A thread takes 8.
struct Packing { const float* from; void* to; i64 count, len, chunks; Walk runs; };
struct Packings { Packing factors[2]; i64 format; };
struct alignas(16) EightHalves { u16 halves[8]; };

KERNEL(pack_factors, Packings) {
    for (int side = 0; side < 2; ++side) {
        const Packing& factor = p.factors[side];
        FOR_EACH(chunk, factor.count) {
            const i64 first = chunk % factor.chunks * 8;
            const float* run = factor.from + position_of(factor.runs, chunk / factor.chunks);
            EightHalves rounded;
#pragma unroll
            for (int i = 0; i < 8; ++i) {
                const float value = first + i < factor.len ? run[first + i] : 0.0f;
                rounded.halves[i] = to_bf16(value);
                if (p.format != HALVES) ((float*)factor.to)[8 * chunk + i] = p.format == ROUNDED ? from_bf16(rounded.halves[i]) : value;
            }
            if (p.format == HALVES) ((EightHalves*)factor.to)[chunk] = rounded;
        }
    }
}

// What no epilogue has done. `bias` and `saved` may be null.
struct Finish { float* values; i64 count; const float* bias; const float* saved; i64 width, has_relu; };

KERNEL(finish_product, Finish) {
    FOR_EACH(i, p.count) {
        const float value = p.bias ? p.values[i] + p.bias[i % p.width] : p.values[i];
        p.values[i] = (p.has_relu && value < 0.0f) || (p.saved && p.saved[i] <= 0.0f) ? 0.0f : value;
    }
}

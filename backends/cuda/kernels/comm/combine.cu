// Element-wise reductions over places, in place order and with the CPU's rules for each dtype.

enum Reduction { SUM, MEAN, MIN, MAX };

// A target may be one of the sources. The mean divides by `divisor`.
struct Combine {
    const void* sources[MAX_PLACES];
    void* targets[MAX_PLACES];
    i64 source_count, target_count, count, reduction, divisor;
};

// NVRTC comes without the headers for halves.
DEVICE float from_f16(u16 half) {
    const u32 sign = (u32)(half & 0x8000u) << 16, rest = half & 0x7fffu;
    if (rest >= 0x7c00u) return __uint_as_float(sign | INFINITY_BITS | (rest & 0x3ffu) << 13);
    if (rest >= 0x400u) return __uint_as_float(sign | ((rest << 13) + (112u << 23)));
    return __uint_as_float(sign | __float_as_uint((float)rest / 16777216.0f));
}

DEVICE u16 to_f16(float value) {
    const u32 sign = __float_as_uint(value) >> 16 & 0x8000u;
    const float size = fabsf(value);
    if (size != size) return sign | 0x7e00u;
    if (size >= 65520.0f) return sign | 0x7c00u;
    if (size < 1.0f / 16384.0f) return sign | (u32)rintf(size * 16777216.0f);
    return sign | round_off(__float_as_uint(size) - (112u << 23), 13);
}

// Once met, NaN wins.
template <class T> DEVICE T extreme(i64 reduction, T a, T b) {
    return (reduction == MIN ? a <= b : a >= b) || a != a ? a : b;
}

template <class T, class Widen, class Narrow> DEVICE void combine_floats(const Combine& p, Widen widen, Narrow narrow) {
    FOR_EACH(i, p.count) {
        auto running = widen(((const T*)p.sources[0])[i]);
        for (int source = 1; source < p.source_count; ++source) {
            const auto value = widen(((const T*)p.sources[source])[i]);
            running = p.reduction <= MEAN ? running + value : extreme(p.reduction, running, value);
        }
        const T result = narrow(p.reduction == MEAN ? running / (decltype(running))p.divisor : running);
        for (int target = 0; target < p.target_count; ++target) ((T*)p.targets[target])[i] = result;
    }
}

// Sums quotients and remainders apart, so that nothing overflows, and rounds towards zero.
template <class T> DEVICE i64 integer_mean(const Combine& p, i64 i) {
    i64 quotient = 0, remainder = 0;
    for (int source = 0; source < p.source_count; ++source) {
        const i64 value = ((const T*)p.sources[source])[i];
        quotient += value / p.divisor;
        remainder += value % p.divisor;
    }
    quotient += remainder / p.divisor;
    remainder %= p.divisor;
    return quotient - (quotient > 0 && remainder < 0) + (quotient < 0 && remainder > 0);
}

template <class T> DEVICE void combine_integers(const Combine& p) {
    FOR_EACH(i, p.count) {
        i64 running = p.reduction == MEAN ? integer_mean<T>(p, i) : ((const T*)p.sources[0])[i];
        for (int source = 1; p.reduction != MEAN && source < p.source_count; ++source) {
            const i64 value = ((const T*)p.sources[source])[i];
            running = p.reduction == SUM ? (i64)((u64)running + (u64)value) : extreme(p.reduction, running, value);
        }
        for (int target = 0; target < p.target_count; ++target) ((T*)p.targets[target])[i] = (T)running;
    }
}

KERNEL(combine_f16, Combine) {
    combine_floats<u16>(p, [](u16 x) { return from_f16(x); }, [](float x) { return to_f16(x); });
}
KERNEL(combine_bf16, Combine) {
    combine_floats<u16>(p, [](u16 x) { return from_bf16(x); }, [](float x) { return to_bf16(x); });
}
KERNEL(combine_f32, Combine) { combine_floats<float>(p, [](float x) { return x; }, [](float x) { return x; }); }
KERNEL(combine_f64, Combine) { combine_floats<double>(p, [](double x) { return x; }, [](double x) { return x; }); }
KERNEL(combine_i32, Combine) { combine_integers<int>(p); }
KERNEL(combine_i64, Combine) { combine_integers<i64>(p); }

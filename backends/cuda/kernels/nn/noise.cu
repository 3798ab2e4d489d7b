// Random numbers, which are hashed as dropout's masks are.

// In the order of `Distribution` in the ops.
enum Distribution { DRAW_UNIFORM, DRAW_NORMAL, DRAW_BERNOULLI };

DEVICE float uniform_draw(u64 row_key, u32 column) { return (float)draw(row_key, column) / 16777216.0f; }

struct Noise { float* values; i64 count; const u64* position; i64 width, field; u64 key; i64 distribution; };

KERNEL(draw_noise, Noise) {
    FOR_EACH(i, p.count) {
        const u64 row_key = mix(p.key, p.position[p.field] + i / p.width);
        const u32 column = (u32)(i % p.width);
        const float first = uniform_draw(row_key, column);
        if (p.distribution == DRAW_UNIFORM) p.values[i] += first - 0.5f;
        else if (p.distribution == DRAW_BERNOULLI) p.values[i] = first < p.values[i] ? 1.0f : 0.0f;
        else p.values[i] += sqrtf(-2.0f * logf(1.0f - first)) * cosf(6.2831855f * uniform_draw(mix(row_key, 0), column));
    }
}

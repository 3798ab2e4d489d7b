// Pooling each sequence to one row, and spreading that row's gradient back.

// `offsets` bound each sequence's entries. `pooled` has a row for each sequence.
struct Pool { float* entries; float* pooled; const i64 *sequences, *offsets; i64 width, mean; };

KERNEL(pool_sequences, Pool) {
    FOR_EACH(i, *p.sequences * p.width) {
        const i64 start = p.offsets[i / p.width], end = p.offsets[i / p.width + 1];
        float sum = 0.0f;
        for (i64 entry = start; entry < end; ++entry) sum += p.entries[entry * p.width + i % p.width];
        p.pooled[i] = p.mean && end > start ? sum / (float)(end - start) : sum;
    }
}

KERNEL(spread_sequences, Pool) {
    FOR_EACH(i, *p.sequences * p.width) {
        const i64 start = p.offsets[i / p.width], end = p.offsets[i / p.width + 1];
        const float value = p.pooled[i] / (p.mean ? (float)(end - start) : 1.0f);
        for (i64 entry = start; entry < end; ++entry) p.entries[entry * p.width + i % p.width] = value;
    }
}

// Dropout, with the CPU's random numbers, and the position that they follow: rows, then updates.

// The last four fields are those of `Masks` in the ops.
struct Dropout { float* values; i64 count; const u64* position; i64 width, field; u64 key, threshold; double scale; };

KERNEL(drop_elements, Dropout) {
    FOR_EACH(i, p.count) {
        const u64 row_key = mix(p.key, p.position[p.field] + i / p.width);
        p.values[i] *= draw(row_key, (u32)(i % p.width)) < p.threshold ? 0.0f : (float)p.scale;
    }
}

struct Fill { i64* values; i64 count, value; };

KERNEL(fill_integers, Fill) { FOR_EACH(i, p.count) p.values[i] = p.value; }

// Adds the rows of the first `places`, or with null `counts` an update. Nothing once `raised`, if given, is set.
struct Advance { u64* position; i64 count; const u64* counts; i64 places; const volatile i64* raised; };

KERNEL(advance_position, Advance) {
    if (threadIdx.x != 0 || (p.raised && *p.raised)) return;
    if (!p.counts) p.position[POSITION_UPDATES] += 1;
    for (i64 place = 0; place < p.places; ++place) p.position[POSITION_ROWS] += p.counts[place];
}

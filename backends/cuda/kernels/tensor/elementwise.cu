// Copies, and ops that write each element of their output on its own.

// `formula` picks an op in `map_formula`, which formulas.rs prints. `second` is null for an op with one input.
struct Map { float* values; i64 count; const float* second; i64 formula; double settings[SETTINGS]; };

KERNEL(map_elements, Map) {
    FOR_EACH(i, p.count) map_formula(p.formula, p.values[i], p.second ? p.second[i] : 0.0f, p.settings);
}

// `other` has `other_count` elements: one row's, or one for each row.
struct Binary { float* values; i64 count; const float* other; i64 other_count; };

KERNEL(repeat_to, Binary) { FOR_EACH(i, p.count) p.values[i] = p.other[i % p.other_count]; }

KERNEL(scale_rows, Binary) {
    const i64 width = p.count / p.other_count;
    FOR_EACH(i, p.count) p.values[i] *= p.other[i / width];
}

KERNEL(repeat_columns, Binary) {
    const i64 width = p.count / p.other_count;
    FOR_EACH(i, p.count) p.values[i] = p.other[i / width];
}

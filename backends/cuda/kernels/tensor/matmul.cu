// Products of stacks of small matrices.

// Each factor's strides go down its rows and along its columns, as the product takes it.
struct Stacks { float* products; i64 count; const float* a; const float* b; i64 rows, inner, columns, a_strides[2], b_strides[2]; };

KERNEL(multiply_stacks, Stacks) {
    FOR_EACH(i, p.count) {
        const i64 matrix = i / (p.rows * p.columns);
        const float* a = p.a + matrix * p.rows * p.inner + i / p.columns % p.rows * p.a_strides[0];
        const float* b = p.b + matrix * p.inner * p.columns + i % p.columns * p.b_strides[1];
        float sum = 0.0f;
        for (i64 k = 0; k < p.inner; ++k) sum += a[k * p.a_strides[1]] * b[k * p.b_strides[0]];
        p.products[i] = sum;
    }
}

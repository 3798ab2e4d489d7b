// Activations and arithmetic. Comparisons are written so that NaN passes through.

// As on the CPU, tiny results become 0, which keeps gradients out of the denormal range.
DEVICE float exp_of_negative(float x) { return x < -50.0f ? 0.0f : expf(x); }

DEVICE float logistic(float x) {
    const float small = exp_of_negative(-fabsf(x));
    return (x < 0.0f ? small : 1.0f) / (1.0f + small);
}

DEVICE float normal_below(float x) { return 0.5f * erfcf(-0.70710678f * x); }

// The tanh form of GELU is x * logistic(gelu_logit(x)).
#define GELU_LINEAR 1.59576912f
#define GELU_CUBIC (0.044715f * GELU_LINEAR)
DEVICE float gelu_logit(float x) { return x * (GELU_LINEAR + GELU_CUBIC * x * x); }

// In the order of `FUNCTIONS` in ops/tensor/elementwise.rs. `a` and `b` are the op's attributes.
enum Function { RELU, TANH, SIGMOID, EXP, SQRT, RECIPROCAL, LOG, ABS, ERF, GELU, GELU_TANH, LEAKY_RELU, CLIP };
struct Map { float* values; i64 count; const float* saved; i64 function; double a, b; };

DEVICE float value_at(i64 function, float x, float a, float b) {
    switch (function) {
        case RELU: return x < 0.0f ? 0.0f : x;
        case TANH: return tanhf(x);
        case SIGMOID: return logistic(x);
        case EXP: return expf(x);
        case SQRT: return sqrtf(x);
        case RECIPROCAL: return 1.0f / x;
        case LOG: return logf(x);
        case ABS: return fabsf(x);
        case ERF: return erff(x);
        case GELU: return x * normal_below(x);
        case GELU_TANH: return x * logistic(gelu_logit(x));
        case LEAKY_RELU: return x < 0.0f ? x * a : x;
        default: return (x < a ? a : x) > b ? b : x < a ? a : x;
    }
}

// `x` is the output up to RECIPROCAL, and from there on the input.
DEVICE float gradient_at(i64 function, float grad, float x, float a, float b) {
    switch (function) {
        case RELU: return x <= 0.0f ? 0.0f : grad;
        case TANH: return grad * (1.0f - x * x);
        case SIGMOID: return grad * x * (1.0f - x);
        case EXP: return grad * x;
        case SQRT: return grad / (2.0f * x);
        case RECIPROCAL: return -grad * x * x;
        case LOG: return grad / x;
        case ABS: return x == 0.0f ? 0.0f : x < 0.0f ? -grad : grad;
        case ERF: return grad * 1.12837917f * exp_of_negative(-x * x);
        case GELU: return grad * (normal_below(x) + x * 0.39894228f * exp_of_negative(-0.5f * x * x));
        case GELU_TANH: {
            const float share = logistic(gelu_logit(x));
            return grad * (share + x * share * (1.0f - share) * (GELU_LINEAR + 3.0f * GELU_CUBIC * x * x));
        }
        case LEAKY_RELU: return x <= 0.0f ? grad * a : grad;
        default: return x < a || x > b ? 0.0f : grad;
    }
}

KERNEL(map_forward, Map) { FOR_EACH(i, p.count) p.values[i] = value_at(p.function, p.values[i], p.a, p.b); }
KERNEL(map_backward, Map) {
    FOR_EACH(i, p.count) p.values[i] = gradient_at(p.function, p.values[i], p.saved[i], p.a, p.b);
}

struct Scale { float* values; i64 count; double factor; };

KERNEL(scale_values, Scale) { FOR_EACH(i, p.count) p.values[i] *= (float)p.factor; }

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

// Arithmetic with broadcasting, comparisons and casts.

// In the order of `DType::ALL`.
enum DType { F16, BF16, F32, F64, I32, I64, BOOL };

DEVICE bool is_float(i64 dtype) { return dtype <= F64; }

DEVICE double load_float(const void* values, i64 i, i64 dtype) {
    switch (dtype) {
        case F16: return from_f16(((const u16*)values)[i]);
        case BF16: return from_bf16(((const u16*)values)[i]);
        case F32: return ((const float*)values)[i];
        default: return ((const double*)values)[i];
    }
}

DEVICE i64 load_integer(const void* values, i64 i, i64 dtype) {
    return dtype == I32 ? ((const int*)values)[i] : dtype == I64 ? ((const i64*)values)[i] : ((const u8*)values)[i] != 0;
}

template <class T> DEVICE void store(void* values, i64 i, i64 dtype, T value) {
    switch (dtype) {
        case F16: ((u16*)values)[i] = to_f16((float)value); break;
        case BF16: ((u16*)values)[i] = to_bf16((float)value); break;
        case F32: ((float*)values)[i] = (float)value; break;
        case F64: ((double*)values)[i] = (double)value; break;
        case I32: ((int*)values)[i] = (int)(i64)value; break;
        case I64: ((i64*)values)[i] = (i64)value; break;
        default: ((u8*)values)[i] = value != 0;
    }
}

// Rounds toward 0, within `-largest - 1` and `largest`. NaN becomes 0.
DEVICE i64 saturate(double value, i64 largest) {
    if (value != value) return 0;
    return value >= (double)largest ? largest : value <= (double)(-largest - 1) ? -largest - 1 : (i64)value;
}

struct Cast { void* to; i64 count; const void* from; i64 from_dtype, to_dtype; };

KERNEL(cast_elements, Cast) {
    FOR_EACH(i, p.count) {
        if (!is_float(p.from_dtype)) {
            store(p.to, i, p.to_dtype, load_integer(p.from, i, p.from_dtype));
        } else if (p.to_dtype == I32 || p.to_dtype == I64) {
            const i64 largest = p.to_dtype == I32 ? 0x7fffffffll : 0x7fffffffffffffffll;
            store(p.to, i, p.to_dtype, saturate(load_float(p.from, i, p.from_dtype), largest));
        } else {
            store(p.to, i, p.to_dtype, load_float(p.from, i, p.from_dtype));
        }
    }
}

// This and `Operation` are in the order of ops/tensor/arithmetic.rs.
enum Comparison { EQUAL, LESS, LESS_OR_EQUAL };
struct Compare { u8* results; i64 count; const void* a; const void* b; i64 comparison, dtype; };

template <class T> DEVICE bool holds(i64 comparison, T a, T b) {
    return comparison == EQUAL ? a == b : comparison == LESS ? a < b : a <= b;
}

KERNEL(compare_elements, Compare) {
    FOR_EACH(i, p.count) {
        p.results[i] = is_float(p.dtype) ? holds(p.comparison, load_float(p.a, i, p.dtype), load_float(p.b, i, p.dtype))
                                         : holds(p.comparison, load_integer(p.a, i, p.dtype), load_integer(p.b, i, p.dtype));
    }
}

// For `f32`, `operation` picks an op in `arithmetic_formula`, which formulas.rs prints.
enum Operation { ADD, SUB, MUL, DIV, MINIMUM, MAXIMUM, BITWISE_AND };
struct Arithmetic { void* values; i64 count; const void* other; i64 operation, dtype; Walk walk; Fault fault; };

// Unsigned arithmetic wraps around.
DEVICE i64 operate_integers(i64 operation, i64 a, i64 b) {
    switch (operation) {
        case ADD: return (u64)a + (u64)b;
        case SUB: return (u64)a - (u64)b;
        case MUL: return (u64)a * (u64)b;
        case BITWISE_AND: return a & b;
        case DIV: return b == 0 ? 0 : b == -1 ? (i64)(0 - (u64)a) : a / b;
        default: return extreme(operation == MINIMUM ? MIN : MAX, a, b);
    }
}

KERNEL(float_arithmetic, Arithmetic) {
    float* values = (float*)p.values;
    FOR_EACH(i, p.count) arithmetic_formula(p.operation, values[i], ((const float*)p.other)[position_of(p.walk, i)]);
}

KERNEL(integer_arithmetic, Arithmetic) {
    FOR_EACH(i, p.count) {
        const i64 a = load_integer(p.values, i, p.dtype), b = load_integer(p.other, position_of(p.walk, i), p.dtype);
        if (p.operation == DIV && b == 0) report_fault(p.fault, DIVISION_BY_ZERO, a, 0);
        store(p.values, i, p.dtype, operate_integers(p.operation, a, b));
    }
}

// The arithmetic that standard and generated kernels share: bf16, and the CPU's random numbers.

// Drops the low `bits` bits, rounding to the nearest and ties to even.
DEVICE u32 round_off(u32 value, int bits) { return (value + (1u << (bits - 1)) - 1 + (value >> bits & 1)) >> bits; }

DEVICE float from_bf16(u16 half) { return __uint_as_float((u32)half << 16); }
DEVICE u16 to_bf16(float value) { return value != value ? 0x7fc0u : round_off(__float_as_uint(value), 16); }

DEVICE u64 mix(u64 key, u64 value) {
    u64 x = key + (value + 1) * 0x9e3779b97f4a7c15ull;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ull;
    x = (x ^ x >> 27) * 0x94d049bb133111ebull;
    return x ^ x >> 31;
}

DEVICE u32 draw(u64 row_key, u32 column) {
    u32 x = (u32)row_key + column * 0x9e3779b9u;
    x = (x ^ x >> 16) * 0x85ebca6bu ^ (u32)(row_key >> 32);
    x = (x ^ x >> 13) * 0xc2b2ae35u;
    return (x ^ x >> 16) * 0x85ebca6bu >> 8;
}

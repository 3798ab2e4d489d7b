// Ops that move elements of any `size` in bytes without looking at them.

// As `Walk` in the backend's API: innermost loop first, and the last has no end.
struct Loop { i64 len, stride; };
struct Walk { i64 offset, count; Loop loops[MAX_LOOPS]; };

DEVICE i64 position_of(const Walk& walk, i64 index) {
    i64 position = walk.offset;
    for (int loop = 0; loop + 1 < walk.count; ++loop) {
        position += index % walk.loops[loop].len * walk.loops[loop].stride;
        index /= walk.loops[loop].len;
    }
    return position + index * walk.loops[walk.count - 1].stride;
}

DEVICE void move_element(void* to, i64 at, const void* from, i64 index, i64 size) {
    switch (size) {
        case 1: ((u8*)to)[at] = ((const u8*)from)[index]; break;
        case 2: ((u16*)to)[at] = ((const u16*)from)[index]; break;
        case 4: ((u32*)to)[at] = ((const u32*)from)[index]; break;
        default: ((u64*)to)[at] = ((const u64*)from)[index];
    }
}

struct Strided { void* dense; i64 count; void* other; i64 size; Walk walk; };

KERNEL(read_strided, Strided) { FOR_EACH(i, p.count) move_element(p.dense, i, p.other, position_of(p.walk, i), p.size); }
KERNEL(write_strided, Strided) { FOR_EACH(i, p.count) move_element(p.other, position_of(p.walk, i), p.dense, i, p.size); }

struct Select { void* values; i64 count; const void* others; const u8* conditions; i64 size; };

KERNEL(select_elements, Select) {
    FOR_EACH(i, p.count) {
        if (!p.conditions[i]) move_element(p.values, i, p.others, i, p.size);
    }
}

struct WrapIds { i64* ids; i64 count; const void* given; i64 size, height; Fault fault; };

KERNEL(wrap_ids, WrapIds) {
    FOR_EACH(i, p.count) {
        const i64 given = p.size == 4 ? ((const int*)p.given)[i] : ((const i64*)p.given)[i];
        const i64 id = given < 0 ? given + p.height : given;
        const bool is_known = (u64)id < (u64)p.height;
        if (!is_known) report_fault(p.fault, BAD_ID, given, p.height);
        p.ids[i] = is_known ? id : 0;
    }
}

// Each block of the whole has `len` runs of `inner` elements, and each block of the part a run for each id.
struct Entries { void* to; i64 count; const void* from; const i64* ids; i64 id_count, len, inner, size; Fault fault; };

DEVICE bool is_known_id(const Entries& p, i64 id) {
    if ((u64)id >= (u64)p.len) report_fault(p.fault, BAD_ID, id, p.len);
    return (u64)id < (u64)p.len;
}

KERNEL(take_entries, Entries) {
    FOR_EACH(i, p.count) {
        const i64 run = i / p.inner, id = p.ids[run % p.id_count];
        if (!is_known_id(p, id)) continue;
        move_element(p.to, i, p.from, (run / p.id_count * p.len + id) * p.inner + i % p.inner, p.size);
    }
}

// A thread takes one column of one block of the whole, which starts as zeros, so no sum needs atomics.
KERNEL(return_entries, Entries) {
    FOR_EACH(i, p.count / p.len) {
        float* sums = (float*)p.to + i / p.inner * p.len * p.inner + i % p.inner;
        const float* grads = (const float*)p.from + i / p.inner * p.id_count * p.inner + i % p.inner;
        for (i64 run = 0; run < p.id_count; ++run) {
            if (is_known_id(p, p.ids[run])) sums[p.ids[run] * p.inner] += grads[run * p.inner];
        }
    }
}

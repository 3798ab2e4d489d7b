// A place's rows, into and out of a value that holds all rows of the batch. Sizes count 32-bit words.

struct WholeBatch {
    u32* to;
    i64 words;
    const u32* from;
    const i64* counts;  // Each place's number of rows, through all ranks.
    i64 members, member, own_rows, all_rows, row_words;
    Fault fault;
};

// Where the place's rows start among all. Negative if the batch has another size than the program's.
DEVICE i64 first_own_word(const WholeBatch& p) {
    i64 first = 0, found = 0;
    for (i64 member = 0; member < p.members; ++member) {
        if (member == p.member) first = found;
        found += p.counts[member];
    }
    if (found == p.all_rows && first >= 0 && first <= p.all_rows - p.own_rows) return first * p.row_words;
    report_fault(p.fault, OTHER_BATCH_SIZE, found, p.all_rows);
    return -1;
}

KERNEL(place_rows, WholeBatch) {
    const i64 first = first_own_word(p), end = first < 0 ? 0 : first + p.own_rows * p.row_words;
    FOR_EACH(i, p.words) p.to[i] = i >= first && i < end ? p.from[i - first] : 0u;
}

KERNEL(own_rows, WholeBatch) {
    const i64 first = first_own_word(p);
    FOR_EACH(i, p.words) p.to[i] = first < 0 ? 0u : p.from[first + i];
}

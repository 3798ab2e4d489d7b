// The optimizers. The verdict and the rate are read from device memory, so a replayed graph sees
// the current ones.

// `kind` picks a rule in `rule_constants` and `rule_update`, which formulas.rs prints.
struct Rule { i64 kind; double settings[RULE_SETTINGS]; const Verdict* verdict; const float* rate; };

struct Step { float factor, constants[RULE_CONSTANTS]; };

// One thread works the step out for its block, which must call this together.
DEVICE Step step_of(const Rule& rule) {
    __shared__ Step step;
    if (threadIdx.x == 0) {
        step.factor = (float)rule.verdict->factor;
        rule_constants(rule.kind, *rule.rate, rule.verdict->updates, rule.settings, step.constants);
    }
    __syncthreads();
    return step;
}

// `tensors` are the gradient, the parameter and the rule's state.
DEVICE void update(i64 kind, const Step& step, void* const* tensors, i64 i, float grad) {
    rule_update(kind, step.constants, tensors + 1, i, grad);
}

struct DenseUpdate { Table table; Rule rule; };

KERNEL(update_dense, DenseUpdate) {
    if (p.rule.verdict->apply == 0.0) return;
    const Step step = step_of(p.rule);
    const Chunk chunk = chunk_of(p.table);
    const Entry& entry = p.table.entries[chunk.entry];
    FOR_CHUNK(i, chunk) update(p.rule.kind, step, entry.tensors, i, ((const float*)entry.tensors[0])[i] * step.factor);
}

// `count` is the number of elements to visit: the parameter's, or the gradient's.
struct SparseUpdate { void* tensors[4]; const i64* ids; i64 rows, height, width, count, visits_all_rows; Rule rule; Fault fault; };

KERNEL(update_sparse, SparseUpdate) {
    if (p.rule.verdict->apply == 0.0) return;
    const Step step = step_of(p.rule);
    const float* grads = (const float*)p.tensors[0];
    FOR_EACH(row, p.rows - 1) {
        if (p.ids[row + 1] != PADDING && (u64)p.ids[row] >= (u64)p.ids[row + 1]) report_fault(p.fault, UNMERGED_ROWS, 0, 0);
    }
    FOR_EACH(i, p.count) {
        const i64 row = i / p.width, column = i % p.width;
        if (p.visits_all_rows) {
            const i64 found = ids_before(p.ids, p.rows, row, false);
            const bool is_selected = found < p.rows && p.ids[found] == row;
            update(p.rule.kind, step, p.tensors, i, is_selected ? grads[found * p.width + column] * step.factor : 0.0f);
        } else if ((u64)p.ids[row] >= (u64)p.height) {
            if (p.ids[row] != PADDING) report_fault(p.fault, BAD_ID, p.ids[row], p.height);
        } else {
            update(p.rule.kind, step, p.tensors, p.ids[row] * p.width + column, grads[i] * step.factor);
        }
    }
}

// The optimizers. The verdict and the rate are read from device memory, so a replayed graph sees
// the current ones.

enum RuleKind { SGD, MOMENTUM, ADAGRAD, ADAM };

// `first` and `second` are the momentum, or Adam's betas.
struct Rule {
    i64 kind;
    double first, second, epsilon, coupled_decay, decoupled_decay;
    const Verdict* verdict;
    const float* rate;
};

struct Step { float factor, rate, unbias, shrink, first, second, fresh1, fresh2, epsilon, decay; };

// One thread works the step out for its block, which must call this together.
DEVICE Step step_of(const Rule& rule) {
    __shared__ Step step;
    if (threadIdx.x == 0) {
        const double rate = *rule.rate, number = rule.verdict->updates;
        const bool is_adam = rule.kind == ADAM;
        step = {
            (float)rule.verdict->factor,
            (float)(is_adam ? rate / (1.0 - pow(rule.first, number)) : rate),
            (float)(is_adam ? 1.0 / sqrt(1.0 - pow(rule.second, number)) : 1.0),
            (float)(1.0 - rate * rule.decoupled_decay),
            (float)rule.first,
            (float)rule.second,
            (float)(1.0 - rule.first),
            (float)(1.0 - rule.second),
            (float)rule.epsilon,
            (float)rule.coupled_decay,
        };
    }
    __syncthreads();
    return step;
}

// The CPU keeps values out of the denormal range in the same two ways.
DEVICE float flush(float value) { return fabsf(value) < 1e-30f ? 0.0f : value; }
DEVICE float square(float value) { return fabsf(value) < 1e-17f ? 0.0f : value * value; }

// `tensors` are the gradient, the parameter and the rule's state.
DEVICE void update(i64 kind, const Step& step, void* const* tensors, i64 i, float grad) {
    float *weights = (float*)tensors[1], *firsts = (float*)tensors[2], *seconds = (float*)tensors[3];
    const float weight = weights[i];
    grad += step.decay * weight;
    if (kind == SGD) {
        weights[i] = flush(weight - step.rate * grad);
    } else if (kind == MOMENTUM) {
        const float velocity = firsts[i] = flush(step.first * firsts[i] + grad);
        weights[i] = flush(weight - step.rate * velocity);
    } else if (kind == ADAGRAD) {
        const float squares = firsts[i] += square(grad);
        weights[i] = flush(weight - step.rate * grad / (sqrtf(squares) + step.epsilon));
    } else {
        const float first = flush(firsts[i] + step.fresh1 * (grad - firsts[i]));
        const float second = flush(step.second * seconds[i] + step.fresh2 * square(grad));
        firsts[i] = first;
        seconds[i] = second;
        weights[i] = flush(weight * step.shrink - step.rate * first / (sqrtf(second) * step.unbias + step.epsilon));
    }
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
struct SparseUpdate { void* tensors[4]; const i64* ids; i64 rows, width, count, visits_all_rows; Rule rule; Fault fault; };

KERNEL(update_sparse, SparseUpdate) {
    if (p.rule.verdict->apply == 0.0) return;
    const Step step = step_of(p.rule);
    const float* grads = (const float*)p.tensors[0];
    FOR_EACH(row, p.rows - 1) {
        if (p.ids[row] >= p.ids[row + 1]) report_fault(p.fault, UNMERGED_ROWS, 0, 0);
    }
    FOR_EACH(i, p.count) {
        const i64 row = i / p.width, column = i % p.width;
        if (p.visits_all_rows) {
            const i64 found = lower_bound(p.ids, p.rows, row);
            const bool is_selected = found < p.rows && p.ids[found] == row;
            update(p.rule.kind, step, p.tensors, i, is_selected ? grads[found * p.width + column] * step.factor : 0.0f);
        } else {
            update(p.rule.kind, step, p.tensors, p.ids[row] * p.width + column, grads[i] * step.factor);
        }
    }
}

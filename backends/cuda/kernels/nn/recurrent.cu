// One step of a recurrent layer, with a thread for each unit of each sequence. Where a unit needs the results
// of the others, the step takes several launches, which `phase` counts.

enum CellKind { CELL_TANH, CELL_RELU, CELL_GRU, CELL_GRU_RESET_FIRST, CELL_LSTM };

// `earlier` is the step that was taken before `step`, or -1. `taken` may be null.
struct Recurrence {
    i64 count, cell, gate_count, steps, units;
    float* gates; const float* weight; const float* initial; float* hidden; float* inner; const u8* taken;
    i64 step, earlier, phase;
};

// `state` is where the sequence starts in an initial state, `own` the unit's element of a value for each step,
// and `gates` its first gate. `before` and `memory_before` are the whole states before the step.
struct Turn { i64 unit, state, own; bool is_taken; float* gates; const float* before; const float* memory_before; };

DEVICE Turn turn_of(const Recurrence& r, i64 i) {
    const i64 sequence = i / r.units, unit = i % r.units, at = sequence * r.steps + r.step;
    const i64 memory = r.cell == CELL_LSTM ? r.units : 0, state = sequence * (r.units + memory);
    const i64 earlier = (sequence * r.steps + r.earlier) * r.units;
    return {unit, state, at * r.units + unit, !r.taken || r.taken[at] != 0, r.gates + at * r.gate_count * r.units + unit,
            r.earlier < 0 ? r.initial + state : r.hidden + earlier,
            r.earlier < 0 ? r.initial + state + memory : r.inner + earlier};
}

DEVICE float gate_logistic(float x) {
    const float small = exp_of_negative(-fabsf(x));
    return (x < 0.0f ? small : 1.0f) / (1.0f + small);
}

// The product of a state and the weight, for one gate of one unit.
DEVICE float state_share(const Recurrence& r, const float* state, i64 gate, i64 unit) {
    float sum = 0.0f;
    for (i64 k = 0; k < r.units; ++k) sum += state[k] * r.weight[(gate * r.units + unit) * r.units + k];
    return sum;
}

// The way back through that product, from the gradients of one gate to one unit.
DEVICE float gate_share(const Recurrence& r, const float* grads, i64 gate, i64 unit) {
    float sum = 0.0f;
    for (i64 k = 0; k < r.units; ++k) sum += grads[k] * r.weight[(gate * r.units + k) * r.units + unit];
    return sum;
}

struct RecurrenceForward { Recurrence r; const float* bias; };

KERNEL(recurrence_forward, RecurrenceForward) {
    const Recurrence& r = p.r;
    FOR_EACH(i, r.count) {
        const Turn t = turn_of(r, i);
        const i64 n = r.units, u = t.unit;
        float* gates = t.gates;
        if (!t.is_taken) {
            r.hidden[t.own] = t.before[u];
            r.inner[t.own] = t.memory_before[u];
            continue;
        }
        for (i64 gate = 0; r.phase == 0 && gate < r.gate_count - 1; ++gate) {
            gates[gate * n] = gate_logistic(gates[gate * n] + state_share(r, t.before, gate, u));
        }
        if (r.cell == CELL_GRU_RESET_FIRST && r.phase == 0) {
            r.inner[t.own] = gates[n] * t.before[u];
            continue;
        }
        float& last = gates[(r.gate_count - 1) * n];
        float share = state_share(r, r.phase == 0 ? t.before : r.inner + t.own - u, r.gate_count - 1, u);
        if (r.cell == CELL_GRU) {
            r.inner[t.own] = share + p.bias[u];
            share = gates[n] * r.inner[t.own];
        }
        const float sum = last + share;
        last = r.cell != CELL_RELU ? tanhf(sum) : sum < 0.0f ? 0.0f : sum;
        if (r.cell == CELL_LSTM) {
            r.inner[t.own] = gates[2 * n] * t.memory_before[u] + gates[0] * last;
            r.hidden[t.own] = gates[n] * tanhf(r.inner[t.own]);
        } else if (r.gate_count == 3) {
            r.hidden[t.own] = last + gates[0] * (t.before[u] - last);
        } else {
            r.hidden[t.own] = last;
            r.inner[t.own] = 0.0f;
        }
    }
}

// `carried` starts as zeros, and ends as the initial state's gradient. `memory_grads` may be null.
struct RecurrenceBackward {
    Recurrence r; const float* hidden_grads; const float* memory_grads; float* carried; float* previous; float* reset_grads;
};

// Phase 0 turns the gates into their gradients.
DEVICE void retreat_through_cell(const RecurrenceBackward& p, const Turn& t) {
    const Recurrence& r = p.r;
    const i64 n = r.units, u = t.unit;
    float* gates = t.gates;
    float* carried = p.carried + t.state + u;
    const float grad = carried[0] + p.hidden_grads[t.own];
    p.previous[t.own] = t.before[u];
    if (p.memory_grads) carried[n] += p.memory_grads[t.own];
    if (!t.is_taken) {
        for (i64 gate = 0; gate < r.gate_count; ++gate) gates[gate * n] = 0.0f;
        if (r.cell == CELL_GRU) p.reset_grads[t.own] = 0.0f;
        carried[0] = grad;
    } else if (r.cell == CELL_LSTM) {
        const float squashed = tanhf(r.inner[t.own]), shown = grad * gates[n], candidate = gates[3 * n];
        const float memory = carried[n] + shown * (1.0f - squashed * squashed), written = memory * gates[0];
        carried[0] = 0.0f;
        carried[n] = memory * gates[2 * n];
        gates[0] = written * candidate * (1.0f - gates[0]);
        gates[n] = shown * squashed * (1.0f - gates[n]);
        gates[2 * n] = carried[n] * t.memory_before[u] * (1.0f - gates[2 * n]);
        gates[3 * n] = written * (1.0f - candidate * candidate);
    } else if (r.gate_count == 3) {
        const float kept = gates[0], candidate = gates[2 * n], taken = grad * (1.0f - kept);
        carried[0] = grad * kept;
        gates[0] = taken * kept * (t.before[u] - candidate);
        gates[2 * n] = taken * (1.0f - candidate * candidate);
        if (r.cell == CELL_GRU) {
            p.reset_grads[t.own] = gates[2 * n] * gates[n];
            gates[n] = p.reset_grads[t.own] * r.inner[t.own] * (1.0f - gates[n]);
        }
    } else {
        carried[0] = 0.0f;
        gates[0] = r.cell == CELL_TANH ? grad * (1.0f - gates[0] * gates[0]) : gates[0] <= 0.0f ? 0.0f : grad;
    }
}

// Phase 1 goes back through the last gate's product, and phase 2 through those of the others.
KERNEL(recurrence_backward, RecurrenceBackward) {
    const Recurrence& r = p.r;
    FOR_EACH(i, r.count) {
        const Turn t = turn_of(r, i);
        const i64 n = r.units, u = t.unit, last = r.gate_count - 1;
        float& carried = p.carried[t.state + u];
        if (r.phase == 0) {
            retreat_through_cell(p, t);
        } else if (t.is_taken && r.phase == 1) {
            float share = gate_share(r, (r.cell == CELL_GRU ? p.reset_grads + t.own : t.gates + last * n) - u, last, u);
            if (r.cell == CELL_GRU_RESET_FIRST) {
                share *= t.gates[n];
                t.gates[n] = share * t.before[u] * (1.0f - t.gates[n]);
            }
            carried += share;
        } else if (t.is_taken) {
            for (i64 gate = 0; gate < last; ++gate) carried += gate_share(r, t.gates + gate * n - u, gate, u);
        }
    }
}

// Each loss gives a value for each row, and its slope with respect to the predictions.

struct Loss { Rows rows; const float* predictions; const void* targets; float* losses; float* slopes; Fault fault; };

KERNEL(cross_entropy, Loss) {
    const RowShare share = share_of(p.rows);
    const i64 lanes = p.rows.lanes, label = share.width ? ((const i64*)p.targets)[share.row] : 0;
    const float* logits = p.predictions + share.start;

    float largest = -__uint_as_float(INFINITY_BITS), total = 0.0f;
    for (i64 i = share.lane; i < share.width; i += lanes) largest = fmaxf(largest, logits[i]);
    largest = fold_lanes(largest, lanes, [](float a, float b) { return fmaxf(a, b); });
    for (i64 i = share.lane; i < share.width; i += lanes) total += exp_of_negative(logits[i] - largest);
    total = sum_lanes(total, lanes);
    for (i64 i = share.lane; i < share.width; i += lanes) {
        p.slopes[share.start + i] = exp_of_negative(logits[i] - largest) / total - (i == label ? 1.0f : 0.0f);
    }
    if (!share.leads) return;
    const bool is_known = (u64)label < (u64)share.width;
    if (!is_known) report_fault(p.fault, BAD_CLASS, label, share.width);
    p.losses[share.row] = is_known ? logf(total) - (logits[label] - largest) : 0.0f;
}

struct Term { float loss, slope; };

template <class TermOf> DEVICE void mean_over_columns(const Loss& p, TermOf term_of) {
    const RowShare share = share_of(p.rows);
    float loss = 0.0f;
    FOR_COLUMNS(i, share, p.rows) {
        const Term term = term_of(p.predictions[i], ((const float*)p.targets)[i]);
        loss += term.loss / (float)share.width;
        p.slopes[i] = term.slope / (float)share.width;
    }
    loss = sum_lanes(loss, p.rows.lanes);
    if (share.leads) p.losses[share.row] = loss;
}

KERNEL(binary_cross_entropy, Loss) {
    mean_over_columns(p, [&](float x, float label) {
        if (!(label >= 0.0f && label <= 1.0f)) report_fault(p.fault, BAD_BINARY_LABEL, __float_as_uint(label), 0);
        return Term{fmaxf(x, 0.0f) + log1pf(exp_of_negative(-fabsf(x))) - x * label, logistic(x) - label};
    });
}

KERNEL(squared_error, Loss) {
    mean_over_columns(p, [](float x, float target) { return Term{(x - target) * (x - target), 2.0f * (x - target)}; });
}

// Softmax, layer normalisation and batch normalisation.

struct Softmax { Rows rows; float* values; const float* outputs; i64 is_log; };

KERNEL(softmax_forward, Softmax) {
    const RowShare share = share_of(p.rows);
    float largest = -__uint_as_float(INFINITY_BITS), ties = 0.0f, rest = 0.0f;
    FOR_COLUMNS(i, share, p.rows) largest = fmaxf(largest, p.values[i]);
    largest = fold_lanes(largest, p.rows.lanes, [](float a, float b) { return fmaxf(a, b); });
    // The largest's own 1 is left out of the sum, where it would swallow tiny terms.
    FOR_COLUMNS(i, share, p.rows) {
        const float shifted = p.values[i] - largest;
        if (shifted == 0.0f) ties += 1.0f; else rest += exp_of_negative(shifted);
    }
    ties = sum_lanes(ties, p.rows.lanes) - 1.0f;
    rest = sum_lanes(rest, p.rows.lanes) + ties;
    FOR_COLUMNS(i, share, p.rows) {
        const float shifted = p.values[i] - largest;
        p.values[i] = p.is_log ? shifted - log1pf(rest) : exp_of_negative(shifted) / (1.0f + rest);
    }
}

KERNEL(softmax_backward, Softmax) {
    const RowShare share = share_of(p.rows);
    float total = 0.0f;
    FOR_COLUMNS(i, share, p.rows) total += p.is_log ? p.values[i] : p.values[i] * p.outputs[i];
    total = sum_lanes(total, p.rows.lanes);
    FOR_COLUMNS(i, share, p.rows) {
        const float grad = p.values[i], y = p.outputs[i];
        p.values[i] = p.is_log ? grad - total * exp_of_negative(y) : (grad - total) * y;
    }
}

// `factors` holds one over each row's standard deviation.
struct LayerNorm { Rows rows; float* values; const float* outputs; float* factors; double epsilon; };

KERNEL(layer_norm_forward, LayerNorm) {
    const RowShare share = share_of(p.rows);
    // Measured from the first element, a large mean costs no precision. All read it before the folds.
    const float first = share.width ? p.values[share.start] : 0.0f, width = (float)p.rows.width;
    float mean = 0.0f, squares = 0.0f;
    FOR_COLUMNS(i, share, p.rows) mean += p.values[i] - first;
    mean = sum_lanes(mean, p.rows.lanes) / width;
    FOR_COLUMNS(i, share, p.rows) squares += (p.values[i] - first - mean) * (p.values[i] - first - mean);
    const float factor = 1.0f / sqrtf(sum_lanes(squares, p.rows.lanes) / width + (float)p.epsilon);
    FOR_COLUMNS(i, share, p.rows) p.values[i] = (p.values[i] - first - mean) * factor;
    if (share.leads) p.factors[share.row] = factor;
}

KERNEL(layer_norm_backward, LayerNorm) {
    const RowShare share = share_of(p.rows);
    float mean = 0.0f, slope = 0.0f;
    FOR_COLUMNS(i, share, p.rows) {
        mean += p.values[i];
        slope += p.values[i] * p.outputs[i];
    }
    mean = sum_lanes(mean, p.rows.lanes) / (float)p.rows.width;
    slope = sum_lanes(slope, p.rows.lanes) / (float)p.rows.width;
    FOR_COLUMNS(i, share, p.rows) p.values[i] = (p.values[i] - mean - p.outputs[i] * slope) * p.factors[share.row];
}

// A batch is rows of `count` runs of `inner` elements. Moments have three rows of `count`: the numbers
// of values, their sums and their sums of squares. Statistics have the numbers, means and inverse deviations.
struct Channels { i64 count, inner; };

DEVICE i64 element_of(const Channels& channels, i64 channel, i64 index) {
    return (index / channels.inner * channels.count + channel) * channels.inner + index % channels.inner;
}

DEVICE float standardise(float value, const double* statistics, const Channels& channels, i64 channel) {
    return (float)((value - statistics[channels.count + channel]) * statistics[2 * channels.count + channel]);
}

// A row of `rows` is all the values of one channel.
struct ChannelSums { Rows rows; const float* values; void* sums; const float* grads; const double* statistics; Channels channels; };

KERNEL(channel_moments, ChannelSums) {
    const RowShare share = share_of(p.rows);
    double sum = 0.0, squares = 0.0;
    for (i64 i = share.lane; i < share.width; i += p.rows.lanes) {
        const double value = p.values[element_of(p.channels, share.row, i)];
        sum += value;
        squares += value * value;
    }
    const double moments[3] = {(double)p.rows.width, sum_lanes(sum, p.rows.lanes), sum_lanes(squares, p.rows.lanes)};
    for (int row = 0; row < 3 && share.leads; ++row) ((double*)p.sums)[row * p.channels.count + share.row] = moments[row];
}

KERNEL(batch_norm_sums, ChannelSums) {
    const RowShare share = share_of(p.rows);
    float plain = 0.0f, weighted = 0.0f;
    for (i64 i = share.lane; i < share.width; i += p.rows.lanes) {
        const i64 at = element_of(p.channels, share.row, i);
        plain += p.grads[at];
        weighted += p.grads[at] * standardise(p.values[at], p.statistics, p.channels, share.row);
    }
    const float sums[2] = {sum_lanes(plain, p.rows.lanes), sum_lanes(weighted, p.rows.lanes)};
    for (int row = 0; row < 2 && share.leads; ++row) ((float*)p.sums)[row * p.channels.count + share.row] = sums[row];
}

struct Spread { double count, mean, variance; };

DEVICE Spread spread_of(const double* moments, i64 channels, i64 channel) {
    const double count = moments[channel], divisor = count < 1.0 ? 1.0 : count;
    const double mean = moments[channels + channel] / divisor;
    const double variance = moments[2 * channels + channel] / divisor - mean * mean;
    return {count, mean, variance < 0.0 ? 0.0 : variance};
}

// With null `moments`, the running statistics are used.
struct Statistics { double* statistics; i64 count; const float* means; const float* variances; const double* moments; double epsilon; };

KERNEL(channel_statistics, Statistics) {
    const i64 channels = p.count / 3;
    FOR_EACH(i, channels) {
        const Spread spread = p.moments ? spread_of(p.moments, channels, i) : Spread{0.0, p.means[i], p.variances[i]};
        p.statistics[i] = spread.count;
        p.statistics[channels + i] = spread.mean;
        p.statistics[2 * channels + i] = 1.0 / sqrt(spread.variance + p.epsilon);
    }
}

struct Running { float* means; i64 count; float* variances; const double* moments; const Verdict* verdict; double momentum; };

KERNEL(update_running, Running) {
    if (p.verdict->apply == 0.0) return;
    FOR_EACH(i, p.count) {
        const Spread spread = spread_of(p.moments, p.count, i);
        const double kept = 1.0 - p.momentum, unbiased = spread.variance * spread.count / (spread.count - 1.0);
        if (spread.count > 0.0) p.means[i] = (float)(kept * p.means[i] + p.momentum * spread.mean);
        if (spread.count > 1.0) p.variances[i] = (float)(kept * p.variances[i] + p.momentum * unbiased);
    }
}

// `terms` are the biases, or in the backward pass the results of batch_norm_sums.
struct BatchNorm { float* results; i64 count; const float* values; const float* scales; const float* terms; const double* statistics; Channels channels; };

KERNEL(batch_norm_forward, BatchNorm) {
    FOR_EACH(i, p.count) {
        const i64 channel = i / p.channels.inner % p.channels.count;
        p.results[i] = standardise(p.values[i], p.statistics, p.channels, channel) * p.scales[channel] + p.terms[channel];
    }
}

KERNEL(batch_norm_backward, BatchNorm) {
    FOR_EACH(i, p.count) {
        const i64 channels = p.channels.count, channel = i / p.channels.inner % channels;
        const float standard = standardise(p.values[i], p.statistics, p.channels, channel);
        const float common = (p.terms[channel] + standard * p.terms[channels + channel]) / (float)p.statistics[channel];
        p.results[i] = (p.results[i] - common) * (p.scales[channel] * (float)p.statistics[2 * channels + channel]);
    }
}

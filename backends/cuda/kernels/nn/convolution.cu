// Convolution and pooling. Each element of an output gathers its own terms, so no sum needs atomics.

// As `Slide` in oarlock-ops.
struct Slide { i64 image, result, taps, stride, dilation, before; };

// The position that a tap of a step reads, or -1 for padding.
DEVICE i64 tap_position(const Slide& slide, i64 step, i64 tap) {
    const i64 position = step * slide.stride + tap * slide.dilation - slide.before;
    return position >= 0 && position < slide.image ? position : -1;
}

// The step at which a tap reads a position, or -1 if there is none.
DEVICE i64 tap_step(const Slide& slide, i64 position, i64 tap) {
    const i64 start = position + slide.before - tap * slide.dilation;
    return start >= 0 && start % slide.stride == 0 && start / slide.stride < slide.result ? start / slide.stride : -1;
}

// Calls `visit` with each tap of the window of result `at`, and the position that it reads within a channel.
template <class Visit> DEVICE void for_taps_of_window(const Slide& down, const Slide& across, i64 at, Visit visit) {
    for (i64 y = 0; y < down.taps; ++y) {
        const i64 line = tap_position(down, at / across.result % down.result, y);
        for (i64 x = 0; line >= 0 && x < across.taps; ++x) {
            const i64 column = tap_position(across, at % across.result, x);
            if (column >= 0) visit(y * across.taps + x, line * across.image + column);
        }
    }
}

// Calls `visit` with each tap that reads element `at` of the images, and the position of its result.
template <class Visit> DEVICE void for_taps_on_element(const Slide& down, const Slide& across, i64 at, Visit visit) {
    for (i64 y = 0; y < down.taps; ++y) {
        const i64 line = tap_step(down, at / across.image % down.image, y);
        for (i64 x = 0; line >= 0 && x < across.taps; ++x) {
            const i64 column = tap_step(across, at % across.image, x);
            if (column >= 0) visit(y * across.taps + x, line * across.result + column);
        }
    }
}

// `inputs` and `outputs` are the channels of one group of an image and of a result.
struct ConvShape { Slide down, across; i64 groups, inputs, outputs; };
struct Conv { float* made; i64 count; const float* read; const float* weight; const float* bias; ConvShape shape; };

KERNEL(conv_forward, Conv) {
    const ConvShape& s = p.shape;
    const i64 image = s.down.image * s.across.image, taps = s.down.taps * s.across.taps;
    FOR_EACH(i, p.count) {
        const i64 plane = i / (s.down.result * s.across.result), channel = plane % (s.groups * s.outputs);
        const float* read = p.read + plane / s.outputs * s.inputs * image;
        const float* weight = p.weight + channel * s.inputs * taps;
        float sum = 0.0f;
        for_taps_of_window(s.down, s.across, i, [&](i64 tap, i64 at) {
            for (i64 input = 0; input < s.inputs; ++input) sum += weight[input * taps + tap] * read[input * image + at];
        });
        p.made[i] = p.bias ? sum + p.bias[channel] : sum;
    }
}

KERNEL(conv_transpose, Conv) {
    const ConvShape& s = p.shape;
    const i64 result = s.down.result * s.across.result, taps = s.down.taps * s.across.taps;
    FOR_EACH(i, p.count) {
        const i64 plane = i / (s.down.image * s.across.image), channel = plane % (s.groups * s.inputs);
        const float* read = p.read + plane / s.inputs * s.outputs * result;
        const float* weight = p.weight + (channel / s.inputs * s.outputs * s.inputs + channel % s.inputs) * taps;
        float sum = 0.0f;
        for_taps_on_element(s.down, s.across, i, [&](i64 tap, i64 at) {
            for (i64 output = 0; output < s.outputs; ++output) {
                sum += weight[output * s.inputs * taps + tap] * read[output * result + at];
            }
        });
        p.made[i] = p.bias ? sum + p.bias[channel] : sum;
    }
}

// Each element of the weight is a row, with a column for each window of each image.
struct ConvWeightGrad { Rows rows; float* gradient; const float* images; const float* results; ConvShape shape; };

KERNEL(conv_weight_grad, ConvWeightGrad) {
    const ConvShape& s = p.shape;
    const RowShare share = share_of(p.rows);
    const i64 result = s.down.result * s.across.result, taps = s.down.taps * s.across.taps;
    const i64 tap = share.row % taps, output = share.row / taps / s.inputs;
    const i64 input = output / s.outputs * s.inputs + share.row / taps % s.inputs;
    float sum = 0.0f;
    for (i64 window = share.lane; window < share.width; window += p.rows.lanes) {
        const i64 first = window / result * s.groups, at = window % result;
        const i64 line = tap_position(s.down, at / s.across.result, tap / s.across.taps);
        const i64 column = tap_position(s.across, at % s.across.result, tap % s.across.taps);
        if (line < 0 || column < 0) continue;
        const float value = p.images[((first * s.inputs + input) * s.down.image + line) * s.across.image + column];
        sum += value * p.results[(first * s.outputs + output) * result + at];
    }
    sum = sum_lanes(sum, p.rows.lanes);
    if (share.leads) p.gradient[share.row] = sum;
}

// `winners` has the tap of each window's greatest element, and is null for sums.
struct WindowPool { float* made; i64 count; const float* read; int* winners; Slide down, across; };

KERNEL(pool_forward, WindowPool) {
    FOR_EACH(i, p.count) {
        const float* channel = p.read + i / (p.down.result * p.across.result) * p.down.image * p.across.image;
        float sum = 0.0f, best = -__uint_as_float(INFINITY_BITS);
        int winner = 0;
        for_taps_of_window(p.down, p.across, i, [&](i64 tap, i64 at) {
            const float value = channel[at];
            sum += value;
            if (value > best || value != value) {
                best = value;
                winner = (int)tap;
            }
        });
        p.made[i] = p.winners ? best : sum;
        if (p.winners) p.winners[i] = winner;
    }
}

KERNEL(pool_backward, WindowPool) {
    FOR_EACH(i, p.count) {
        const i64 first = i / (p.down.image * p.across.image) * p.down.result * p.across.result;
        float sum = 0.0f;
        for_taps_on_element(p.down, p.across, i, [&](i64 tap, i64 at) {
            if (!p.winners || p.winners[first + at] == tap) sum += p.read[first + at];
        });
        p.made[i] = sum;
    }
}

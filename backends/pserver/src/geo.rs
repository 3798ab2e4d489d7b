//! How a row of the sparse table moves between a rank and its server in geo mode.
//!
//! Counts add up over the ranks, so all of their move is sent. Of a weight's or an accumulator's
//! move a rank sends its share, and keeps the rest for the next exchange.

use oarlock_backend::SparseRule;

/// Where a row's values lie. The two accumulators follow the weights.
struct Fields {
    shared: std::ops::Range<usize>,
    weights: std::ops::Range<usize>,
    has_embedx: usize,
    was_pushed: usize,
}

fn fields(rule: &SparseRule) -> Fields {
    let (first, state) = (SparseRule::LEADING - 1, rule.pulled_len());
    Fields { shared: first..state + 2, weights: first..state, has_embedx: state + 3, was_pushed: state + 4 }
}

/// Appends what is sent of the move from `snapshot` to `row`, and leaves the rest of the move in `row`.
pub(crate) fn split_move(
    rule: &SparseRule,
    row: &mut [f32],
    snapshot: &[f32],
    ranks: usize,
    sent: &mut Vec<f32>,
) {
    let shared = fields(rule).shared;
    for (index, (value, old)) in row.iter_mut().zip(snapshot).enumerate() {
        let moved = *value - old;
        let share = if shared.contains(&index) { moved / ranks as f32 } else { moved };
        sent.push(share);
        *value = moved - share;
    }
}

/// What the server does with a move.
pub(crate) fn add_move(rule: &SparseRule, row: &mut [f32], moved: &[f32]) {
    let Fields { weights, shared, has_embedx, was_pushed } = fields(rule);
    row.iter_mut().zip(moved).for_each(|(value, moved)| *value += moved);
    row[weights.end..shared.end].iter_mut().for_each(|squares| *squares = squares.clamp(0.0, f32::MAX));
    row[weights].iter_mut().for_each(|weight| *weight = weight.clamp(-rule.bound, rule.bound));
    let is_created = row[has_embedx] > 0.0 || SparseRule::score(row[0], row[1]) >= rule.embedx_threshold;
    (row[has_embedx], row[was_pushed]) = (is_created.into(), 1.0);
}

/// Puts the rest of a move, which `row` holds, on top of the server's row.
pub(crate) fn rebase(rule: &SparseRule, row: &mut [f32], servers: &[f32]) {
    row.iter_mut().zip(servers).for_each(|(rest, base)| *rest += base);
    forget_push(rule, row);
}

/// On a rank, a row counts as pushed to only until its move is sent.
pub(crate) fn forget_push(rule: &SparseRule, row: &mut [f32]) {
    row[fields(rule).was_pushed] = 0.0;
}

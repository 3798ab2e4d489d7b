//! Transposing a dense matrix, which takes an image's channels from its first axis to its last, or back.

/// `from` has rows of this many `columns`, and `to` gets a row for each of them.
pub(super) fn transpose(from: &[f32], columns: usize, to: &mut [f32]) {
    let rows = from.len() / columns;
    #[cfg(target_arch = "x86_64")]
    if let Some(simd) = pulp::x86::V3::try_new().filter(|_| rows.min(columns) >= x86::SIDE) {
        return simd.vectorize(
            #[inline(always)]
            || x86::transpose(simd, from, [rows, columns], to),
        );
    }
    for (column, line) in to.chunks_mut(rows).take(columns).enumerate() {
        line.iter_mut().zip(from.chunks(columns)).for_each(|(to, row)| *to = row[column]);
    }
}

/// The compiler does not find these shuffles by itself.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::__m256;

    use pulp::cast;
    use pulp::x86::V3;

    pub const SIDE: usize = 8;

    /// The last square of each axis overlaps the one before, so that all are whole.
    #[inline(always)]
    pub fn transpose(simd: V3, from: &[f32], [rows, columns]: [usize; 2], to: &mut [f32]) {
        for row in (0..rows).step_by(SIDE).map(|row| row.min(rows - SIDE)) {
            for column in (0..columns).step_by(SIDE).map(|column| column.min(columns - SIDE)) {
                let mut square = [[0f32; SIDE]; SIDE];
                for (index, line) in square.iter_mut().enumerate() {
                    line.copy_from_slice(&from[(row + index) * columns + column..][..SIDE]);
                }
                let square: [[f32; SIDE]; SIDE] = cast(flip(simd, cast(square)));
                for (index, line) in square.iter().enumerate() {
                    to[(column + index) * rows + row..][..SIDE].copy_from_slice(line);
                }
            }
        }
    }

    #[inline(always)]
    fn flip(V3 { avx, .. }: V3, mut lines: [__m256; SIDE]) -> [__m256; SIDE] {
        // Two rounds of interleaving transpose each quarter of the square, and then two quarters change places.
        for _ in 0..2 {
            let old = lines;
            for (from, to) in [(0, 0), (1, 2), (4, 4), (5, 6)] {
                lines[to] = avx._mm256_unpacklo_ps(old[from], old[from + 2]);
                lines[to + 1] = avx._mm256_unpackhi_ps(old[from], old[from + 2]);
            }
        }
        let old = lines;
        for line in 0..SIDE / 2 {
            lines[line] = avx._mm256_permute2f128_ps::<0x20>(old[line], old[line + 4]);
            lines[line + 4] = avx._mm256_permute2f128_ps::<0x31>(old[line], old[line + 4]);
        }
        lines
    }
}

//! bf16 products on Intel's matrix unit, AMX. It has eight registers of 16 rows by 16 words: four hold a
//! square of 32 by 32 sums, two the left factor and two the right.

use std::arch::asm;
use std::arch::x86_64::{__cpuid_count, __m512, __m512bh, _MM_HINT_T1, _mm_prefetch, _mm512_cvtne2ps_pbh};
use std::sync::LazyLock;

use crate::matrix::Matrix;
use crate::pack::{self, Format};
use crate::tile::{self, Start, Target};
use crate::unit::Unit;
use crate::x86::Avx512;

type Vectors = Avx512<false>;

/// The rows and the words of a register.
pub(crate) const SIDE: usize = 16;
/// The rows and the columns of a square of sums.
pub(crate) const SQUARE: usize = 2 * SIDE;

/// Whether the processor has AMX for bf16, and the system lets this process use it.
pub(crate) fn is_available() -> bool {
    static IS_AVAILABLE: LazyLock<bool> = LazyLock::new(|| {
        const BF16_AND_TILES: u32 = 1 << 22 | 1 << 24;
        is_x86_feature_detected!("avx512bf16")
            && __cpuid_count(7, 0).edx & BF16_AND_TILES == BF16_AND_TILES
            && is_permitted()
    });
    *IS_AVAILABLE
}

/// Linux saves the large registers only for a process that has asked for them.
fn is_permitted() -> bool {
    #[cfg(target_os = "linux")]
    {
        const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
        const XFEATURE_XTILEDATA: libc::c_long = 18;
        // SAFETY: the call takes two numbers, and touches no memory.
        unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0 }
    }
    #[cfg(not(target_os = "linux"))]
    false
}

/// While this lives, the calling thread's registers have their full size.
pub(crate) struct Configured(());

impl Configured {
    /// # Safety
    ///
    /// AMX [is available](is_available).
    pub unsafe fn new() -> Self {
        let mut configuration = [0u8; 64];
        configuration[0] = 1;
        for register in 0..8 {
            configuration[16 + 2 * register] = 4 * SIDE as u8;
            configuration[48 + register] = SIDE as u8;
        }
        // SAFETY: the instruction reads these 64 bytes, which are a valid configuration.
        unsafe { asm!("ldtilecfg [{}]", in(reg) configuration.as_ptr(), options(nostack, readonly)) };
        Self(())
    }
}

impl Drop for Configured {
    fn drop(&mut self) {
        // SAFETY: `new` was promised AMX. Releasing spares the system from saving the registers.
        unsafe { asm!("tilerelease", options(nostack, nomem)) };
    }
}

/// Writes a strip of the left factor as registers hold it: for every 32 columns, 32 rows of 32 bf16.
/// Missing rows and columns are zeros.
///
/// # Safety
///
/// AMX is available, the source has at most 32 rows, and `strip` has room for all that.
#[target_feature(enable = "avx512f,avx512bf16")]
pub(crate) unsafe fn pack_left(source: Matrix<'_>, strip: *mut f32) {
    for (index, column) in (0..source.columns).step_by(SQUARE).enumerate() {
        let square = source.column_range(column..source.columns.min(column + SQUARE));
        // SAFETY: the caller has made room for this square, and `pairs` has room for its 32 columns.
        unsafe {
            let to = strip.add(index * SQUARE * SIDE);
            if square.column_stride != 1 {
                let mut pairs = [0.0; SIDE * SQUARE];
                pack::pack::<Vectors>(square.transposed(), Format::Pairs, pairs.as_mut_ptr(), SQUARE);
                pack::pack::<Vectors>(
                    Matrix::new(&pairs, SIDE, SQUARE, SQUARE).transposed(),
                    Format::Exact,
                    to,
                    SIDE,
                );
                continue;
            }
            for row in 0..SQUARE {
                let from = square.values.as_ptr().wrapping_add(row * square.row_stride);
                let columns = if row < square.rows { square.columns } else { 0 };
                let lower = Vectors::load(from, columns.min(SIDE));
                let upper = Vectors::load(from.wrapping_add(SIDE), columns.saturating_sub(SIDE));
                let rounded = std::mem::transmute::<__m512bh, __m512>(_mm512_cvtne2ps_pbh(upper, lower));
                Vectors::store(to.add(row * SIDE), SIDE, rounded);
            }
        }
    }
}

/// Multiplies a strip by up to 32 columns of a panel, whose rows are `width` words apart.
///
/// # Safety
///
/// The strip and the panel have `steps` times 16 words along the inner axis, and the panel has 32 columns
/// from `right` on. The target is valid for `rows` rows, at most 32, and for its columns.
#[target_feature(enable = "avx512f")]
pub(crate) unsafe fn multiply(
    _: &Configured,
    strip: *const f32,
    right: *const f32,
    width: usize,
    steps: usize,
    rows: usize,
    target: &Target,
) {
    #[repr(align(64))]
    struct Sums([[f32; SQUARE]; SQUARE]);
    let mut sums = std::mem::MaybeUninit::<Sums>::uninit();
    for row in 0..rows {
        for column in [0, SIDE] {
            _mm_prefetch::<_MM_HINT_T1>(target.output.wrapping_add(row * target.row_stride + column).cast());
        }
    }
    // SAFETY: the loads stay within the strip and the panel, and the stores fill `sums`. The compiler
    // itself never uses these registers, so they keep their values from one statement to the next.
    let sums = unsafe {
        asm!("tilezero tmm0", "tilezero tmm1", "tilezero tmm2", "tilezero tmm3", options(nostack, nomem));
        for step in 0..steps {
            asm!(
                "tileloadd tmm4, [{left} + {left_stride}]",
                "tileloaddt1 tmm6, [{right} + {right_stride}]",
                "tdpbf16ps tmm0, tmm4, tmm6",
                "tileloaddt1 tmm7, [{right} + {right_stride} + 64]",
                "tdpbf16ps tmm1, tmm4, tmm7",
                "tileloadd tmm5, [{left} + {left_stride} + 1024]",
                "tdpbf16ps tmm2, tmm5, tmm6",
                "tdpbf16ps tmm3, tmm5, tmm7",
                left = in(reg) strip.add(step * SQUARE * SIDE),
                left_stride = in(reg) 4 * SIDE,
                right = in(reg) right.add(step * SIDE * width),
                right_stride = in(reg) 4 * width,
                options(nostack, readonly),
            );
        }
        asm!(
            "tilestored [{sums} + {stride}], tmm0",
            "tilestored [{sums} + {stride} + 64], tmm1",
            "tilestored [{sums} + {stride} + 2048], tmm2",
            "tilestored [{sums} + {stride} + 2112], tmm3",
            sums = in(reg) sums.as_mut_ptr(),
            stride = in(reg) 4 * SQUARE,
            options(nostack),
        );
        &sums.assume_init_ref().0
    };
    let target =
        Target { start: if target.start == Start::Zero { Start::Zero } else { Start::Add }, ..*target };
    for (row, sums) in sums.iter().enumerate().take(rows) {
        let target = target.at(row, 0, target.columns);
        // SAFETY: a row of sums is two vectors, and the caller promises the target's row.
        unsafe {
            let [lower, upper] = std::mem::transmute::<[f32; SQUARE], [_; 2]>(*sums);
            match target.columns > SIDE {
                true => tile::finish::<Vectors, 1, 2>([[lower, upper]], &target),
                false => tile::finish::<Vectors, 1, 1>([[lower]], &target),
            }
        }
    }
}

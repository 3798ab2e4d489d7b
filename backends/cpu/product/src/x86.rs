//! The vector units of x86 processors. Each method is an instruction or a few, and is safe under the
//! conditions that [`Unit`] states.
#![allow(unsafe_op_in_unsafe_fn)]

use std::arch::x86_64::*;
use std::mem::transmute;

use crate::unit::Unit;

/// AVX-512. With `PAIRS`, each lane of a factor holds two bf16, and both products are added.
pub(crate) struct Avx512<const PAIRS: bool>;

#[inline(always)]
fn first_lanes(lanes: usize) -> __mmask16 {
    ((1u32 << lanes) - 1) as __mmask16
}

impl<const PAIRS: bool> Unit for Avx512<PAIRS> {
    type Vector = __m512;
    const LANES: usize = 16;

    #[inline(always)]
    unsafe fn splat(value: f32) -> __m512 {
        _mm512_set1_ps(value)
    }

    #[inline(always)]
    unsafe fn load(from: *const f32, lanes: usize) -> __m512 {
        _mm512_maskz_loadu_ps(first_lanes(lanes), from)
    }

    #[inline(always)]
    unsafe fn store(to: *mut f32, lanes: usize, vector: __m512) {
        _mm512_mask_storeu_ps(to, first_lanes(lanes), vector);
    }

    #[inline(always)]
    unsafe fn add(a: __m512, b: __m512) -> __m512 {
        _mm512_add_ps(a, b)
    }

    #[inline(always)]
    unsafe fn multiply_add(a: __m512, b: __m512, sum: __m512) -> __m512 {
        match PAIRS {
            true => _mm512_dpbf16_ps(sum, transmute::<__m512, __m512bh>(a), transmute::<__m512, __m512bh>(b)),
            false => _mm512_fmadd_ps(a, b, sum),
        }
    }

    /// The instruction gives its second operand for NaN and for either zero.
    #[inline(always)]
    unsafe fn rectify(x: __m512) -> __m512 {
        _mm512_max_ps(_mm512_setzero_ps(), x)
    }

    #[inline(always)]
    unsafe fn mask(x: __m512, saved: __m512) -> __m512 {
        _mm512_maskz_mov_ps(_mm512_cmp_ps_mask::<_CMP_NLE_UQ>(saved, _mm512_setzero_ps()), x)
    }

    #[inline(always)]
    unsafe fn larger(largest: __m512, x: __m512) -> __m512 {
        let magnitude = _mm512_castps_si512(_mm512_abs_ps(x));
        _mm512_castsi512_ps(_mm512_max_epu32(_mm512_castps_si512(largest), magnitude))
    }

    #[inline(always)]
    unsafe fn round(x: __m512) -> __m512 {
        let bits = _mm512_castps_si512(x);
        let is_odd = _mm512_and_si512(_mm512_srli_epi32::<16>(bits), _mm512_set1_epi32(1));
        let nearest = _mm512_add_epi32(_mm512_add_epi32(bits, _mm512_set1_epi32(0x7fff)), is_odd);
        let is_nan = _mm512_cmp_ps_mask::<_CMP_UNORD_Q>(x, x);
        let nearest = _mm512_mask_or_epi32(nearest, is_nan, bits, _mm512_set1_epi32(0x0040_0000));
        _mm512_castsi512_ps(_mm512_and_si512(nearest, _mm512_set1_epi32(!0xffff)))
    }

    #[inline(always)]
    unsafe fn pair(first: __m512, second: __m512) -> __m512 {
        let lower = _mm512_srli_epi32::<16>(_mm512_castps_si512(first));
        _mm512_castsi512_ps(_mm512_or_si512(lower, _mm512_castps_si512(second)))
    }

    #[inline(always)]
    unsafe fn zip(a: __m512, b: __m512) -> [__m512; 2] {
        let lower = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
        let upper = _mm512_add_epi32(lower, _mm512_set1_epi32(8));
        [_mm512_permutex2var_ps(a, lower, b), _mm512_permutex2var_ps(a, upper, b)]
    }

    #[inline(always)]
    unsafe fn prefetch(address: *const f32) {
        _mm_prefetch::<_MM_HINT_T1>(address.cast());
    }

    #[inline(always)]
    unsafe fn prefetch_near(address: *const f32) {
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
}

/// AVX2 with FMA.
pub(crate) struct Avx2;

#[inline(always)]
unsafe fn lane_mask(lanes: usize) -> __m256i {
    _mm256_cmpgt_epi32(_mm256_set1_epi32(lanes as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))
}

impl Unit for Avx2 {
    type Vector = __m256;
    const LANES: usize = 8;

    #[inline(always)]
    unsafe fn splat(value: f32) -> __m256 {
        _mm256_set1_ps(value)
    }

    #[inline(always)]
    unsafe fn load(from: *const f32, lanes: usize) -> __m256 {
        if lanes == 8 { _mm256_loadu_ps(from) } else { _mm256_maskload_ps(from, lane_mask(lanes)) }
    }

    /// A masked store is very slow on AMD's processors, so part of a vector is stored in halves.
    #[inline(always)]
    unsafe fn store(mut to: *mut f32, lanes: usize, vector: __m256) {
        if lanes == 8 {
            return _mm256_storeu_ps(to, vector);
        }
        let mut rest = _mm256_castps256_ps128(vector);
        if lanes & 4 != 0 {
            _mm_storeu_ps(to, rest);
            (to, rest) = (to.add(4), _mm256_extractf128_ps::<1>(vector));
        }
        if lanes & 2 != 0 {
            _mm_storeu_si64(to.cast(), _mm_castps_si128(rest));
            (to, rest) = (to.add(2), _mm_movehl_ps(rest, rest));
        }
        if lanes & 1 != 0 {
            _mm_store_ss(to, rest);
        }
    }

    #[inline(always)]
    unsafe fn add(a: __m256, b: __m256) -> __m256 {
        _mm256_add_ps(a, b)
    }

    #[inline(always)]
    unsafe fn multiply_add(a: __m256, b: __m256, sum: __m256) -> __m256 {
        _mm256_fmadd_ps(a, b, sum)
    }

    #[inline(always)]
    unsafe fn rectify(x: __m256) -> __m256 {
        _mm256_max_ps(_mm256_setzero_ps(), x)
    }

    #[inline(always)]
    unsafe fn mask(x: __m256, saved: __m256) -> __m256 {
        _mm256_and_ps(_mm256_cmp_ps::<_CMP_NLE_UQ>(saved, _mm256_setzero_ps()), x)
    }

    #[inline(always)]
    unsafe fn larger(largest: __m256, x: __m256) -> __m256 {
        let magnitude = _mm256_and_si256(_mm256_castps_si256(x), _mm256_set1_epi32(i32::MAX));
        _mm256_castsi256_ps(_mm256_max_epu32(_mm256_castps_si256(largest), magnitude))
    }

    #[inline(always)]
    unsafe fn round(x: __m256) -> __m256 {
        let bits = _mm256_castps_si256(x);
        let is_odd = _mm256_and_si256(_mm256_srli_epi32::<16>(bits), _mm256_set1_epi32(1));
        let nearest = _mm256_add_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x7fff)), is_odd);
        let quiet = _mm256_or_si256(bits, _mm256_set1_epi32(0x0040_0000));
        let is_nan = _mm256_castps_si256(_mm256_cmp_ps::<_CMP_UNORD_Q>(x, x));
        _mm256_castsi256_ps(_mm256_and_si256(
            _mm256_blendv_epi8(nearest, quiet, is_nan),
            _mm256_set1_epi32(!0xffff),
        ))
    }

    #[inline(always)]
    unsafe fn pair(first: __m256, second: __m256) -> __m256 {
        _mm256_or_ps(_mm256_castsi256_ps(_mm256_srli_epi32::<16>(_mm256_castps_si256(first))), second)
    }

    #[inline(always)]
    unsafe fn zip(a: __m256, b: __m256) -> [__m256; 2] {
        let (lower, upper) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
        [_mm256_permute2f128_ps::<0x20>(lower, upper), _mm256_permute2f128_ps::<0x31>(lower, upper)]
    }

    #[inline(always)]
    unsafe fn prefetch(address: *const f32) {
        _mm_prefetch::<_MM_HINT_T1>(address.cast());
    }
}

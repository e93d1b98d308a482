//! The choice of vector instructions, made at run time, and the lanes that kernels share.
//!
//! A kernel is written once, generic over [`fearless_simd::Simd`], and entered through
//! `fearless_simd::dispatch!(job.simd(), ...)`. The variable `WHYFAST_SIMD` names a lower level to
//! run at, for tests and benchmarks.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use fearless_simd::{Level, f64x8, prelude::*, u64x8};

use crate::{Error, Result};

/// The levels that this machine can run, best first, with their names.
pub fn available() -> Vec<(&'static str, Level)> {
    let best = Level::new();
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    let levels = [
        ("avx512", best.as_avx512().map(Level::Avx512)),
        ("avx2", best.as_avx2().map(Level::Avx2)),
        ("sse4.2", best.as_sse4_2().map(Level::Sse4_2)),
        ("baseline", Some(Level::baseline())),
    ];
    #[cfg(not(any(target_arch = "x86", target_arch = "x86_64")))]
    let levels = [("baseline", Some(best))];
    levels.into_iter().filter_map(|(name, level)| Some((name, level?))).collect()
}

/// The level that `WHYFAST_SIMD` names, or else the best.
pub fn chosen() -> Result<Level> {
    let Ok(wanted) = std::env::var("WHYFAST_SIMD") else {
        return Ok(Level::new());
    };
    let (names, levels): (Vec<_>, Vec<_>) = available().into_iter().unzip();
    let i = names.iter().position(|&name| name == wanted);
    i.map(|i| levels[i]).ok_or_else(|| {
        Error::Input(format!("WHYFAST_SIMD is '{wanted}'; this machine has {}.", names.join(", ")))
    })
}

/// Compiles a kernel as a function of its own. Within a large one, its loops run out of registers.
macro_rules! separately {
    ($simd:expr, $kernel:expr) => {
        $crate::runtime::simd::call_separately(
            $simd,
            #[inline(always)]
            || $kernel,
        )
    };
}
pub(crate) use separately;

#[inline(never)]
pub(crate) fn call_separately<S: Simd, T>(simd: S, kernel: impl FnOnce() -> T) -> T {
    simd.vectorize(kernel)
}

/// Eight numbers in one cache line.
#[derive(Clone, Copy, Debug, Default)]
#[repr(align(64))]
pub struct Lanes(pub [f64; 8]);

impl Lanes {
    #[inline(always)]
    pub(crate) fn load<S: Simd>(&self, simd: S) -> f64x8<S> {
        f64x8::load_array(simd, self.0)
    }

    #[inline(always)]
    pub(crate) fn add<S: Simd>(&mut self, simd: S, term: f64x8<S>) {
        (self.load(simd) + term).store_slice(&mut self.0);
    }
}

/// The bits of each byte, as 0 or 1.
pub(crate) static LANES_OF_BYTE: [Lanes; 256] = {
    let (mut table, mut cell) = ([Lanes([0.0; 8]); 256], 0);
    while cell < 256 * 8 {
        table[cell / 8].0[cell % 8] = ((cell / 8) >> (cell % 8) & 1) as f64;
        cell += 1;
    }
    table
};

/// 1 / n!, as far as it matters within ln 2 / 2 of zero.
const SERIES: [f64; 13] = {
    let (mut terms, mut n) = ([1.0; 13], 1);
    while n < terms.len() {
        terms[n] = terms[n - 1] / n as f64;
        n += 1;
    }
    terms
};

/// Writes exp(x) as a power of two times exp(rest), and returns the two. x is clamped to ±600.
#[inline(always)]
fn reduce_exponent<S: Simd>(simd: S, x: f64x8<S>) -> (f64x8<S>, f64x8<S>) {
    // ln 2 in two parts, of which the first has an exact product with any exponent.
    const LN_2_PARTS: [f64; 2] = [0.693_147_180_369_123_8, 1.908_214_929_270_587_7e-10];
    // Adding this rounds to an integer, and leaves its biased exponent in the lowest bits.
    const ROUNDER: f64 = ((3u64 << 51) + 1023) as f64;
    let x = x.max(f64x8::splat(simd, -600.0)).min(f64x8::splat(simd, 600.0));
    let shifted = x.mul_add(LOG2_E, ROUNDER);
    let twos = shifted - ROUNDER;
    let rest = twos.mul_add(-LN_2_PARTS[1], twos.mul_add(-LN_2_PARTS[0], x));
    ((shifted.bitcast::<u64x8<S>>() << 52).bitcast(), rest)
}

/// The exponential to about two units in the last place. It stops growing and falling at ±600.
#[inline(always)]
pub(crate) fn exp<S: Simd>(simd: S, x: f64x8<S>) -> f64x8<S> {
    let mut x = [x];
    exp_each(simd, &mut x);
    x[0]
}

/// [`exp`] of several vectors. Each step is taken for all, so that their long chains overlap.
#[inline(always)]
pub(crate) fn exp_each<S: Simd, const N: usize>(simd: S, x: &mut [f64x8<S>; N]) {
    let (mut scales, mut sums) = (*x, [f64x8::splat(simd, SERIES[12]); N]);
    for i in 0..N {
        (scales[i], x[i]) = reduce_exponent(simd, x[i]);
    }
    for &term in SERIES[..12].iter().rev() {
        for i in 0..N {
            sums[i] = sums[i].mul_add(x[i], term);
        }
    }
    for i in 0..N {
        x[i] = sums[i] * scales[i];
    }
}

/// 1 / (1 + exp(x)) of several vectors, to a few units in the last place.
///
/// The exponential is a Padé approximant, p(r) / p(−r), which shares the one division.
#[inline(always)]
pub(crate) fn falling_logistic<S: Simd, const N: usize>(simd: S, x: &mut [f64x8<S>; N]) {
    let (mut scales, mut evens, mut odds) = (*x, *x, *x);
    for i in 0..N {
        (scales[i], x[i]) = reduce_exponent(simd, x[i]);
    }
    for i in 0..N {
        let square = x[i] * x[i];
        evens[i] = square.mul_add(30.0, 3360.0).mul_add(square, 30240.0);
        odds[i] = (square + 420.0).mul_add(square, 15120.0) * x[i];
    }
    for i in 0..N {
        let denominator = evens[i] - odds[i];
        x[i] = denominator / (evens[i] + odds[i]).mul_add(scales[i], denominator);
    }
}

/// The logarithm of positive normal numbers, to a few units in the last place.
#[inline(always)]
pub(crate) fn ln<S: Simd>(simd: S, x: f64x8<S>) -> f64x8<S> {
    const TWO_52: f64 = (1u64 << 52) as f64;
    // x is a power of two times a factor between √½ and √2.
    let (one, low) = (1f64.to_bits(), FRAC_1_SQRT_2.to_bits());
    let shifted = x.bitcast::<u64x8<S>>() + (one - low);
    let twos = ((shifted >> 52) | TWO_52.to_bits()).bitcast::<f64x8<S>>() - (TWO_52 + 1023.0);
    let factor: f64x8<S> = ((shifted & ((1u64 << 52) - 1)) + low).bitcast();
    // The series of 2 artanh(ratio).
    let ratio = (factor - 1.0) / (factor + 1.0);
    let (square, mut sum) = (ratio * ratio, f64x8::splat(simd, 2.0 / 21.0));
    for n in (0..10).rev() {
        sum = sum.mul_add(square, 2.0 / f64::from(2 * n + 1));
    }
    twos.mul_add(LN_2, sum * ratio)
}

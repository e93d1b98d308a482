//! The choice of vector instructions, made at run time.
//!
//! A kernel is written once, generic over [`fearless_simd::Simd`], and entered through
//! `fearless_simd::dispatch!(job.simd(), ...)`. The variable `WHYFAST_SIMD` names a lower level to
//! run at, for tests and benchmarks.

use fearless_simd::Level;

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
    let place = names.iter().position(|&name| name == wanted);
    place.map(|place| levels[place]).ok_or_else(|| {
        Error::Input(format!("WHYFAST_SIMD is '{wanted}'; this machine has {}.", names.join(", ")))
    })
}

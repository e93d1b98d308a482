//! Monotonicity: each row's largest fall and rise along its ICE curve.
//!
//! Trees are constant between their [thresholds], so a point in each interval makes a curve exact.
//! Curves of few points are those of partial dependence. A forest may have a threshold for each of
//! its training rows, of which a row meets few, so its curves are kept as [jumps]. A [proof] from
//! the model's structure needs no rows.

mod jumps;
pub mod proof;
pub mod thresholds;

use rayon::prelude::*;

use crate::data::matrix::Rows;
use crate::effects::partial_dependence::{Sample, Sweep};
use crate::models::model::Model;
use crate::runtime::job::Job;
use crate::{Result, require};

/// The max outputs in a block of curves.
const BLOCK_CELLS: usize = 1 << 21;
/// With more points, the curves of trees are found faster as jumps.
const MAX_DENSE_POINTS: usize = 1024;
/// The share of the largest output that rounding may change, in double and in single precision.
const ROUNDING: [f64; 2] = [1e-12, 8.0 * f32::EPSILON as f64];

/// A change of the output between two points of a curve.
#[derive(Clone, Copy, Debug, Default)]
pub struct Move {
    /// Its size, or 0 if there is none.
    pub size: f64,
    /// The earlier and the later point.
    pub points: [u32; 2],
}

/// A curve's largest fall and largest rise.
pub type Moves = [Move; 2];

/// Each row's moves in each sweep, for a model of one output. A sweep is a unit of progress.
pub fn largest_moves(
    model: &dyn Model,
    rows: Rows<'_>,
    sweeps: &[Sweep],
    job: &Job,
) -> Result<Vec<Vec<Moves>>> {
    require!(model.outputs() == 1, "Monotonicity is that of one output.");
    let by_jumps = |sweep: &Sweep| match sweep.points.len() > MAX_DENSE_POINTS {
        true => jumps::largest_moves(model, rows, sweep, job),
        false => Ok(None),
    };
    let mut moves = sweeps.iter().map(by_jumps).collect::<Result<Vec<_>>>()?;
    let dense = sweeps.iter().zip(&moves).filter(|(_, moves)| moves.is_none());
    let dense: Vec<_> = dense.map(|(sweep, _)| *sweep).collect();
    let mut found = dense_moves(model, rows, &dense, job)?.into_iter();
    Ok(moves.iter_mut().filter_map(|moves| moves.take().or_else(|| found.next())).collect())
}

fn dense_moves(
    model: &dyn Model,
    rows: Rows<'_>,
    sweeps: &[Sweep],
    job: &Job,
) -> Result<Vec<Vec<Moves>>> {
    let mut moves = vec![Vec::new(); sweeps.len()];
    let points: usize = sweeps.iter().map(|sweep| sweep.points.len()).sum();
    let size = (BLOCK_CELLS / points.max(1)).max(1);
    for first in (0..rows.len()).step_by(size).filter(|_| points > 0) {
        let block = rows.slice(first..rows.len().min(first + size));
        let share = block.len() as f64 / rows.len() as f64;
        let sample = Sample { rows: block, weights: None, individual: true };
        let results = job.scaled(share, |job| sample.sweep(model, sweeps, job))?;
        for ((moves, result), sweep) in moves.iter_mut().zip(&results).zip(sweeps) {
            let curves = &result.individual;
            let is_single = model.is_costly() && curves.iter().all(|&v| f64::from(v as f32) == v);
            let rounding = ROUNDING[usize::from(is_single)];
            let each = curves.par_chunks(sweep.points.len()).with_min_len(64);
            job.parallel(|| moves.par_extend(each.map(|c| moves_of(c, |i| i as u32, rounding))));
        }
    }
    Ok(moves)
}

/// The moves of a curve, whose i-th value starts at the point `start(i)`. Each is between the two
/// nearest points that give it.
fn moves_of(curve: &[f64], start: impl Fn(usize) -> u32, rounding: f64) -> Moves {
    let (mut high, mut low, mut fall, mut rise) = (curve[0], curve[0], 0.0, 0.0);
    let mut ends = [0, 0];
    for (index, &value) in curve.iter().enumerate() {
        // Plain comparisons are one instruction each, unlike `max`, which looks for NaN.
        high = if value > high { value } else { high };
        low = if value < low { value } else { low };
        (fall, ends[0]) = if high - value > fall { (high - value, index) } else { (fall, ends[0]) };
        (rise, ends[1]) = if value - low > rise { (value - low, index) } else { (rise, ends[1]) };
    }
    let noise = rounding * high.abs().max(low.abs()).max(1e-3);
    [(fall, ends[0], 1.0), (rise, ends[1], -1.0)].map(|(size, end, sign)| {
        let is_origin = |&value: &f64| sign * (value - curve[end]) >= size - noise;
        match (size > noise).then(|| curve[..end].iter().rposition(is_origin)).flatten() {
            Some(origin) => Move { size, points: [start(origin + 1) - 1, start(end)] },
            None => Move::default(),
        }
    })
}

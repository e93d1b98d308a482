//! How far several models agree on each row's top reasons.
//!
//! A *reason* is a feature with the sign of its contribution: twice the feature's index, plus one
//! if it lowers the output. A row with fewer reasons than ranks has [`NO_REASON`] in the others.

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::data::matrix::Rows;
use crate::reasons::{Direction, rank};
use crate::runtime::job::Job;
use crate::{Result, require};

/// What fills the ranks that have no reason.
pub const NO_REASON: i32 = -1;
/// The rows that one worker takes. It sets the order of sums, whatever the threads.
const TASK_ROWS: usize = 1 << 11;

/// The running mean and sum of squared deviations of each row's values (Welford 1962).
pub struct Spread<'a> {
    /// The number of models that it holds.
    pub models: usize,
    /// Rows × features.
    pub means: &'a mut [f64],
    /// Rows × features.
    pub squares: &'a mut [f64],
}

/// Adds a model's values to `spread`. Returns each row's `top` reasons, and each feature's
/// weighted sum of absolute values.
pub fn add_model(
    values: Rows<'_>,
    weights: &[f64],
    (top, direction): (usize, Direction),
    spread: Spread<'_>,
    job: &Job,
) -> Result<(Vec<i32>, Vec<f64>)> {
    let (width, cells) = (values.width(), values.cells());
    let fits = spread.means.len() == cells.len() && spread.squares.len() == cells.len();
    require!(fits && weights.len() == values.len(), "The models' values do not fit.");
    let share = 1.0 / (spread.models + 1) as f64;
    let add = |cells: &[f64], weights: &[f64], means: &mut [f64], squares: &mut [f64]| {
        for ((value, mean), square) in cells.iter().zip(means).zip(squares) {
            let deviation = value - *mean;
            *mean += share * deviation;
            *square += deviation * (value - *mean);
        }
        let mut sizes = vec![0.0; width];
        for (row, weight) in cells.chunks_exact(width).zip(weights) {
            sizes.iter_mut().zip(row).for_each(|(size, value)| *size += weight * value.abs());
        }
        let ranking = rank(Rows::new(cells, width), |_, _| 0.0, top, direction)?;
        let reason = |(&feature, &value): (&isize, &f64)| match feature {
            ..0 => NO_REASON,
            _ => 2 * feature as i32 + i32::from(value < 0.0),
        };
        Ok((ranking.positions.iter().zip(&ranking.values).map(reason).collect::<Vec<_>>(), sizes))
    };
    let size = TASK_ROWS * width;
    let tasks = (
        cells.par_chunks(size),
        weights.par_chunks(TASK_ROWS),
        spread.means.par_chunks_mut(size),
        spread.squares.par_chunks_mut(size),
    );
    let parts: Result<Vec<_>> = job.watched(|watch| {
        let tasks = tasks.into_par_iter().filter(|_| !watch.stopped());
        tasks.map(|(cells, weights, means, squares)| add(cells, weights, means, squares)).collect()
    })?;
    let (mut reasons, mut sizes) = (Vec::with_capacity(values.len() * top), vec![0.0; width]);
    for (part_reasons, part_sizes) in parts? {
        reasons.extend(part_reasons);
        sizes.iter_mut().zip(part_sizes).for_each(|(size, part)| *size += part);
    }
    Ok((reasons, sizes))
}

/// The agreement of all pairs of models.
#[derive(Default)]
pub struct Agreement {
    /// Rows × ranks: the share of pairs that have the same set of reasons down to that rank.
    pub shares: Vec<f64>,
    /// For each row, the mean share of the ranks whose reasons a pair has in common.
    pub overlap: Vec<f64>,
    /// For two features, the lesser first: the weighted share of rows and pairs of models in which
    /// each model has one of them among its reasons, and lacks the other's.
    pub swaps: FxHashMap<[i32; 2], f64>,
}

/// Compares the models' reasons, each rows × `top`. The rows' weights sum to 1.
pub fn compare(reasons: &[&[i32]], top: usize, weights: &[f64], job: &Job) -> Result<Agreement> {
    let fits = reasons.iter().all(|reasons| reasons.len() == weights.len() * top);
    require!(fits && reasons.len() > 1 && top > 0, "The models' reasons do not fit.");
    let parts: Vec<_> = job.watched(|watch| {
        let task = |(task, weights): (usize, &[f64])| {
            let (mut part, mut lists) = (Agreement::default(), Vec::new());
            for (row, &weight) in (task * TASK_ROWS..).zip(weights).take_while(|_| !watch.stopped())
            {
                lists.clear();
                lists.extend(reasons.iter().map(|reasons| &reasons[row * top..][..top]));
                part.add_row(&mut lists, weight);
            }
            part
        };
        weights.par_chunks(TASK_ROWS).enumerate().map(task).collect()
    })?;
    let mut total = Agreement::default();
    for part in parts {
        total.shares.extend(part.shares);
        total.overlap.extend(part.overlap);
        part.swaps.into_iter().for_each(|(pair, w)| *total.swaps.entry(pair).or_default() += w);
    }
    Ok(total)
}

impl Agreement {
    /// Takes each model's list of reasons. Equal lists are compared with the others only once.
    fn add_row(&mut self, lists: &mut [&[i32]], weight: f64) {
        let (top, pairs) = (lists[0].len(), (lists.len() * (lists.len() - 1) / 2) as f64);
        let first = self.shares.len();
        self.shares.resize(first + top, pairs);
        let mut missed = 0.0;
        lists.sort_unstable();
        let mut rest = &*lists;
        for equal in lists.chunk_by(|a, b| a == b) {
            rest = &rest[equal.len()..];
            for other in rest.chunk_by(|a, b| a == b) {
                let (a, b, count) = (equal[0], other[0], (equal.len() * other.len()) as f64);
                let mut common = 0;
                for (rank, share) in self.shares[first..].iter_mut().enumerate() {
                    let has = |list: &[i32], reason| reason != NO_REASON && list.contains(&reason);
                    common += usize::from(a[rank] == b[rank])
                        + usize::from(has(&b[..rank], a[rank]))
                        + usize::from(has(&a[..rank], b[rank]));
                    *share -= if common > rank { 0.0 } else { count };
                }
                missed += count * (top - common) as f64;
                for lost in only_in(a, b) {
                    for gained in only_in(b, a) {
                        let pair = [lost.min(gained) / 2, lost.max(gained) / 2];
                        *self.swaps.entry(pair).or_default() += weight * count / pairs;
                    }
                }
            }
        }
        self.shares[first..].iter_mut().for_each(|share| *share /= pairs);
        self.overlap.push(1.0 - missed / (pairs * top as f64));
    }
}

fn only_in(reasons: &[i32], other: &[i32]) -> impl Iterator<Item = i32> {
    reasons.iter().copied().filter(|reason| *reason != NO_REASON && !other.contains(reason))
}

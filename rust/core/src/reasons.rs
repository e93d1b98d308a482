//! Reason codes: each row's strongest features, and whether their ranks are certain.
//!
//! Only the top of a row is sorted, so a row of p features costs O(p + k log k).

use crate::data::matrix::Rows;
use crate::{Result, require};

/// The standard errors within which two values cannot be told apart, at 95%.
const Z_95: f64 = 1.96;

/// Which values count as strong.
#[derive(Clone, Copy)]
pub enum Direction {
    /// Those far from zero.
    Any,
    /// High ones.
    Up,
    /// Low ones.
    Down,
}

/// The strongest features of some rows, row after row and the strongest first.
#[derive(Default)]
pub struct Ranking {
    /// Each one's index, or −1 if it does not move the output in the direction.
    pub positions: Vec<isize>,
    /// Its value.
    pub values: Vec<f64>,
    /// Its standard error.
    pub errors: Vec<f64>,
    /// Whether it cannot be told from the feature ranked just above or below.
    pub tied: Vec<bool>,
}

/// Ranks `count` features in each row. Of two equal ones, the earlier comes first.
///
/// `error(row, feature)` is a value's standard error, or NaN if that is unknown.
pub fn rank(
    values: Rows<'_>,
    error: impl Fn(usize, usize) -> f64,
    count: usize,
    direction: Direction,
) -> Result<Ranking> {
    require!(count <= values.width(), "There are fewer features than reasons.");
    let strength = |value: f64| match direction {
        _ if value.is_nan() => f64::NEG_INFINITY,
        Direction::Any => value.abs(),
        Direction::Up => value + 0.0,
        Direction::Down => 0.0 - value,
    };
    let strongest_first =
        |a: &(f64, usize), b: &(f64, usize)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1));
    let (mut ranking, mut top) = (Ranking::default(), Vec::with_capacity(values.width()));
    for (row, values) in values.iter().enumerate() {
        top.clear();
        top.extend(values.iter().map(|&value| strength(value)).zip(0..));
        // One more than is shown, since the last reason may tie with the first that is left out.
        if count + 1 < top.len() {
            top.select_nth_unstable_by(count, strongest_first);
            top.truncate(count + 1);
        }
        top.sort_unstable_by(strongest_first);
        let mut ties_above = false;
        for (rank, &(size, feature)) in top[..count].iter().enumerate() {
            let feature_error = error(row, feature);
            let ties_below = top.get(rank + 1).is_some_and(|&(next_size, next)| {
                // An unknown error separates nothing.
                let is_apart = size - next_size > Z_95 * feature_error.hypot(error(row, next));
                !is_apart
            });
            ranking.positions.push(if size > 0.0 { feature as isize } else { -1 });
            ranking.values.push(values[feature]);
            ranking.errors.push(feature_error);
            ranking.tied.push(ties_above || ties_below);
            ties_above = ties_below;
        }
    }
    Ok(ranking)
}

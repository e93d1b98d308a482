//! An order of the background in which the rows of a block are alike.
//!
//! Rows that go the same ways share the branches of a [walk](super::walk), which saves about 30%
//! of its time. They are ordered as the leaves of a k-d tree (Bentley 1975), on the number of each
//! feature's splits that send a row left.

use super::outcomes::BLOCK_ROWS;
use super::splits::Splits;
use crate::data::matrix::Rows;

/// Returns the positions of the rows of `features`, in that order.
pub fn alike_rows(splits: &Splits, features: Rows<'_>) -> Vec<usize> {
    let mut order: Vec<_> = (0..features.len()).collect();
    if order.len() <= BLOCK_ROWS {
        return order;
    }
    let mut by_feature = vec![Vec::new(); features.width()];
    splits.all.iter().for_each(|each| by_feature[each.split.feature as usize].push(&each.split));
    let used = by_feature.iter().enumerate().filter(|(_, splits)| !splits.is_empty());
    let counts = used.map(|(feature, splits)| {
        let count = |value| splits.iter().filter(|split| split.goes_left(value)).count() as f32;
        features.column(feature).map(count).collect()
    });
    divide(&mut order, &counts.collect::<Vec<_>>());
    order
}

/// Halves the rows, in whole blocks, by the counts that vary most among them.
fn divide(rows: &mut [usize], counts: &[Vec<f32>]) {
    if rows.len() <= BLOCK_ROWS {
        return;
    }
    let spread = |counts: &[f32]| {
        let values = rows.iter().map(|&row| f64::from(counts[row]));
        let mean = values.clone().sum::<f64>() / rows.len() as f64;
        values.map(|value| (value - mean).abs()).sum::<f64>()
    };
    let spreads = counts.iter().map(|counts| (spread(counts), counts));
    let Some((_, widest)) = spreads.max_by(|a, b| a.0.total_cmp(&b.0)) else { return };
    rows.sort_by(|&a, &b| widest[a].total_cmp(&widest[b]));
    let (first, second) = rows.split_at_mut(rows.len().div_ceil(BLOCK_ROWS) / 2 * BLOCK_ROWS);
    divide(first, counts);
    divide(second, counts);
}

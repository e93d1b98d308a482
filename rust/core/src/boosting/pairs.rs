//! The coarser bins that pairs use.

use super::bags::Bags;

/// One feature's bins in all its pairs.
pub(super) struct PairAxis {
    /// For each bin of the feature, its bin in a pair. One that no training row has is `len`.
    pub of_bin: Vec<u8>,
    pub len: usize,
    /// The pair's bin of each training row.
    pub column: Vec<u8>,
}

impl PairAxis {
    /// Merges neighbouring bins into at most 32 to 64 of about equal size, after one for missing
    /// values. Levels have no order, so they are sorted by their `level_scores`.
    pub fn new(column: &[u8], bins: usize, level_scores: Option<&[Bags]>) -> Self {
        let max_bins = column.len().isqrt().clamp(32, 64);
        let mut counts = vec![0usize; bins];
        column.iter().for_each(|&bin| counts[bin as usize] += 1);
        let missing = bins - 1;
        let mut order: Vec<_> = (0..missing).filter(|&bin| counts[bin] > 0).collect();
        if let Some(scores) = level_scores {
            order.sort_by(|&a, &b| scores[a].sum().total_cmp(&scores[b].sum()));
        }
        let (mut of_bin, first) = (vec![None; bins], usize::from(counts[missing] > 0));
        of_bin[missing] = (first > 0).then_some(0);
        let (mut merged, mut size, mut rows_left) = (0, 0, column.len() - counts[missing]);
        for (i, &bin) in order.iter().enumerate() {
            let slots = max_bins - merged;
            let is_due = order.len() - i < slots || size + counts[bin] / 2 >= rows_left / slots;
            if size > 0 && slots > 1 && is_due {
                (merged, rows_left, size) = (merged + 1, rows_left - size, 0);
            }
            (of_bin[bin], size) = (Some(first + merged), size + counts[bin]);
        }
        let len = first + merged + usize::from(!order.is_empty());
        let of_bin: Vec<_> = of_bin.iter().map(|bin| bin.unwrap_or(len) as u8).collect();
        Self { column: column.iter().map(|&bin| of_bin[bin as usize]).collect(), of_bin, len }
    }
}

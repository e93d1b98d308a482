//! Which rows are drawn: two from each of many strata of similar rows.
//!
//! Rows are sorted by their class and by what the model gains on them, and rows with a high loss
//! get more strata, since their values are larger. With enough strata each row has its own, and the
//! choice of rows adds no error.

use rand::RngExt;

use super::games::Games;
use crate::runtime::rng::Rng;

/// The rows that have weight, in sorted order.
pub struct SortedRows {
    rows: Vec<usize>,
    /// The weight before each row, followed by the total.
    weights: Vec<f64>,
    /// The share of the draws up to and including each row.
    shares: Vec<f64>,
}

/// Neighbouring rows, or a part of one row's weight.
pub struct Stratum {
    first: usize,
    last: usize,
    pub weight: f64,
}

impl SortedRows {
    pub fn new(games: &Games) -> Self {
        let (data, losses) = (games.data, &games.losses);
        let mean_truth: f64 = data.truths.column(0).zip(data.weights).map(|(y, w)| y * w).sum();
        let key = |row: usize| {
            let truth = data.truths.row(row)[0];
            let class = if data.metric.takes_classes() {
                truth as u32
            } else {
                (truth > mean_truth).into()
            };
            (class, losses[row][0] - losses[row][1], row)
        };
        let mut keys: Vec<_> = games.rows().map(key).collect();
        keys.sort_unstable_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)).then(a.2.cmp(&b.2)));
        let rows: Vec<_> = keys.into_iter().map(|(.., row)| row).collect();
        // Half of the draws follow the weights alone, as a row with a low loss can matter too.
        let mean_loss = games.mean_losses().iter().sum::<f64>().max(f64::MIN_POSITIVE);
        let (mut weights, mut shares, mut share) = (vec![0.0], Vec::new(), 0.0);
        for (i, &row) in rows.iter().enumerate() {
            share +=
                data.weights[row] * (1.0 + (losses[row][0] + losses[row][1]).max(0.0) / mean_loss);
            weights.push(weights[i] + data.weights[row]);
            shares.push(share);
        }
        shares.iter_mut().for_each(|each| *each /= share);
        Self { rows, weights, shares }
    }

    /// Divides the rows into `count` strata.
    pub fn strata(&self, count: usize) -> Vec<Stratum> {
        let (mut strata, mut first) = (Vec::with_capacity(count), 0);
        let weight = |first: usize, last: usize| self.weights[last + 1] - self.weights[first];
        for (last, share) in self.shares.iter().enumerate() {
            let is_end = last + 1 == self.rows.len();
            let due = if is_end { count } else { ((share * count as f64) as usize).min(count - 1) };
            if due > strata.len() + 1 && first < last {
                strata.push(Stratum { first, last: last - 1, weight: weight(first, last - 1) });
                first = last;
            }
            if due > strata.len() {
                let weight = weight(first, last) / (due - strata.len()) as f64;
                strata.resize_with(due, || Stratum { first, last, weight });
                first = last + 1;
            }
        }
        strata
    }

    /// Draws one of a stratum's rows by weight.
    pub fn draw(&self, &Stratum { first, last, .. }: &Stratum, rng: &mut Rng) -> usize {
        let (start, end) = (self.weights[first], self.weights[last + 1]);
        let point = start + rng.random::<f64>() * (end - start);
        self.rows[first + self.weights[first + 1..=last].partition_point(|&sum| sum <= point)]
    }
}

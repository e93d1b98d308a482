//! The weighted histogram and mean of each column of a table.

use rayon::prelude::*;

use crate::data::matrix::{ColumnSet, Source};
use crate::runtime::job::Job;
use crate::{Result, require};

/// The columns that one worker reads: a cache line of a row.
const TASK_COLUMNS: usize = 8;
/// The rows between two checks for an interrupt.
const BLOCK_ROWS: usize = 1 << 16;

/// What was counted of a column.
pub struct Histogram {
    /// The weight up to and including each cut, above the last, and then of missing values.
    pub weights: Vec<f64>,
    /// The weighted sum of the values that are present.
    pub sum: f64,
}

/// Takes ascending cuts for each column, and a weight for each row.
pub fn histograms(
    table: Source<'_>,
    cuts: &[Vec<f64>],
    weights: &[f64],
    job: &Job,
) -> Result<Vec<Histogram>> {
    let fits = cuts.len() == table.width() && weights.len() == table.len();
    require!(fits, "Each column needs its cuts, and each row a weight.");
    job.watched(|watch| {
        let count = |(task, cuts): (usize, &[Vec<f64>])| {
            let columns = (task * TASK_COLUMNS..).take(cuts.len()).collect();
            let columns = ColumnSet::new(columns, table.width());
            let empty =
                |cuts: &Vec<f64>| Histogram { weights: vec![0.0; cuts.len() + 2], sum: 0.0 };
            let mut histograms: Vec<_> = cuts.iter().map(empty).collect();
            let blocks = table.blocks(BLOCK_ROWS).zip(weights.chunks(BLOCK_ROWS));
            for (block, weights) in blocks.take_while(|_| !watch.stopped()) {
                block.for_each_column_chunk(&columns, |column, first, values| {
                    histograms[column].add(&cuts[column], values, &weights[first..]);
                });
            }
            histograms
        };
        cuts.par_chunks(TASK_COLUMNS).enumerate().flat_map_iter(count).collect()
    })
}

impl Histogram {
    fn add(&mut self, cuts: &[f64], values: &[f64], weights: &[f64]) {
        let mut sum = 0.0;
        for (&value, &weight) in values.iter().zip(weights) {
            let (bin, term) = match value.is_nan() {
                true => (cuts.len() + 1, 0.0),
                false => (cuts.partition_point(|&cut| cut < value), weight * value),
            };
            self.weights[bin] += weight;
            sum += term;
        }
        self.sum += sum;
    }
}

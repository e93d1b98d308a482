//! The distinct background rows, in blocks of which any random few are a stratified sample.
//!
//! A small background is always used whole, and so are the heavy rows of a large one. The others
//! are sorted by their first output and cut into 128 strata, each of which deals one row to each
//! *optional* block. Their [bins](crate::shapley::bins) correct a sample for what the strata miss.

use std::ops::Range;

use rand::seq::SliceRandom;

use crate::data::matrix::{Matrix, Rows};
use crate::data::players::Players;
use crate::runtime::rng;
use crate::shapley::bins::Bins;
use crate::trees::derived::outcomes::BLOCK_ROWS;

/// The fewest optional blocks that are used, so that their variance can be trusted.
pub const MIN_OPTIONAL_BLOCKS: usize = 16;
/// A row with more than this part of the weight is in every sample.
const HEAVY: f64 = 2.0 / (MIN_OPTIONAL_BLOCKS * BLOCK_ROWS) as f64;

/// Weighted rows with their margins, block after block.
pub struct References {
    pub rows: Matrix,
    pub weights: Vec<f64>,
    pub margins: Matrix,
    pub blocks: Vec<Range<usize>>,
    /// The number of blocks before the optional ones.
    pub required: usize,
    /// The bins of the rows of the optional blocks, if some of those can be left out.
    pub bins: Option<Bins>,
}

impl References {
    /// Arranges distinct rows whose weights sum to 1.
    pub fn new(
        (rows, weights): (Rows<'_>, &[f64]),
        players: &Players,
        margins: Rows<'_>,
        outputs: Rows<'_>,
    ) -> Self {
        let is_large = rows.len() > MIN_OPTIONAL_BLOCKS * BLOCK_ROWS;
        let (mut light, heavy): (Vec<_>, Vec<_>) =
            (0..rows.len()).partition(|&row| is_large && weights[row] <= HEAVY);
        light.sort_by(|&a, &b| outputs.row(a)[0].total_cmp(&outputs.row(b)[0]));
        let mut members: Vec<_> = heavy.chunks(BLOCK_ROWS).map(Vec::from).collect();
        let (required, optional) = (members.len(), light.len().div_ceil(BLOCK_ROWS));
        members.resize(required + optional, Vec::new());
        let (mut rng, mut order) = (rng::stream(0, &[]), Vec::from_iter(required..members.len()));
        for stratum in light.chunks(optional.max(1)) {
            order.shuffle(&mut rng);
            stratum.iter().zip(&order).for_each(|(&row, &block)| members[block].push(row));
        }
        let mut end = 0;
        let range = |block: &Vec<usize>| {
            end += block.len();
            end - block.len()..end
        };
        let (blocks, all) = (members.iter().map(range).collect(), members.concat());
        let rows = rows.select(all.iter().copied());
        let weights: Vec<_> = all.iter().map(|&row| weights[row]).collect();
        let light = heavy.len()..weights.len();
        let bins = (optional > MIN_OPTIONAL_BLOCKS)
            .then(|| Bins::new(rows.view().slice(light.clone()), &weights[light], players));
        Self { rows, weights, margins: margins.select(all), blocks, required, bins }
    }

    /// The bins, with the index in them of a block's first row; None if that block has none.
    pub fn bins_of(&self, block: usize) -> Option<(&Bins, usize)> {
        let bins = self.bins.as_ref().filter(|_| block >= self.required)?;
        Some((bins, self.blocks[block].start - self.blocks[self.required].start))
    }

    /// The weights of a block's rows.
    pub fn weights_of(&self, block: usize) -> &[f64] {
        &self.weights[self.blocks[block].clone()]
    }

    /// The order in which the blocks are used.
    pub fn order(&self, seed: u64) -> Vec<usize> {
        let mut order = Vec::from_iter(0..self.blocks.len());
        order[self.required..].shuffle(&mut rng::stream(seed, &[]));
        order
    }

    /// The number of blocks that every row uses.
    pub fn min_blocks(&self) -> usize {
        self.blocks.len().min(self.required + MIN_OPTIONAL_BLOCKS)
    }

    /// The total weight of the optional blocks.
    pub fn optional_weight(&self) -> f64 {
        self.blocks.get(self.required).map_or(0.0, |first| self.weights[first.start..].iter().sum())
    }
}

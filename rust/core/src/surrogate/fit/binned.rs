//! A table with a byte for each value: the index of its bin.

use std::cmp::Reverse;
use std::ops::Range;

use rayon::prelude::*;

use super::Threads;
use crate::data::matrix::{Rows, STORED_ZERO};
use crate::rule::{Kind, cuts};
use crate::runtime::job::Watch;

/// The max bins for a column's present values. One more holds the missing ones.
pub const MAX_BINS: usize = 255;
/// The rows for each bin from which edges are chosen. Thresholds do not depend on them.
const SAMPLED_PER_BIN: usize = 32;
/// The rows that search a column's edges together, so that their loads overlap.
const TILE: usize = 16;
/// The rows that one worker codes at a time.
const CHUNK_ROWS: usize = 4096;

/// How one column's values become bins.
#[derive(Clone, Debug)]
pub enum Coding {
    /// Ascending upper edges, padded with infinity to a power of two.
    Edges(Vec<f64>),
    /// The commonest levels have a bin each, and all others share the bin after them.
    Levels {
        /// The bin of each level.
        bin_of: Vec<u8>,
        /// The level of each bin but the shared one.
        level_of: Vec<u32>,
    },
}

/// Rows, with their bins. It serves any number of fits.
pub struct Binned<'a> {
    pub(super) rows: Rows<'a>,
    pub(super) kinds: &'a [Kind],
    pub(crate) codings: Vec<Coding>,
    /// Whether each column has a missing value.
    pub(super) has_missing: Vec<bool>,
    /// Where each column's bins start among those of all columns, and then their total.
    pub(super) starts: Vec<usize>,
    codes: Vec<u8>,
}

impl<'a> Binned<'a> {
    /// Bins each numeric column into at most `bins` bins; 32 suit a few thousand rows.
    pub fn new(rows: Rows<'a>, kinds: &'a [Kind], bins: usize, threads: Threads<'_>) -> Self {
        let width = rows.width();
        assert_eq!(kinds.len(), width, "each column has a kind");
        let coding = |feature| Coding::of(rows, feature, kinds[feature], bins.clamp(2, MAX_BINS));
        let codings: Vec<_> = match threads {
            Some(_) => (0..width).into_par_iter().map(coding).collect(),
            None => (0..width).map(coding).collect(),
        };
        let mut starts = vec![0];
        codings.iter().for_each(|coding| starts.push(starts[starts.len() - 1] + coding.bins() + 1));

        let mut codes = vec![0; rows.cells().len()];
        let code = |(cells, codes): (&[f64], &mut [u8])| {
            let mut has_missing = vec![false; width];
            if !threads.is_some_and(Watch::stopped) {
                write_codes(&codings, Rows::new(cells, width), codes, &mut has_missing);
            }
            has_missing
        };
        let has_missing = if threads.is_some() {
            let chunks = rows.cells().par_chunks(CHUNK_ROWS * width);
            let either = |a: Vec<bool>, b: Vec<bool>| a.iter().zip(b).map(|(a, b)| a | b).collect();
            let found = chunks.zip(codes.par_chunks_mut(CHUNK_ROWS * width)).map(code);
            found.reduce(|| vec![false; width], either)
        } else {
            code((rows.cells(), &mut codes))
        };
        Self { rows, kinds, codings, has_missing, starts, codes }
    }

    /// Whether a column has a missing value.
    pub fn has_missing(&self, feature: usize) -> bool {
        self.has_missing[feature]
    }

    #[inline]
    pub(crate) fn codes(&self, row: u32) -> &[u8] {
        &self.codes[row as usize * self.kinds.len()..][..self.kinds.len()]
    }

    #[inline]
    pub(crate) fn code(&self, row: u32, feature: usize) -> usize {
        self.codes[row as usize * self.kinds.len() + feature].into()
    }

    #[inline]
    pub(crate) fn value(&self, row: u32, feature: usize) -> f64 {
        self.rows.cells()[row as usize * self.kinds.len() + feature]
    }

    /// A column's range among the bins of all columns. Its last bin is that of missing values.
    pub(crate) fn span(&self, feature: usize) -> Range<usize> {
        self.starts[feature]..self.starts[feature + 1]
    }

    /// A value that falls into a column's bin: its upper edge, its level, or NaN.
    pub(crate) fn representative(&self, feature: usize, bin: usize) -> f64 {
        match &self.codings[feature] {
            _ if bin + 1 == self.span(feature).len() => f64::NAN,
            Coding::Edges(edges) => edges[bin],
            Coding::Levels { level_of, .. } => (*level_of.get(bin).unwrap_or(&u32::MAX)).into(),
        }
    }
}

impl Coding {
    fn of(rows: Rows<'_>, feature: usize, kind: Kind, bins: usize) -> Self {
        let Kind::Category(levels) = kind else {
            // An odd step does not fall in with rows that alternate.
            let step = (rows.len() / (bins * SAMPLED_PER_BIN)) | 1;
            let sample = cuts::sorted(rows.column(feature).step_by(step));
            return Self::from_cuts(cuts::quantiles(kind, &sample, bins));
        };
        let mut level_of: Vec<u32> = (0..levels).collect();
        if level_of.len() >= MAX_BINS {
            let mut counts = vec![0usize; level_of.len()];
            let present = rows.column(feature).filter(|code| *code < f64::from(levels));
            present.for_each(|code| counts[code as usize] += 1);
            level_of.sort_by_key(|&level| Reverse(counts[level as usize]));
            level_of.truncate(MAX_BINS - 1);
        }
        Self::from_levels(level_of, levels as usize)
    }

    /// The bins between fewer than [`MAX_BINS`] ascending cuts.
    pub fn from_cuts(mut edges: Vec<f64>) -> Self {
        edges.iter_mut().filter(|edge| **edge == 0.0).for_each(|edge| *edge = STORED_ZERO);
        edges.resize((edges.len() + 1).next_power_of_two(), f64::INFINITY);
        Self::Edges(edges)
    }

    /// A bin for each of fewer than [`MAX_BINS`] of the `levels`, and one for all others.
    pub fn from_levels(level_of: Vec<u32>, levels: usize) -> Self {
        let mut bin_of = vec![level_of.len() as u8; levels];
        level_of.iter().zip(0..).for_each(|(&level, bin)| bin_of[level as usize] = bin);
        Self::Levels { bin_of, level_of }
    }

    /// The number of bins for present values.
    pub fn bins(&self) -> usize {
        match self {
            Self::Edges(edges) => edges.partition_point(|&edge| edge < f64::INFINITY) + 1,
            Self::Levels { level_of, .. } => level_of.len() + 1,
        }
    }

    /// The bins of present values; anything for missing ones.
    #[inline]
    fn search(&self, values: &[f64; TILE]) -> [usize; TILE] {
        match self {
            Self::Edges(edges) => {
                let (mut bins, last) = ([0; TILE], edges.len() - 1);
                let mut step = edges.len() / 2;
                while step > 0 {
                    for (bin, &value) in bins.iter_mut().zip(values) {
                        let above = edges[(*bin + step - 1) & last] < value;
                        *bin = std::hint::select_unpredictable(above, *bin + step, *bin);
                    }
                    step /= 2;
                }
                bins
            }
            Self::Levels { bin_of, level_of } => values
                .map(|code| bin_of.get(code as usize).map_or(level_of.len(), |&bin| bin.into())),
        }
    }
}

/// Writes the bin of each cell, and notes the columns that have a missing value.
pub fn write_codes(codings: &[Coding], rows: Rows<'_>, codes: &mut [u8], has_missing: &mut [bool]) {
    let width = rows.width();
    let missing: Vec<_> = codings.iter().map(Coding::bins).collect();
    for (cells, codes) in rows.cells().chunks(TILE * width).zip(codes.chunks_mut(TILE * width)) {
        for (feature, coding) in codings.iter().enumerate() {
            let values = std::array::from_fn(|i| *cells.get(i * width + feature).unwrap_or(&0.0));
            let mut bins = coding.search(&values);
            if values.iter().fold(false, |any, value| any | value.is_nan()) {
                has_missing[feature] = true;
                for (bin, value) in bins.iter_mut().zip(values) {
                    *bin = if value.is_nan() { missing[feature] } else { *bin };
                }
            }
            for (i, bin) in bins.into_iter().enumerate() {
                if let Some(code) = codes.get_mut(i * width + feature) {
                    *code = bin as u8;
                }
            }
        }
    }
}

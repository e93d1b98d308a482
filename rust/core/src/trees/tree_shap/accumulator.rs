//! The sums of a block's SHAP values: one column for each value that can be nonzero.
//!
//! Only players that some tree splits on have columns, and they are indexed among themselves. A
//! pair of players has one column, which holds half of their interaction.

use crate::data::players::Players;
use crate::trees::aligned::{Aligned, PADDING, column_stride, prefetch};
use crate::trees::keys::Keys;

pub struct UsedFeatures {
    pub total_players: usize,
    /// The index of each used player among all players.
    pub players: Vec<usize>,
    /// For each feature that a tree splits on, its player's index in `players`.
    pub of_feature: Vec<u32>,
}

impl UsedFeatures {
    pub fn new(keys: &Keys, all: &Players) -> Self {
        let mut is_used = vec![false; all.count()];
        keys.features().for_each(|feature| is_used[all.of_column()[feature]] = true);
        let players: Vec<_> = (0..all.count()).filter(|&player| is_used[player]).collect();
        let index = |player: &usize| players.partition_point(|other| other < player) as u32;
        let of_feature = all.of_column().iter().map(index).collect();
        Self { total_players: all.count(), players, of_feature }
    }
}

/// The index of a player, and of a second one for an interaction.
pub type PlayerOrPair = (usize, Option<usize>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Columns {
    /// The number of used players.
    pub players: usize,
    pub outputs: usize,
    /// Whether pairs of players have columns.
    pub interactions: bool,
}

impl Columns {
    pub fn count(self) -> usize {
        self.per_output(self.players) * self.outputs
    }

    /// The number of columns of `players` players for one output.
    pub fn per_output(self, players: usize) -> usize {
        if self.interactions { players * (players + 1) / 2 } else { players }
    }

    /// Iterates over `players` players, and over their pairs if pairs have columns.
    pub fn players_and_pairs(self, players: usize) -> impl Iterator<Item = PlayerOrPair> {
        (0..players).flat_map(move |one| {
            let others = (0..if self.interactions { one } else { 0 }).map(Some);
            others.chain([None]).map(move |other| (one, other))
        })
    }

    pub fn index(self, one: u32, other: Option<u32>, output: usize) -> usize {
        other.map_or(self.single(one, output), |other| self.pair(one, other, output))
    }

    #[inline(always)]
    pub fn single(self, player: u32, output: usize) -> usize {
        player as usize * self.outputs + output
    }

    #[inline(always)]
    pub fn pair(self, one: u32, other: u32, output: usize) -> usize {
        let (low, high) = (one.min(other) as usize, one.max(other) as usize);
        (self.players + high * (high - 1) / 2 + low) * self.outputs + output
    }
}

pub struct ShapAccumulator {
    pub columns: Columns,
    pub rows: usize,
    /// The distance between columns: at least the rows, padded to a multiple of eight.
    pub stride: usize,
    /// The sums, column after column.
    pub values: Aligned<f64>,
}

impl ShapAccumulator {
    pub fn new(columns: Columns, rows: usize) -> Self {
        let stride = column_stride(rows);
        Self { columns, rows, stride, values: Aligned::zeros(columns.count() * stride + PADDING) }
    }

    #[inline(always)]
    pub fn column(&mut self, column: usize) -> &mut [f64] {
        &mut self.values[column * self.stride..][..self.stride]
    }

    /// Sets the rows from `first` on to those of `part`.
    pub fn copy_rows(&mut self, first: usize, part: &Self) {
        for (column, sums) in (0..self.columns.count()).zip(part.values.chunks(part.stride)) {
            self.column(column)[first..][..part.rows].copy_from_slice(&sums[..part.rows]);
        }
    }

    pub fn plus(mut self, other: Self) -> Self {
        self.values.iter_mut().zip(&*other.values).for_each(|(sum, value)| *sum += value);
        self
    }

    /// Combines each sum with its entry of `results`, which is (rows, players, outputs) or (rows,
    /// players, players, outputs). The diagonal gets a SHAP value minus its interactions.
    pub fn write_to(
        &self,
        used: &UsedFeatures,
        results: &mut [f64],
        combine: impl Fn(&mut f64, f64),
    ) {
        let Self { columns, stride, .. } = *self;
        let (sums, outputs) = (&*self.values, columns.outputs);
        let row_len = used.total_players * outputs;
        let width = if columns.interactions { used.total_players * row_len } else { row_len };
        let players = || used.players.iter().copied().zip(0..);
        // Eight rows share a cache line of each column.
        for (rows, first) in results.chunks_mut(8 * width).zip((0..).step_by(8)) {
            let read = |column: usize| -> [f64; 8] {
                // There are too many columns for the processor to see that each is read in order.
                prefetch(sums.as_ptr().wrapping_add(column * stride + first + 8));
                *sums[column * stride + first..].first_chunk().expect("columns are padded")
            };
            let mut write = |offset: usize, values: [f64; 8]| {
                let entries = rows[offset..].iter_mut().step_by(width);
                entries.zip(values).for_each(|(entry, value)| combine(entry, value));
            };
            for (player, one) in players() {
                let start = if columns.interactions { player * row_len } else { 0 };
                for output in 0..outputs {
                    let mut rest = read(columns.single(one, output));
                    if columns.interactions {
                        for (partner, other) in players().filter(|&(_, other)| other != one) {
                            let half = read(columns.pair(one, other, output));
                            // Among many players, most pairs share no path.
                            if half.iter().fold(0, |bits, half| bits | half.to_bits()) == 0 {
                                continue;
                            }
                            write(start + partner * outputs + output, half);
                            rest.iter_mut().zip(half).for_each(|(rest, half)| *rest -= half);
                        }
                    }
                    write(start + player * outputs + output, rest);
                }
            }
        }
    }
}

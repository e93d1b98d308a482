//! [Keys](super::keys) binned into bytes, so that one instruction evaluates a split on 64 rows.
//!
//! A row goes right if `byte & mask > threshold`. A threshold key becomes its rank among the
//! thresholds in use, spread over as many bytes as that needs; a set key is cut into its eight
//! bytes. Binning pays where every split is evaluated on every row.

use std::ops::Range;

use fearless_simd::{i8x64, mask8x64, prelude::*};

use super::aligned::Aligned;
use super::keys::{Cuts, KeyBlock, KeySplit, Keys};

/// The number of rows on which a split is evaluated at once.
pub const TILE: usize = 256;
/// The vectors that hold one byte for each row of a tile.
pub const VECTORS: usize = TILE / 64;
/// The number of thresholds that one byte distinguishes.
const RANKS: usize = 255;

/// One byte for each row of a tile.
pub type ByteColumn = [i8; TILE];

/// A split, as a comparison of one byte.
#[derive(Clone, Copy, Debug)]
pub struct ByteSplit {
    byte: u32,
    mask: i8,
    threshold: i8,
}

impl ByteSplit {
    #[inline(always)]
    pub fn go_right<S: Simd>(self, simd: S, tile: &[ByteColumn]) -> [mask8x64<S>; VECTORS] {
        let mut masks = [mask8x64::splat(simd, false); VECTORS];
        for (mask, &bytes) in masks.iter_mut().zip(tile[self.byte as usize].as_chunks().0) {
            *mask = (i8x64::load_array(simd, bytes) & self.mask).simd_gt(self.threshold);
        }
        masks
    }

    /// [`Self::go_right`] for the bytes of one row.
    #[inline(always)]
    pub fn goes_right(self, row: &[i8]) -> bool {
        row[self.byte as usize] & self.mask > self.threshold
    }
}

struct KeyBins {
    key: usize,
    first_byte: usize,
    bytes: usize,
    /// The thresholds in use, or `None` for a set key.
    cuts: Option<Cuts>,
}

pub struct Bins {
    by_key: Vec<KeyBins>,
    bytes: usize,
}

impl Bins {
    pub fn new(keys: &Keys, splits: impl Iterator<Item = KeySplit>) -> Self {
        let mut splits_by_key = vec![Vec::new(); keys.count()];
        splits.for_each(|split| splits_by_key[split.key()].push(split));
        let mut bins = Self { by_key: Vec::new(), bytes: 0 };
        for (key, splits) in splits_by_key.iter().enumerate() {
            let Some(last_set) = splits.iter().map(|split| split.shift()).max() else { continue };
            let thresholds = || splits.iter().map(|split| split.threshold).collect();
            let cuts = (!keys.is_set_key(key)).then(|| Cuts::new(thresholds()));
            let ranked = cuts.as_ref().map(|cuts| cuts.as_slice().len().div_ceil(RANKS));
            let bytes = ranked.unwrap_or(last_set as usize / 8 + 1);
            bins.by_key.push(KeyBins { key, first_byte: bins.bytes, bytes, cuts });
            bins.bytes += bytes;
        }
        bins
    }

    /// The number of bytes for a row.
    pub fn count(&self) -> usize {
        self.bytes
    }

    /// Converts one of the splits passed to [`Self::new`] to its byte form.
    pub fn narrow(&self, split: KeySplit) -> ByteSplit {
        let key_bins = &self.by_key[self.by_key.partition_point(|bins| bins.key < split.key())];
        let (byte, mask, threshold) = if let Some(cuts) = &key_bins.cuts {
            let rank = cuts.rank(split.threshold);
            (rank / RANKS, -1, (rank % RANKS) as i8 ^ i8::MIN)
        } else {
            let mask = (0x80u8 >> (split.shift() % 8)).cast_signed();
            (split.shift() as usize / 8, mask, -i8::from(mask < 0))
        };
        ByteSplit { byte: (key_bins.first_byte + byte) as u32, mask, threshold }
    }

    #[inline(always)]
    pub fn encode<S: Simd>(&self, simd: S, keys: &KeyBlock) -> BinBlock {
        let width = self.bytes.max(1);
        let mut bytes = Aligned::zeros(keys.rows().div_ceil(TILE) * width * TILE);
        let tiles = bytes.as_chunks_mut::<TILE>().0;
        let mut ranks = [0; TILE];
        for KeyBins { key, first_byte, bytes: len, cuts } in &self.by_key {
            let cuts = cuts.as_ref().map(|cuts| (cuts, cuts.as_slice()));
            for (keys, tile) in keys.column(*key).chunks(TILE).zip(tiles.chunks_mut(width)) {
                let ranks = &mut ranks[..keys.len()];
                match cuts {
                    Some((_, few)) if few.len() <= 8 * S::i64s::LEN => {
                        rank_by_scan(simd, few, keys, ranks)
                    }
                    Some((many, _)) => {
                        ranks.copy_from_slice(keys);
                        many.rank_all(ranks);
                    }
                    None => {}
                }
                for (index, bytes) in tile[*first_byte..][..*len].iter_mut().enumerate() {
                    if cuts.is_some() {
                        let below = (index * RANKS) as i32;
                        for (byte, &rank) in bytes.iter_mut().zip(&*ranks) {
                            *byte = (rank as i32 - below).clamp(0, RANKS as i32) as i8 ^ i8::MIN;
                        }
                    } else {
                        // A set bit means left, which is the smaller number only in the sign.
                        for (byte, &key) in bytes.iter_mut().zip(keys) {
                            *byte = (key >> (56 - 8 * index)) as i8 ^ i8::MAX;
                        }
                    }
                }
            }
        }
        BinBlock { bytes, width }
    }
}

/// Ranks keys by comparing them with every cut. With few cuts this beats a binary search: it makes
/// SIMD prediction of 100 small trees up to 1.2 times as fast.
#[inline(always)]
fn rank_by_scan<S: Simd>(simd: S, cuts: &[i64], keys: &[i64], ranks: &mut [i64]) {
    let lanes = S::i64s::LEN;
    for (keys, ranks) in keys.chunks_exact(lanes).zip(ranks.chunks_exact_mut(lanes)) {
        let keys = S::i64s::from_slice(simd, keys);
        let mut rank = S::i64s::splat(simd, 0);
        for &cut in cuts {
            rank -= keys.simd_gt(cut).to_vector();
        }
        rank.store_slice(ranks);
    }
}

/// The binned rows of a block, tile after tile.
pub struct BinBlock {
    bytes: Aligned<i8>,
    width: usize,
}

impl BinBlock {
    /// A copy of the tiles of some rows, of which the first starts a tile.
    pub fn slice(&self, rows: Range<usize>) -> Self {
        let part =
            &self.bytes[rows.start * self.width..rows.end.next_multiple_of(TILE) * self.width];
        let mut bytes = Aligned::zeros(part.len());
        bytes.copy_from_slice(part);
        Self { bytes, width: self.width }
    }

    /// The bytes of one row of the first tile.
    pub fn row(&self, row: usize) -> Vec<i8> {
        self.bytes.iter().skip(row).step_by(TILE).take(self.width).copied().collect()
    }

    /// The tiles. The last is padded with arbitrary rows.
    #[inline(always)]
    pub fn tiles(&self) -> std::slice::ChunksExact<'_, ByteColumn> {
        self.bytes.as_chunks().0.chunks_exact(self.width)
    }
}

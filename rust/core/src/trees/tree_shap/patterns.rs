//! The [patterns](super::subtree) of binned rows: finding them, numbering the distinct ones, and
//! counting the background by them.

use std::hint::select_unpredictable;

use fearless_simd::{prelude::*, u8x64, u32x16, u64x8};

use crate::trees::bins::{BinBlock, ByteColumn, ByteSplit, TILE, VECTORS};

/// A pattern is a `u32`.
pub const MAX_BITS: usize = 32;
/// The hash table of [`DistinctPatterns`] has at most 2¹³ slots, which take 64 kB.
const MAX_SLOT_BITS: u32 = 13;

/// A split, with the bits that its two sides set in one byte of a pattern.
#[derive(Clone, Copy)]
pub struct PatternSplit {
    split: ByteSplit,
    side_bits: [u8; 2],
    pub byte: u8,
}

impl PatternSplit {
    /// A split whose `side` sets `bit`.
    pub fn new(split: ByteSplit, bit: usize, side: usize) -> Self {
        let mut side_bits = [0; 2];
        side_bits[side] = 1 << (bit % 8);
        Self { split, side_bits, byte: (bit / 8) as u8 }
    }
}

/// The pattern of one row, from its bytes.
#[inline(always)]
pub fn find_pattern(splits: &[PatternSplit], row: &[i8]) -> u32 {
    splits.iter().fold(0, |pattern, split| {
        let bits = split.side_bits[usize::from(split.split.goes_right(row))];
        pattern | u32::from(bits) << (8 * split.byte)
    })
}

/// Writes `start + (pattern << scale)` for each row of a tile.
#[inline(always)]
pub fn find_patterns<S: Simd>(
    simd: S,
    splits: &[PatternSplit],
    tile: &[ByteColumn],
    (start, scale): (u32, u32),
    patterns: &mut [u32; TILE],
) {
    for splits in splits.chunk_by(|one, other| one.byte == other.byte) {
        let mut bits = [u8x64::splat(simd, 0); VECTORS];
        for &PatternSplit { split, side_bits: [left, right], .. } in splits {
            let (left, right) = (u8x64::splat(simd, left), u8x64::splat(simd, right));
            for (bits, goes_right) in bits.iter_mut().zip(split.go_right(simd, tile)) {
                *bits |= goes_right.select(right, left);
            }
        }
        let byte = u32::from(splits[0].byte);
        for (bits, patterns) in bits.iter().zip(patterns.as_chunks_mut::<64>().0) {
            let (low, high) = bits.widen();
            let ((first, second), (third, fourth)) = (low.widen(), high.widen());
            let quarters = [first, second, third, fourth];
            for (bits, patterns) in quarters.into_iter().zip(patterns.as_chunks_mut::<16>().0) {
                let bits = bits << (8 * byte + scale);
                let sum = if byte == 0 {
                    bits + start
                } else {
                    bits + u32x16::load_array(simd, *patterns)
                };
                sum.store_array(patterns);
            }
        }
    }
}

/// The distinct patterns of some rows. It is refilled for each subtree, to reuse its buffers.
///
/// A pattern that meets another in the hash table replaces it, which is then listed again when it
/// next occurs. That costs a few repeated evaluations, and saves all probing.
#[derive(Default)]
pub struct DistinctPatterns {
    pub patterns: Vec<u32>,
    /// For each row, the index of its pattern.
    pub indices: Vec<u32>,
    /// Each with a pattern in its low half, and that pattern's index in its high half.
    slots: Vec<u64>,
}

impl DistinctPatterns {
    /// Finds the patterns, of `bits` bits, of the first `rows` rows of some tiles.
    #[inline(always)]
    pub fn set<'a, S: Simd>(
        &mut self,
        simd: S,
        (splits, bits): (&[PatternSplit], usize),
        tiles: impl Iterator<Item = &'a [ByteColumn]>,
        rows: usize,
    ) {
        let slot_bits = (2 * rows).ilog2().min(MAX_SLOT_BITS).min(bits as u32);
        // Fibonacci hashing, unless each pattern can have a slot of its own.
        let factor = if slot_bits == bits as u32 { 1 << (32 - slot_bits) } else { 0x9E37_79B1 };
        let hash = |pattern: u32| pattern.wrapping_mul(factor) >> (32 - slot_bits);
        // An empty slot holds a pattern that belongs in another slot.
        self.slots.clear();
        self.slots.resize(1 << slot_bits, 0);
        self.slots[0] = 1;
        self.indices.resize(rows.next_multiple_of(TILE), 0);
        self.patterns.resize(self.indices.len(), 0);
        let (slots, distinct, mut count) = (&mut self.slots[..], &mut self.patterns[..], 0);
        let (mut patterns, mut hashes, mut found) = ([0; TILE], [0; TILE], [0; TILE]);
        let tiles = tiles.zip(self.indices.as_chunks_mut::<TILE>().0);
        for ((tile, indices), first) in tiles.zip((0..).step_by(TILE)) {
            find_patterns(simd, splits, tile, (0, 0), &mut patterns);
            let padding = patterns[0];
            patterns[TILE.min(rows - first)..].fill(padding);
            for (hashed, &pattern) in hashes.iter_mut().zip(&patterns) {
                *hashed = hash(pattern);
            }
            // Most rows find their pattern. Reading all slots before any is written makes this
            // twice as fast as one row after another.
            gather(slots, &hashes, &mut found);
            let mut misses = [0; TILE / 64];
            for row in (0..TILE).step_by(16) {
                let half =
                    |row: usize| u64x8::from_slice(simd, &found[row..][..8]).bitcast::<u32x16<S>>();
                let (held, index) = half(row).deinterleave(half(row + 8));
                index.store_slice(&mut indices[row..][..16]);
                let missed = held.simd_ne(u32x16::from_slice(simd, &patterns[row..][..16]));
                misses[row / 64] |= missed.to_bitmask() << (row % 64);
            }
            for (mut misses, first) in misses.into_iter().zip((0..).step_by(64)) {
                while misses != 0 {
                    let row = (first + misses.trailing_zeros() as usize) % TILE;
                    let (pattern, slot) = (patterns[row], &mut slots[hashes[row] as usize]);
                    let is_new = *slot as u32 != pattern;
                    indices[row] = select_unpredictable(is_new, count, (*slot >> 32) as u32);
                    *slot = u64::from(indices[row]) << 32 | u64::from(pattern);
                    distinct[count as usize] = pattern;
                    count += u32::from(is_new);
                    misses &= misses - 1;
                }
            }
        }
        self.patterns.truncate(count as usize);
    }
}

// Inlined into a vector kernel, the loads would become gather instructions, which are slower.
#[inline(never)]
fn gather(slots: &[u64], indices: &[u32; TILE], found: &mut [u64; TILE]) {
    // The length is a power of two, so masking by it removes the bounds checks.
    let Some(mask) = slots.len().checked_sub(1) else { return };
    for (found, &index) in found.iter_mut().zip(indices) {
        *found = slots[index as usize & mask];
    }
}

/// The patterns that occur in the background, each with the weight of its rows.
#[derive(Default)]
pub struct PatternWeights {
    pub patterns: Vec<u32>,
    pub weights: Vec<f64>,
}

impl PatternWeights {
    /// The most memory that they take.
    pub fn bytes(bits: usize, background: usize) -> usize {
        background.min(1 << bits) * (size_of::<u32>() + size_of::<f64>())
    }

    /// Adds the rows of some blocks, of which only the last may end in a partial tile.
    #[inline(always)]
    pub fn count<S: Simd>(
        &mut self,
        simd: S,
        (splits, bits): (&[PatternSplit], usize),
        (blocks, weights): (&[BinBlock], &[f64]),
        distinct: &mut DistinctPatterns,
    ) {
        let (tiles, earlier) = (blocks.iter().flat_map(BinBlock::tiles), self.patterns.len());
        if 1 << bits <= weights.len() {
            let counted = (0..).zip(histogram(simd, (splits, bits), tiles, weights));
            let (patterns, weights): (Vec<u32>, Vec<_>) =
                counted.filter(|&(_, weight)| weight != 0.0).unzip();
            self.patterns.extend(patterns);
            self.weights.extend(weights);
        } else {
            distinct.set(simd, (splits, bits), tiles, weights.len());
            self.patterns.extend_from_slice(&distinct.patterns);
            self.weights.resize(self.patterns.len(), 0.0);
            for (&index, weight) in distinct.indices.iter().zip(weights) {
                self.weights[earlier + index as usize] += weight;
            }
        }
        if earlier > 0 {
            self.sort_and_merge();
        }
    }

    /// Sorts the patterns, and merges equal ones.
    pub fn sort_and_merge(&mut self) {
        let tagged =
            self.patterns.iter().zip(0..).map(|(&all, index)| u64::from(all) << 32 | index);
        let mut tagged: Vec<_> = tagged.collect();
        tagged.sort_unstable();
        let merge = |equal: &[u64]| {
            let weights = equal.iter().map(|&tag| self.weights[tag as u32 as usize]);
            ((equal[0] >> 32) as u32, weights.sum::<f64>())
        };
        (self.patterns, self.weights) =
            tagged.chunk_by(|one, other| one >> 32 == other >> 32).map(merge).unzip();
    }
}

/// The weight of the rows of some tiles, for every possible pattern.
#[inline(always)]
fn histogram<'a, S: Simd>(
    simd: S,
    (splits, bits): (&[PatternSplit], usize),
    tiles: impl Iterator<Item = &'a [ByteColumn]>,
    weights: &[f64],
) -> Vec<f64> {
    // Neighbouring rows often have the same pattern. Counting them in four copies avoids waiting
    // for each store, and makes a background of 50,000 rows 1.1 to 1.3 times as fast.
    let scale = if 8 << bits <= weights.len() { 2 } else { 0 };
    let (mut counts, mut patterns) = (vec![0.0; 1 << bits << scale], [0; TILE]);
    for (tile, weights) in tiles.zip(weights.chunks(TILE)) {
        find_patterns(simd, splits, tile, (0, scale), &mut patterns);
        patterns
            .iter_mut()
            .zip(0..)
            .for_each(|(pattern, row)| *pattern += row & ((1 << scale) - 1));
        patterns.iter().zip(weights).for_each(|(&index, weight)| counts[index as usize] += weight);
    }
    counts.chunks(1 << scale).map(|copies| copies.iter().sum()).collect()
}

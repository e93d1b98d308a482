//! Finds the splits at which a row and a reference have a term, by comparing their
//! [patterns](super::scan). About one split in ten has one.

use fearless_simd::{mask8x64, prelude::*, u8x64, u16x32, u32x8, u32x16};

use super::masks::{MASK_PLAYERS, MaskedTerms, ROW_SHIFT};
use crate::trees::aligned::prefetch;

/// The bit of a pattern that is set if the row goes right.
pub const RIGHT: u16 = 1 << MASK_PLAYERS;
/// The number of splits that are compared at a time.
pub const SPLITS_AT_ONCE: usize = 64;
/// The patterns of all references seldom fit the cache. These many ahead are fetched early.
const PREFETCH_DISTANCE: usize = 4096;
/// The bits of a mask that are players.
const PLAYERS: u32 = !RIGHT as u32 * (1 | 1 << ROW_SHIFT);

/// The positions of the set bits of each byte.
static POSITIONS: [[u32; 8]; 256] = {
    let (mut table, mut cell) = ([[0; 8]; 256], 0usize);
    while cell < 256 * 8 {
        let (byte, bit) = (cell / 8, cell % 8);
        table[byte][(byte % (1 << bit)).count_ones() as usize] = bit as u32;
        cell += 1;
    }
    table
};

/// The patterns of 64 splits.
struct Block<S: Simd> {
    row: [u16x32<S>; 2],
    reference: [u16x32<S>; 2],
}

impl<S: Simd> Block<S> {
    #[inline(always)]
    fn new(simd: S, row: &[u16; SPLITS_AT_ONCE], reference: &[u16; SPLITS_AT_ONCE]) -> Self {
        for line in [0, 32] {
            prefetch(reference.as_ptr().wrapping_add(PREFETCH_DISTANCE + line));
        }
        Self {
            row: [u16x32::from_slice(simd, &row[..32]), u16x32::from_slice(simd, &row[32..])],
            reference: [
                u16x32::from_slice(simd, &reference[..32]),
                u16x32::from_slice(simd, &reference[32..]),
            ],
        }
    }

    /// A bit for each split that has a term.
    #[inline(always)]
    fn parting(&self) -> u64 {
        let mut parting = 0;
        for half in 0..2 {
            let (row, reference) = (self.row[half], self.reference[half]);
            // The players that both fail, and whether they go different ways.
            let differences = (reference ^ (row & RIGHT)) & (row | RIGHT);
            parting |= differences.simd_eq(RIGHT).to_bitmask() << (32 * half);
        }
        parting
    }

    /// The masks of the terms at 16 positions.
    #[inline(always)]
    fn masks(&self, positions: u32x16<S>) -> u32x16<S> {
        let bytes: u8x64<S> = (positions * 0x0202_0202 + 0x0100_0100).bitcast();
        let a: u32x16<S> = self.reference[0].concat_swizzle_dyn(self.reference[1], bytes).bitcast();
        let b: u32x16<S> = self.row[0].concat_swizzle_dyn(self.row[1], bytes).bitcast();
        (b & 0xFFFF | a & !0xFFFF) & PLAYERS
    }
}

/// Writes the terms of a row and a reference. Their masks have the bits of the patterns, and their
/// indices are those of the splits.
#[inline(always)]
pub fn find_terms<S: Simd>(simd: S, row: &[u16], reference: &[u16], found: &mut MaskedTerms) {
    let row = &row[..reference.len()];
    found.reserve(row.len());
    let columns = [&mut found.masks[..], &mut found.indices[..]];
    // Only AVX-512 picks among 64 lanes in one instruction.
    found.len = if S::u32s::LEN == 16 {
        pick_terms(simd, row, reference, columns)
    } else {
        look_up_terms(simd, row, reference, columns)
    };
}

#[inline(always)]
fn pick_terms<S: Simd>(
    simd: S,
    row: &[u16],
    reference: &[u16],
    [masks, indices]: [&mut [u32]; 2],
) -> usize {
    let (indices, offsets) = (&mut indices[..masks.len()], u8x64::from_fn(simd, |lane| lane as u8));
    let (mut count, mut first) = (0, u32x16::splat(simd, 0));
    for (row, reference) in row.as_chunks().0.iter().zip(reference.as_chunks().0) {
        let block = Block::new(simd, row, reference);
        let parting = block.parting();
        let (low, high) = offsets.compress(mask8x64::from_bitmask(simd, parting)).widen();
        let (masks, indices) = (&mut masks[count..][..64], &mut indices[count..][..64]);
        // Writing a fixed number spares a loop whose length would be mispredicted.
        block.masks(low.widen().0).store_slice(&mut masks[..16]);
        (first + low.widen().0).store_slice(&mut indices[..16]);
        if parting.count_ones() > 16 {
            for (i, positions) in [(16, low.widen().1), (32, high.widen().0), (48, high.widen().1)]
            {
                block.masks(positions).store_slice(&mut masks[i..][..16]);
                (first + positions).store_slice(&mut indices[i..][..16]);
            }
        }
        count += parting.count_ones() as usize;
        first += SPLITS_AT_ONCE as u32;
    }
    count
}

#[inline(always)]
fn look_up_terms<S: Simd>(
    simd: S,
    row: &[u16],
    reference: &[u16],
    [masks, indices]: [&mut [u32]; 2],
) -> usize {
    let (mut count, mut first) = (0, u32x8::splat(simd, 0));
    for (row, reference) in row.as_chunks().0.iter().zip(reference.as_chunks().0) {
        let (indices, mut added) = (&mut indices[count..][..SPLITS_AT_ONCE + 8], 0);
        for byte in Block::new(simd, row, reference).parting().to_le_bytes() {
            let positions = u32x8::load_array(simd, POSITIONS[usize::from(byte)]);
            (first + positions).store_slice(&mut indices[added..][..8]);
            added += byte.count_ones() as usize;
            first += 8;
        }
        count += added;
    }
    for (mask, &split) in masks.iter_mut().zip(&indices[..count]) {
        let (a, b) = (u32::from(reference[split as usize]), u32::from(row[split as usize]));
        *mask = (b | a << ROW_SHIFT) & PLAYERS;
    }
    count
}

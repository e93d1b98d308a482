//! The margin of every coalition of up to 15 players, from a game's terms.
//!
//! Bit i of a coalition's index is set if the player in slot i comes from the reference. A term
//! whose players from the reference are B, and from the row A, adds (−1)^|T| times its value at
//! B ∪ T, for each subset T of A. That gives the margin's Möbius transform, whose subset sums are
//! the margins.
//!
//! A mispredicted branch costs as much as ten of those additions, so the terms are first grouped by
//! the size of A, and each group has a loop without branches.

use fearless_simd::{f64x8, prelude::*};

use super::game::Terms;
use super::masks::{LANES, MASK_PLAYERS, Moves, ROW_SHIFT, sides};
use crate::runtime::simd::{Lanes, separately};
use crate::trees::aligned::Aligned;

/// The number of vectors whose subset sums are taken in registers. No table is shorter.
pub const MIN_VECTORS: usize = 8;

/// The number of terms that are grouped at a time.
const BATCH: usize = 1024;

type Coefficients = [f64; 1 << MASK_PLAYERS];

/// Some terms of a batch, as in [`MaskedTerms`](super::masks::MaskedTerms). With a fixed size,
/// writes need no check of bounds.
#[repr(C, align(64))]
struct Group {
    masks: [u32; BATCH + LANES],
    indices: [u32; BATCH + LANES],
    len: usize,
}

impl Group {
    const EMPTY: Self = Self { masks: [0; _], indices: [0; _], len: 0 };

    #[inline(always)]
    fn iter(&self) -> impl Iterator<Item = ([usize; 2], usize)> {
        let terms = self.masks[..self.len].iter().zip(&self.indices);
        terms.map(|(&mask, &index)| (sides(mask), index as usize))
    }
}

/// The memory for one table, which the next one reuses.
pub struct MarginWriter {
    /// All zeros between tables.
    coefficients: Aligned<f64>,
    groups: Box<[[Group; 3]; 2]>,
}

impl Default for MarginWriter {
    fn default() -> Self {
        let groups = Box::new([const { [Group::EMPTY; 3] }; 2]);
        Self { coefficients: Aligned::zeros(1 << MASK_PLAYERS), groups }
    }
}

impl MarginWriter {
    /// Writes the margins of a game's coalitions, eight to a vector.
    #[inline(always)]
    pub fn write<S: Simd>(
        &mut self,
        simd: S,
        (terms, moves): (&Terms, Moves),
        table: &mut [Lanes],
    ) {
        let coefficients = self.coefficients.first_chunk_mut().expect("it has that length");
        let (Terms { constant, values, masked, .. }, [short, long]) = (terms, &mut *self.groups);
        coefficients[0] = *constant;
        for first in (0..masked.len).step_by(BATCH) {
            let batch = [&masked.masks[first..], &masked.indices[first..]];
            separately!(simd, {
                partition::<S, 0>(simd, batch, BATCH.min(masked.len - first), &moves, short);
                let Group { masks, indices, len } = &short[2];
                partition::<S, 2>(simd, [masks, indices], *len, &[], long);
            });
            separately!(simd, {
                add_terms::<0>(&short[0], values, coefficients);
                add_terms::<1>(&short[1], values, coefficients);
                add_terms::<2>(&long[0], values, coefficients);
                add_terms::<3>(&long[1], values, coefficients);
                add_long_terms(&long[2], values, coefficients);
            });
        }
        separately!(simd, take_subset_sums(simd, coefficients, table));
    }
}

/// Groups `len` terms that have at least `SIZE` players from the row: those with just that many,
/// those with one more, and the others. Their masks first make the given [`Moves`].
#[inline(always)]
fn partition<S: Simd, const SIZE: usize>(
    simd: S,
    [masks, indices]: [&[u32]; 2],
    len: usize,
    moves: &[u32],
    groups: &mut [Group; 3],
) {
    let (lanes, zero, mut lens) = (S::u32s::LEN, S::u32s::splat(simd, 0), [0; 3]);
    let mut positions = S::u32s::from_fn(simd, |lane| lane as u32);
    let masks = masks[..len.next_multiple_of(lanes)].chunks_exact(lanes);
    for (masks, indices) in masks.zip(indices.chunks_exact(lanes)) {
        let (mut masks, indices) =
            (S::u32s::from_slice(simd, masks), S::u32s::from_slice(simd, indices));
        for (i, &moved) in moves.iter().enumerate() {
            masks = (masks & !moved) | ((masks & moved) >> (1 << i));
        }
        let (is_term, mut rest) = (positions.simd_lt(len as u32), masks >> ROW_SHIFT);
        for _ in 0..SIZE {
            rest &= rest - 1;
        }
        let (is_first, fits) = (rest.simd_eq(zero), (rest & (rest - 1)).simd_eq(zero));
        let members = [is_first & is_term, fits & !is_first & is_term, !fits & is_term];
        for i in 0..3 {
            let end = lens[i] % BATCH;
            masks.compress(members[i]).store_slice(&mut groups[i].masks[end..][..lanes]);
            indices.compress(members[i]).store_slice(&mut groups[i].indices[end..][..lanes]);
            lens[i] += members[i].to_bitmask().count_ones() as usize;
        }
        positions += lanes as u32;
    }
    groups.iter_mut().zip(lens).for_each(|(group, len)| group.len = len);
}

/// Adds terms that have `SIZE` players from the row.
#[inline(always)]
fn add_terms<const SIZE: usize>(terms: &Group, values: &[f64], table: &mut Coefficients) {
    for (sides, index) in terms.iter() {
        add_term::<SIZE>(sides, values[index], table);
    }
}

/// Adds terms that have four or more players from the row.
#[inline(always)]
fn add_long_terms(terms: &Group, values: &[f64], table: &mut Coefficients) {
    for ([a, b], index) in terms.iter() {
        let rest = (0..4).fold(a, |a, _| a & a.wrapping_sub(1));
        let mut subset = rest;
        loop {
            let sign = [1.0, -1.0][subset.count_ones() as usize % 2];
            add_term::<4>([a ^ rest, b | subset], sign * values[index], table);
            if subset == 0 {
                break;
            }
            subset = (subset - 1) & rest;
        }
    }
}

/// Adds a term, of which `a` has `SIZE` bits.
#[inline(always)]
fn add_term<const SIZE: usize>([mut a, b]: [usize; 2], value: f64, table: &mut Coefficients) {
    let mut cells = [b; 16];
    for i in 0..SIZE {
        let bit = if i + 1 < SIZE { a & a.wrapping_neg() } else { a };
        a ^= bit;
        (0..1 << i).for_each(|subset| cells[subset | 1 << i] = cells[subset] | bit);
    }
    for (subset, cell) in cells[..1 << SIZE].iter().enumerate() {
        table[cell % table.len()] += if subset.count_ones() % 2 == 0 { value } else { -value };
    }
}

/// Writes for each cell the sum of the coefficients at its subsets, and clears those.
#[inline(always)]
fn take_subset_sums<S: Simd>(simd: S, coefficients: &mut Coefficients, table: &mut [Lanes]) {
    let blocks = coefficients.as_chunks_mut::<8>().0.as_chunks_mut::<MIN_VECTORS>().0;
    for (block, results) in blocks.iter_mut().zip(table.as_chunks_mut::<MIN_VECTORS>().0) {
        let mut sums = [f64x8::splat(simd, 0.0); MIN_VECTORS];
        for i in (0..MIN_VECTORS).step_by(2) {
            let mut low = f64x8::load_array(simd, block[i]);
            let mut high = f64x8::load_array(simd, block[i + 1]);
            // Each round sums over the lowest bit, and makes it the highest of four.
            for _ in 0..4 {
                (low, high) = low.deinterleave(high);
                high += low;
            }
            (sums[i], sums[i + 1]) = (low, high);
        }
        *block = [[0.0; 8]; MIN_VECTORS];
        for bit in [2, 4] {
            for i in 0..MIN_VECTORS {
                if i & bit != 0 {
                    sums[i] += sums[i ^ bit];
                }
            }
        }
        for (sum, result) in sums.iter().zip(results) {
            sum.store_slice(&mut result.0);
        }
    }
    let mut stride = MIN_VECTORS;
    // Two bits at a time halve the loads and stores.
    while 4 * stride <= table.len() {
        for block in table.chunks_exact_mut(4 * stride) {
            let (low, high) = block.split_at_mut(2 * stride);
            let ((a, b), (c, d)) = (low.split_at_mut(stride), high.split_at_mut(stride));
            for (((a, b), c), d) in a.iter().zip(b).zip(c).zip(d) {
                let both = b.load(simd) + a.load(simd);
                d.add(simd, c.load(simd) + both);
                c.add(simd, a.load(simd));
                both.store_slice(&mut b.0);
            }
        }
        stride *= 4;
    }
    if stride < table.len() {
        let (low, high) = table.split_at_mut(stride);
        for (high, low) in high.iter_mut().zip(&*low) {
            high.add(simd, low.load(simd));
        }
    }
}

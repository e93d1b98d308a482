//! The first layer for masked rows.
//!
//! Each slot has two partial sums for each unit: with its player absent, and present. Four slots
//! give a table of 16 sums, so a coalition costs one look-up for four players, and two in all when
//! coalitions are enumerated. A Gaussian unit is the product of its partial sums' exponentials, so
//! these are taken once and multiplied instead.
//!
//! KernelSHAP on 30 features takes 2.4 times the CPU time without it for one hidden layer of 100
//! units, 1.5 times for two of 64, and 2.9 times for an RBF SVM.

use fearless_simd::{f64x8, prelude::*};

use super::Activation;
use super::inputs::{Inputs, Row, with_term};
use super::layers::{CHUNK, FirstLayer, Layers};
use crate::data::players::Players;
use crate::runtime::masked::{Coalitions, MaskedRows};
use crate::runtime::simd::{Lanes, exp};

/// The slots that vary within a chunk of enumerated coalitions.
const VARYING: usize = CHUNK.ilog2() as usize;

/// One term of a partial sum.
struct Term {
    part: usize,
    /// The index of its weights.
    index: usize,
    /// The input that they apply to. An interval has none.
    value: Option<f64>,
}

/// The partial sums of the absent and the present row.
#[derive(Default)]
pub(super) struct PartialSums {
    terms: Vec<Term>,
    /// The first partial sum of each column: 0 for the one that all coalitions have.
    of_column: Vec<usize>,
    /// For each block: that common partial sum, and then each slot's two.
    partials: Vec<Lanes>,
    count: usize,
    tables: Vec<[Lanes; 16]>,
}

impl PartialSums {
    /// Lists the terms of the absent and the present row, and returns whether they are finite.
    pub fn list(
        &mut self,
        inputs: &Inputs,
        ends: [Row<'_>; 2],
        slots: &[usize],
        all: &Players,
    ) -> bool {
        self.count = 1 + 2 * slots.len();
        self.of_column.clear();
        self.of_column.resize(inputs.width(), 0);
        for (slot, &player) in slots.iter().enumerate() {
            all.columns(player).iter().for_each(|&column| self.of_column[column] = 1 + 2 * slot);
        }
        let rows = |column: usize| {
            let first = self.of_column[column];
            (first..).zip(ends).take(if first == 0 { 1 } else { 2 })
        };
        self.terms.clear();
        for (index, column) in inputs.numeric_columns().enumerate() {
            let term = |(part, row)| Term { part, index, value: Some(inputs.numeric(index, row)) };
            self.terms.extend(rows(column).map(term));
        }
        for (intervals, first) in inputs.intervals() {
            self.terms.extend(rows(intervals.column).map(|(part, row)| Term {
                part,
                index: first + intervals.of_row(row.cells),
                value: None,
            }));
        }
        self.terms.iter().all(|term| term.value.is_none_or(f64::is_finite))
    }

    /// Adds the terms up for each block.
    #[inline(always)]
    pub fn accumulate<S: Simd>(&mut self, simd: S, layers: &Layers) {
        let is_distance = layers.measures_distances();
        self.terms.retain(|term| is_distance || term.value != Some(0.0));
        self.partials.clear();
        self.partials.resize(self.count * layers.first.blocks(), Lanes::default());
        for (block, partials) in self.partials.chunks_exact_mut(self.count).enumerate() {
            let weights;
            (partials[0], weights) = layers.first.block(block);
            for &Term { part, index, value } in &self.terms {
                let (sum, weight) = (partials[part].load(simd), weights[index].load(simd));
                let sum = match value {
                    Some(value) => with_term(is_distance, sum, weight, value),
                    None => sum + weight,
                };
                sum.store_slice(&mut partials[part].0);
            }
            if let Activation::Gaussian(rate) = layers.activation {
                for part in partials {
                    exp(simd, part.load(simd) * -rate).store_slice(&mut part.0);
                }
            }
        }
    }

    /// The first layer for one chunk of their masked rows.
    pub fn of<'a>(&'a mut self, masked: &'a MaskedRows<'a>) -> impl FirstLayer {
        Chunk { partials: self, masked }
    }
}

struct Chunk<'a> {
    partials: &'a mut PartialSums,
    masked: &'a MaskedRows<'a>,
}

impl FirstLayer for Chunk<'_> {
    #[inline(always)]
    fn write<S: Simd>(&mut self, simd: S, layers: &Layers, block: usize, sums: &mut [Lanes]) {
        let sums = &mut sums[..self.masked.indices.len()];
        match layers.measures_distances() {
            true => self.join::<S, true>(simd, block, sums),
            false => self.join::<S, false>(simd, block, sums),
        }
    }

    fn activation(&self, layers: &Layers) -> Activation {
        if layers.measures_distances() { Activation::Identity } else { layers.activation }
    }
}

impl Chunk<'_> {
    #[inline(always)]
    fn join<S: Simd, const PRODUCT: bool>(&mut self, simd: S, block: usize, sums: &mut [Lanes]) {
        let PartialSums { partials, count, tables, .. } = &mut *self.partials;
        let partials = &partials[block * *count..][..*count];
        let (mut common, slots) = (partials[0].load(simd), partials[1..].as_chunks::<2>().0);
        let (first, each) =
            (self.masked.indices.start, self.masked.indices.clone().zip(&mut *sums));
        match self.masked.coalitions {
            Coalitions::All => {
                for (slot, sides) in slots.iter().enumerate().skip(VARYING) {
                    common = combine::<S, PRODUCT>(common, &sides[first >> slot & 1]);
                }
                tables.resize(2, Default::default());
                tabulate::<S, PRODUCT>(common, slots, tables);
                let (low, high) = (&tables[0], &tables[1]);
                for (n, sum) in each {
                    combine::<S, PRODUCT>(low[n & 15].load(simd), &high[n >> 4 & 15])
                        .store_slice(&mut sum.0);
                }
            }
            Coalitions::Pairs(masks) => {
                tables.resize(slots.len().div_ceil(4), Default::default());
                tabulate::<S, PRODUCT>(common, slots, tables);
                let full = u64::MAX >> (64 - slots.len());
                for (pair, &mask) in sums.as_chunks_mut::<2>().0.iter_mut().zip(&masks[first / 2..])
                {
                    let (mut members, mut others) = (mask as usize, (!mask & full) as usize);
                    let mut sum = tables[0][members & 15].load(simd);
                    let mut complement = tables[0][others & 15].load(simd);
                    for table in &tables[1..] {
                        (members, others) = (members >> 4, others >> 4);
                        sum = combine::<S, PRODUCT>(sum, &table[members & 15]);
                        complement = combine::<S, PRODUCT>(complement, &table[others & 15]);
                    }
                    sum.store_slice(&mut pair[0].0);
                    complement.store_slice(&mut pair[1].0);
                }
            }
            Coalitions::Prefixes => prefixes::<S, PRODUCT>(common, slots, first / 2, sums),
        }
    }
}

/// Fills a table for each four slots, with the common partial sum in the first.
#[inline(always)]
fn tabulate<S: Simd, const PRODUCT: bool>(
    common: f64x8<S>,
    slots: &[[Lanes; 2]],
    tables: &mut [[Lanes; 16]],
) {
    let (simd, neutral) = (common.simd, [Lanes([f64::from(PRODUCT); 8]); 2]);
    for (n, table) in tables.iter_mut().enumerate() {
        let slot = |i: usize| slots.get(4 * n + i).unwrap_or(&neutral);
        let start = if n == 0 { common } else { neutral[0].load(simd) };
        for high in 0..4 {
            let upper = combine::<S, PRODUCT>(start, &slot(3)[high >> 1]);
            let upper = combine::<S, PRODUCT>(upper, &slot(2)[high & 1]);
            for low in 0..4 {
                let lower = combine::<S, PRODUCT>(upper, &slot(1)[low >> 1]);
                combine::<S, PRODUCT>(lower, &slot(0)[low & 1])
                    .store_slice(&mut table[4 * high + low].0);
            }
        }
    }
}

/// Writes the pairs of rows that divide the slots after slot `first`, `first + 1`, ...
#[inline(always)]
fn prefixes<S: Simd, const PRODUCT: bool>(
    common: f64x8<S>,
    slots: &[[Lanes; 2]],
    first: usize,
    sums: &mut [Lanes],
) {
    let pairs = sums.as_chunks_mut::<2>().0;
    let (mut present, mut absent) = (common, common);
    for (slot, sides) in slots[..first + pairs.len()].iter().enumerate() {
        absent = combine::<S, PRODUCT>(absent, &sides[0]);
        present = combine::<S, PRODUCT>(present, &sides[1]);
        if let Some(pair) = pairs.get_mut(slot.wrapping_sub(first)) {
            present.store_slice(&mut pair[0].0);
            absent.store_slice(&mut pair[1].0);
        }
    }
    let neutral = f64x8::splat(common.simd, f64::from(PRODUCT));
    let (mut present, mut absent) = (neutral, neutral);
    for (slot, sides) in slots[first + 1..].iter().enumerate().rev() {
        absent = combine::<S, PRODUCT>(absent, &sides[0]);
        present = combine::<S, PRODUCT>(present, &sides[1]);
        if let Some(pair) = pairs.get_mut(slot) {
            combine::<S, PRODUCT>(absent, &pair[0]).store_slice(&mut pair[0].0);
            combine::<S, PRODUCT>(present, &pair[1]).store_slice(&mut pair[1].0);
        }
    }
}

#[inline(always)]
fn combine<S: Simd, const PRODUCT: bool>(so_far: f64x8<S>, part: &Lanes) -> f64x8<S> {
    let part = part.load(so_far.simd);
    if PRODUCT { so_far * part } else { so_far + part }
}

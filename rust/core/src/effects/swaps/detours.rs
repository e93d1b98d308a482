//! Swaps followed through trees.
//!
//! A variant goes down a tree with its row until a split on its player sends the donor the other
//! way. So each row descends once, and at each split one vector comparison finds the donors that
//! leave there. These go on together as a detour, which divides at its player's later splits and
//! follows the row at all others. Its leaves change the margins; variants that never left cost
//! nothing. A row costs about depth² / 2 steps in a tree, for all players and donors.

use std::hint::select_unpredictable as select;
use std::ops::Range;

use fearless_simd::{Level, dispatch, f64x4, f64x8, i64x4, i64x8, mask64x4, mask64x8, prelude::*};

use super::walkers::{Walker, Walkers};
use super::{Swapped, Swaps};
use crate::effects::margins::add_leaves;
use crate::job::Watch;
use crate::trees::keys::{Check, KeyBlock};
use crate::trees::routes::{Routes, Step, Target};
use crate::trees::{Tree, TreeModel};

/// The cells of donors and of margins in a block that fit the second-level cache.
const CACHED_CELLS: usize = 1 << 16;
/// The most of those cells: for large trees, which more rows use better once they are cached.
const MOST_CELLS: usize = 1 << 20;

/// What all blocks share.
pub struct Detours<'a> {
    swaps: &'a Swaps<'a>,
    model: &'a TreeModel,
    /// For each key, the slot of its player in row 0, and the donors that can change it.
    owners: Vec<(u16, u16)>,
    /// The rows in a block: a power of two.
    pub size: usize,
}

/// One block of rows, with `L` lanes for the donors of each.
struct Block<'a, const L: usize> {
    routes: &'a Routes,
    owners: &'a [(u16, u16)],
    row_mask: u16,
    keys: KeyBlock,
    donor_keys: KeyBlock,
    /// For each slot, the number of a tree, and in the low bits the donors that left the row in it.
    departed: Vec<u64>,
    /// The leaf that each row reaches.
    leaves: Vec<u32>,
    rows: Walkers,
    detours: Walkers,
    departures: Vec<Walker>,
}

impl<'a> Detours<'a> {
    /// Prepares blocks of up to `most` rows.
    pub fn new(swaps: &'a Swaps<'a>, model: &'a TreeModel, most: usize) -> Self {
        let (routes, players) = (model.routes(), swaps.players.len());
        let cells = lanes(swaps) * (swaps.rows.width() + players * model.ensemble().outputs());
        let splits_per_tree = routes.splits() / model.ensemble().trees().len().max(1);
        let wanted = (CACHED_CELLS / cells).max(128).max(splits_per_tree / 64);
        let most = most.min(MOST_CELLS / cells).min((1 << 16) / (players + 1));
        let size = 1 << wanted.min(most).max(1).ilog2();
        let mut owners = vec![((players * size) as u16, 0); swaps.rows.width()];
        for (player, columns) in swaps.players.iter().enumerate() {
            let owner = ((player * size) as u16, u16::MAX >> (16 - swaps.donors));
            columns.iter().for_each(|&column| owners[column] = owner);
        }
        Self { swaps, model, owners: routes.keys.features().map(|c| owners[c]).collect(), size }
    }

    /// The margins of a block's rows and variants.
    pub fn margins(&self, rows: Range<usize>, simd: Level, watch: &Watch) -> Swapped {
        match lanes(self.swaps) {
            4 => self.in_lanes::<4>(rows, simd, watch),
            8 => self.in_lanes::<8>(rows, simd, watch),
            _ => self.in_lanes::<16>(rows, simd, watch),
        }
    }

    fn in_lanes<const L: usize>(&self, rows: Range<usize>, simd: Level, watch: &Watch) -> Swapped {
        let (swaps, ensemble, routes) = (self.swaps, self.model.ensemble(), self.model.routes());
        let (slots, width) = (swaps.players.len() * self.size, ensemble.outputs());
        let mut block = Block::<L> {
            routes,
            owners: &self.owners,
            row_mask: (self.size - 1) as u16,
            keys: routes.keys.of(swaps.rows.slice(rows.clone())),
            donor_keys: routes.keys.of(swaps.donors_of(rows.clone(), L).view()),
            departed: vec![0; slots],
            leaves: vec![0; rows.len()],
            rows: Walkers::default(),
            detours: Walkers::default(),
            departures: Vec::new(),
        };
        let mut own = ensemble.intercepts().repeat(rows.len());
        let mut changes = vec![[0.0; L]; width * slots];
        for (number, tree) in ensemble.trees().iter().enumerate().take_while(|_| !watch.stopped()) {
            dispatch!(simd, simd => {
                block.descend(simd, routes.root(number));
                block.follow(simd, number);
                block.add(simd, tree, &mut changes[tree.outputs.start * slots..], slots);
            });
            add_leaves(tree, &block.leaves, &mut own);
        }
        let mut variants = Vec::with_capacity(own.len() * swaps.players.len() * swaps.donors);
        for (row, own) in own.chunks_exact(width).enumerate() {
            for slot in (row..slots).step_by(self.size) {
                let margin = |k: usize, donor: usize| own[k] + changes[k * slots + slot][donor];
                for donor in 0..swaps.donors {
                    variants.extend((0..width).map(|k| margin(k, donor)));
                }
            }
        }
        Swapped { first: rows.start, own, variants }
    }
}

fn lanes(swaps: &Swaps) -> usize {
    swaps.donors.next_power_of_two().max(4)
}

impl<const L: usize> Block<'_, L> {
    /// Takes the rows to their leaves, and notes the donors that go the other way at each split.
    #[inline(always)]
    fn descend<S: Simd>(&mut self, simd: S, root: Target) {
        let (keys, stride) = self.keys.cells();
        let starts = (0..self.leaves.len()).map(|row| Walker::new(root, row as u16, 1));
        self.departures.clear();
        self.departures.extend(starts);
        self.rows.start(simd, &mut self.departures);
        let (routes, owners, donors) = (self.routes, self.owners, self.donor_keys.cells());
        while self.rows.advance_apart(
            simd,
            &mut self.departures,
            #[inline(always)]
            move |walker| {
                let (Step { check, targets }, row) = (routes.step(walker.target()), walker.slot());
                let turns = check.goes_right(keys[check.key() * stride + usize::from(row)]);
                let (first_slot, all) = owners[check.key()];
                let leaving = (turning::<S, L>(simd, donors, check, row) ^ all_if(turns)) & all;
                let (target, other) = select(turns, (targets[1], targets[0]), targets.into());
                [walker.at(target), Walker::new(other, first_slot | row, leaving)]
            },
        ) {}
        for walker in self.rows.ended() {
            self.leaves[usize::from(walker.slot())] = walker.leaf();
        }
    }

    /// Takes the detours of the tree with this number to their leaves.
    #[inline(always)]
    fn follow<S: Simd>(&mut self, simd: S, tree: usize) {
        // Departures come from the top down, and only a donor's first one happens.
        for walker in &mut self.departures {
            let departed = &mut self.departed[usize::from(walker.slot())];
            let before = (*departed).max((tree as u64) << 16);
            *departed = before | u64::from(walker.donors());
            *walker =
                Walker::new(walker.target(), walker.slot(), walker.donors() & !(before as u16));
        }
        let (keys, stride) = self.keys.cells();
        self.detours.start(simd, &mut self.departures);
        let (routes, owners, donors) = (self.routes, self.owners, self.donor_keys.cells());
        let row_mask = self.row_mask;
        while self.detours.advance(
            simd,
            #[inline(always)]
            move |walker| {
                let Step { check, targets } = routes.step(walker.target());
                let row = walker.slot() & row_mask;
                let turns = check.goes_right(keys[check.key() * stride + usize::from(row)]);
                let is_changed = owners[check.key()].0 | row == walker.slot();
                (walker.at(select(turns, targets[1], targets[0])), is_changed)
            },
            #[inline(always)]
            move |walker| {
                let (Step { check, targets }, slot) = (routes.step(walker.target()), walker.slot());
                let right = walker.donors() & turning::<S, L>(simd, donors, check, slot & row_mask);
                let left = walker.donors() ^ right;
                [Walker::new(targets[0], slot, left), Walker::new(targets[1], slot, right)]
            },
        ) {}
    }

    /// Adds what the detours change to `changes`: `slots` for each of the tree's outputs.
    #[inline(always)]
    fn add<S: Simd>(&self, simd: S, tree: &Tree, changes: &mut [[f64; L]], slots: usize) {
        let width = tree.outputs.len();
        for (k, changes) in changes.chunks_exact_mut(slots).take(width).enumerate() {
            let value = |leaf: u32| tree.values[leaf as usize * width + k];
            for walker in self.detours.ended() {
                let own = self.leaves[usize::from(walker.slot() & self.row_mask)];
                let sums = &mut changes[usize::from(walker.slot())];
                add_where(simd, sums, walker.donors(), value(walker.leaf()) - value(own));
            }
        }
    }
}

#[inline(always)]
fn all_if(condition: bool) -> u16 {
    u16::from(condition).wrapping_neg()
}

/// A bit for each of a row's donors that goes right.
#[inline(always)]
fn turning<S: Simd, const L: usize>(
    simd: S,
    (keys, stride): (&[i64], usize),
    check: Check,
    row: u16,
) -> u16 {
    let keys = &keys[check.key() * stride + usize::from(row) * L..][..L];
    let (shift, threshold) = (check.shift(), check.threshold);
    if L == 4 {
        return (i64x4::from_slice(simd, keys) << shift).simd_gt(threshold).to_bitmask() as u16;
    }
    let mut bits = 0;
    for (keys, place) in keys.chunks_exact(8).zip([0, 8]) {
        bits |= (i64x8::from_slice(simd, keys) << shift).simd_gt(threshold).to_bitmask() << place;
    }
    bits as u16
}

#[inline(always)]
fn add_where<S: Simd, const L: usize>(simd: S, sums: &mut [f64; L], lanes: u16, amount: f64) {
    if L == 4 {
        let old = f64x4::from_slice(simd, sums);
        return mask64x4::from_bitmask(simd, lanes.into())
            .select(old + amount, old)
            .store_slice(sums);
    }
    for (sums, place) in sums.chunks_exact_mut(8).zip([0, 8]) {
        let old = f64x8::from_slice(simd, sums);
        let chosen = mask64x8::from_bitmask(simd, u64::from(lanes >> place & 0xFF));
        chosen.select(old + amount, old).store_slice(sums);
    }
}

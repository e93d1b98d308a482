//! Swaps read from trees.
//!
//! A variant goes down a tree with its row until a split on its player sends the donor the other
//! way. So each row descends once, and at each split one vector comparison finds the donors that
//! leave there. These go on together as a detour, which divides at its player's later splits and
//! follows the row at all others. Its leaves change the margins; variants that never left cost
//! nothing. A row costs about depth² / 2 steps in a tree, for all players and donors.
//!
//! As in [`Routes`], all rows of a block go down one level at a time, without branches.

use std::hint::select_unpredictable as select;
use std::ops::Range;

use fearless_simd::{Level, dispatch, f64x4, f64x8, i64x4, i64x8, mask64x4, mask64x8, prelude::*};
use rayon::prelude::*;

use super::{Swapped, Swaps};
use crate::Result;
use crate::effects::margins::{add_leaves, outputs_of};
use crate::job::{Job, Watch};
use crate::model::Model;
use crate::trees::keys::{Check, KeyBlock};
use crate::trees::routes::{Routes, Step, Target};
use crate::trees::{Tree, TreeModel};

/// The cells of donors and of margins in a block that fit the second-level cache.
const CACHED_CELLS: usize = 1 << 16;
/// The most of those cells: for large trees, which more rows use better once they are cached.
const MOST_CELLS: usize = 1 << 20;
/// The most outputs that wait to be taken.
const WAVE_CELLS: usize = 1 << 21;
/// Adding this and taking it away again rounds a margin to 2⁻³².
const COARSE: f64 = (3 << 19) as f64;

/// A row, or some of its variants, at a node.
#[derive(Clone, Copy, Default)]
struct Walker {
    target: Target,
    /// The player times the block's size, plus the row.
    slot: u16,
    /// A bit for each donor.
    donors: u16,
}

pub fn run(
    swaps: &Swaps,
    model: &TreeModel,
    units_per_row: f64,
    job: &Job,
    take: &mut dyn FnMut(&Swapped),
) -> Result<()> {
    let (routes, count, simd) = (model.routes(), swaps.rows.len(), job.simd());
    let (lanes, players) = (swaps.donors.next_power_of_two().max(4), swaps.players.len());
    let cells = lanes * (swaps.rows.width() + players * model.ensemble().outputs());
    let splits_per_tree = routes.splits() / model.ensemble().trees().len().max(1);
    let wanted = (CACHED_CELLS / cells).max(64).max(splits_per_tree / 4);
    let most = (MOST_CELLS / cells).min((1 << 16) / (players + 1)).min(count / job.threads());
    let size = 1 << wanted.min(most).max(1).ilog2();

    let mut player_of = vec![players; swaps.rows.width()];
    for (player, columns) in swaps.players.iter().enumerate() {
        columns.iter().for_each(|&column| player_of[column] = player);
    }
    let first_slots = routes.keys.features().map(|c| (player_of[c] * size) as u16).collect();
    let reader = Reader { swaps, model, routes, first_slots, size, simd };

    let per_block = size * players * swaps.donors * model.outputs();
    let wave = (WAVE_CELLS / per_block).max(1).next_multiple_of(job.threads());
    let firsts: Vec<_> = (0..count).step_by(size).collect();
    for firsts in firsts.chunks(wave) {
        let blocks: Vec<_> = job.watched(|watch| {
            let blocks = firsts.par_iter().with_max_len(1).filter(|_| !watch.stopped());
            let read = |&first: &usize| {
                let rows = first..count.min(first + size);
                let units = units_per_row * rows.len() as f64;
                let swapped = match lanes {
                    4 => reader.read::<4>(rows, watch),
                    8 => reader.read::<8>(rows, watch),
                    _ => reader.read::<16>(rows, watch),
                };
                watch.advance(units);
                swapped
            };
            blocks.map(read).collect()
        })?;
        blocks.iter().for_each(&mut *take);
    }
    Ok(())
}

/// What all blocks share.
struct Reader<'a> {
    swaps: &'a Swaps<'a>,
    model: &'a TreeModel,
    routes: &'a Routes,
    /// For each key, the slot of its player in row 0. Unchanged columns have a player after all.
    first_slots: Vec<u16>,
    /// The rows in a block: a power of two.
    size: usize,
    simd: Level,
}

/// One block of rows, with `L` lanes for the donors of each.
struct Block<'a, const L: usize> {
    routes: &'a Routes,
    first_slots: &'a [u16],
    row_mask: u16,
    keys: KeyBlock,
    donor_keys: KeyBlock,
    /// For each slot, the donors that are still on the row's own path.
    following: Vec<u16>,
    /// The leaf that each row reaches.
    leaves: Vec<u32>,
    walkers: Vec<Walker>,
    next: Vec<Walker>,
    ended: Vec<Walker>,
}

impl Reader<'_> {
    fn read<const L: usize>(&self, rows: Range<usize>, watch: &Watch) -> Swapped {
        let (swaps, ensemble) = (self.swaps, self.model.ensemble());
        let (slots, width) = (swaps.players.len() * self.size, ensemble.outputs());
        let mut following = vec![u16::MAX >> (16 - swaps.donors); slots];
        following.resize(slots + self.size, 0);
        let mut block = Block::<L> {
            routes: self.routes,
            first_slots: &self.first_slots,
            row_mask: (self.size - 1) as u16,
            keys: self.routes.keys.of(swaps.rows.slice(rows.clone())),
            donor_keys: self.routes.keys.of(swaps.donors_of(rows.clone(), L).view()),
            following,
            leaves: vec![0; rows.len()],
            walkers: Vec::new(),
            next: Vec::new(),
            ended: Vec::new(),
        };
        let mut own = ensemble.intercepts().repeat(rows.len());
        let mut changes = vec![[0.0; L]; width * slots];
        for (number, tree) in ensemble.trees().iter().enumerate() {
            if watch.stopped() {
                return Swapped::default();
            }
            dispatch!(self.simd, simd => {
                let started = block.descend(simd, self.routes.root(number));
                let ended = block.follow(simd, started);
                block.add(simd, tree, ended, &mut changes[tree.outputs.start * slots..], slots);
            });
            add_leaves(tree, &block.leaves, &mut own);
        }
        let mut variants = Vec::with_capacity(own.len() * swaps.players.len() * swaps.donors);
        for (row, own) in own.chunks_exact(width).enumerate() {
            for slot in (row..slots).step_by(self.size) {
                for donor in 0..swaps.donors {
                    variants.extend((0..width).map(|k| own[k] + changes[k * slots + slot][donor]));
                }
            }
        }
        Swapped { first: rows.start, own: self.outputs(own), variants: self.outputs(variants) }
    }

    fn outputs(&self, mut margins: Vec<f64>) -> Vec<f64> {
        if self.swaps.keeps_ties {
            margins.iter_mut().for_each(|margin| *margin = (*margin + COARSE) - COARSE);
        }
        outputs_of(self.model.head(), margins)
    }
}

impl<const L: usize> Block<'_, L> {
    /// Takes the rows to their leaves, and puts the detours that leave them in `walkers`.
    #[inline(always)]
    fn descend<S: Simd>(&mut self, simd: S, root: Target) -> usize {
        if root < 0 {
            self.leaves.fill(!root as u32);
            return 0;
        }
        let ((keys, stride), mut started) = (self.keys.cells(), 0);
        let mut rows = room(&mut self.next, 0, self.leaves.len());
        for (row, walker) in rows.iter_mut().enumerate() {
            *walker = Walker { target: root, slot: row as u16, donors: 0 };
        }
        while !rows.is_empty() {
            let detours = room(&mut self.walkers, started, rows.len());
            let (mut kept, mut left) = (0, 0);
            for index in 0..rows.len() {
                let Walker { target, slot: row, .. } = rows[index];
                let Step { check, targets } = self.routes.step(target);
                let turns = check.goes_right(keys[check.key() * stride + usize::from(row)]);
                let theirs =
                    turning::<S, L>(simd, &self.donor_keys, check, check.key(), row.into());
                let slot = self.first_slots[check.key()] | row;
                let following = &mut self.following[usize::from(slot)];
                let donors = (theirs ^ all_if(turns)) & *following;
                *following ^= donors;
                let (target, other) = select(turns, (targets[1], targets[0]), targets.into());
                detours[left] = Walker { target: other, slot, donors };
                left += usize::from(donors != 0);
                self.leaves[usize::from(row)] = !target as u32;
                rows[kept] = Walker { target, slot: row, donors: 0 };
                kept += usize::from(target >= 0);
            }
            (rows, started) = (&mut rows[..kept], started + left);
        }
        for detour in &self.walkers[..started] {
            self.following[usize::from(detour.slot)] |= detour.donors;
        }
        started
    }

    /// Takes the first `count` walkers to their leaves, and puts them in `ended`.
    #[inline(always)]
    fn follow<S: Simd>(&mut self, simd: S, mut count: usize) -> usize {
        let ((keys, stride), mut finished) = (self.keys.cells(), 0);
        while count > 0 {
            let (walkers, ended) =
                (&mut self.walkers[..count], room(&mut self.ended, finished, count));
            let mut moving = 0;
            for index in 0..count {
                let walker = walkers[index];
                (walkers[moving], ended[index - moving]) = (walker, walker);
                moving += usize::from(walker.target >= 0);
            }
            finished += count - moving;
            let next = room(&mut self.next, 0, 2 * moving);
            count = 0;
            for &Walker { target, slot, donors } in &walkers[..moving] {
                let Step { check, targets } = self.routes.step(target);
                let row = slot & self.row_mask;
                let is_changed = self.first_slots[check.key()] | row == slot;
                // Where the donors do not matter, the first ones stand in: they are in the cache.
                let (key, at) = select(is_changed, (check.key(), usize::from(row)), (0, 0));
                let theirs = turning::<S, L>(simd, &self.donor_keys, check, key, at);
                let own = check.goes_right(keys[check.key() * stride + usize::from(row)]);
                let turn = select(is_changed, theirs, all_if(own));
                for (target, donors) in targets.into_iter().zip([donors & !turn, donors & turn]) {
                    next[count] = Walker { target, slot, donors };
                    count += usize::from(donors != 0);
                }
            }
            std::mem::swap(&mut self.walkers, &mut self.next);
        }
        finished
    }

    /// Adds what the ended detours change to `changes`: `slots` for each of the tree's outputs.
    #[inline(always)]
    fn add<S: Simd>(
        &self,
        simd: S,
        tree: &Tree,
        ended: usize,
        changes: &mut [[f64; L]],
        slots: usize,
    ) {
        let width = tree.outputs.len();
        for (k, changes) in changes.chunks_exact_mut(slots).take(width).enumerate() {
            let value = |leaf: u32| tree.values[leaf as usize * width + k];
            for &Walker { target, slot, donors } in &self.ended[..ended] {
                let change =
                    value(!target as u32) - value(self.leaves[usize::from(slot & self.row_mask)]);
                add_where(simd, &mut changes[usize::from(slot)], donors, change);
            }
        }
    }
}

/// `count` walkers to write to, from `start` on.
#[inline(always)]
fn room(walkers: &mut Vec<Walker>, start: usize, count: usize) -> &mut [Walker] {
    if walkers.len() < start + count {
        walkers.resize(start + count, Walker::default());
    }
    &mut walkers[start..][..count]
}

#[inline(always)]
fn all_if(condition: bool) -> u16 {
    u16::from(condition).wrapping_neg()
}

/// A bit for each of a row's donors that goes right, going by `key`.
#[inline(always)]
fn turning<S: Simd, const L: usize>(
    simd: S,
    donors: &KeyBlock,
    check: Check,
    key: usize,
    row: usize,
) -> u16 {
    let (keys, shift, threshold) =
        (&donors.column(key)[row * L..][..L], check.shift(), check.threshold);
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

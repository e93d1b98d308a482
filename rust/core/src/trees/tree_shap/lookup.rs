//! SHAP values by look-up: a [`Subtree`] has a table with one entry for each pattern of a row.
//!
//! Precomputing a leaf's values for every pattern is the idea of Fast TreeSHAP v2 (Yang 2021).
//! Counting the background by pattern too, so that n rows against m cost n + m, follows Woodelf
//! (Nadel and Wettenstein 2026). Here a table covers a whole subtree.
//!
//! An entry is one cache line: the contributions to eight columns of the accumulator. A subtree
//! with more columns has several tables. Tables from any trees that have at most eight columns
//! together form a *bundle*, and put each column in the same lane. A row then costs one load and
//! one add for each table, and each bundle's sums are transposed and accumulated once.
//!
//! On 100 boosted trees (AVX-512), tables are 1.4 to 9 times as fast as path-dependent traversal of
//! 20,000 rows, and 11 to 95 times as fast as interventional traversal of 5,000 rows against 100.

use std::ops::Range;

use fearless_simd::{f64x8, prelude::*};

use super::accumulator::{Columns, ShapAccumulator};
use super::betas::Betas;
use super::leaf_game::LeafGame;
use super::patterns::{PatternSplit, PatternWeights, find_pattern, find_patterns};
use super::subtree::Subtree;
use super::superset_sums::SupersetSums;
use crate::runtime::job::Watch;
use crate::trees::aligned::{Aligned, prefetch};
use crate::trees::bins::{BinBlock, TILE};

/// The columns of an entry.
pub const WIDTH: usize = 8;
/// A table of 2¹² entries takes 256 kB, which the L2 cache still holds.
pub const MAX_TABLE_BITS: usize = 12;
/// The entries in use of a bundle's tables should fit the L1 cache.
const MAX_TABLES: usize = 16;
/// The number of recent bundles that a new table may join.
const RECENT_BUNDLES: usize = 48;

pub struct CountedSubtree {
    pub subtree: Subtree,
    pub splits: Vec<PatternSplit>,
    /// The background's weight by pattern, if there is a background.
    pub background: Option<PatternWeights>,
}

struct Table {
    splits: Range<usize>,
    start: u32,
}

#[derive(Default)]
struct Bundle {
    columns: Vec<usize>,
    tables: Vec<Table>,
    /// The range of all its tables, which are contiguous.
    entries: Range<usize>,
}

impl Bundle {
    /// The lanes that a table with these columns would newly take, if it fits.
    fn lanes_for(&self, columns: &[usize]) -> Option<usize> {
        let new = || columns.iter().filter(|column| !self.columns.contains(column)).count();
        (self.tables.len() < MAX_TABLES).then(new).filter(|new| self.columns.len() + new <= WIDTH)
    }

    fn lane(&mut self, column: usize) -> usize {
        self.columns.iter().position(|&other| other == column).unwrap_or_else(|| {
            self.columns.push(column);
            self.columns.len() - 1
        })
    }
}

/// The tables of some subtrees. Their entries are stored separately, in one large buffer.
pub struct TableGroup {
    bundles: Vec<Bundle>,
    splits: Vec<PatternSplit>,
}

/// Where each eight of a subtree's columns went: the bundle, the table in it, and the lanes.
type Placement = (usize, usize, [u8; WIDTH]);

impl TableGroup {
    /// The number of values in the tables of some subtrees.
    pub fn table_len(subtrees: &[CountedSubtree], columns: Columns) -> usize {
        let width = |subtree: &Subtree| subtree.columns(columns).count().next_multiple_of(WIDTH);
        subtrees.iter().map(|counted| width(&counted.subtree) << counted.subtree.bits()).sum()
    }

    /// Fills `entries` with the tables of some subtrees.
    #[inline(always)]
    pub fn new<S: Simd>(
        simd: S,
        subtrees: &[CountedSubtree],
        columns: Columns,
        entries: &mut [f64],
        watch: &Watch,
    ) -> Self {
        assert!(u32::try_from(entries.len()).is_ok(), "the plan keeps table groups small");
        let (group, placements) = Self::lay_out(subtrees, columns);
        let (mut leaf, mut sums) = (LeafGame::default(), SupersetSums::default());
        let (mut betas, mut leaf_entries) = (Betas::default(), Vec::new());
        let (patterns, mut failed_sets) = (Vec::from_iter(0..1 << MAX_TABLE_BITS), Vec::new());
        for (counted, placements) in subtrees.iter().zip(placements) {
            let CountedSubtree { subtree, background, .. } = counted;
            let local = subtree.columns(columns);
            for (path, index) in subtree.leaves().iter().zip(0..).take_while(|_| !watch.stopped()) {
                leaf.set(subtree, path, background.as_ref());
                leaf.failed_sets(&patterns[..1 << subtree.bits()], &mut failed_sets);
                sums.set(simd, &leaf, local.interactions, &mut betas);
                let sets = 1 << leaf.players.len();
                leaf_entries.clear();
                leaf_entries.resize(placements.len() * sets, [0.0; WIDTH]);
                for (column, value, players) in leaf.contributions(local) {
                    let lane = usize::from(placements[column / WIDTH].2[column % WIDTH]) % WIDTH;
                    let targets = leaf_entries[column / WIDTH * sets..][..sets].iter_mut();
                    sums.write(players, targets.zip(0..), |entry, unit| entry[lane] = value * unit);
                }
                for (&(bundle, table, _), by_set) in
                    placements.iter().zip(leaf_entries.chunks(sets))
                {
                    let start = group.bundles[bundle].tables[table].start as usize;
                    for (entry, &failed) in
                        entries[start..].as_chunks_mut().0.iter_mut().zip(&failed_sets)
                    {
                        let mut sum = f64x8::load_array(simd, by_set[failed as usize]);
                        // Reading a fresh page before writing it would fault twice.
                        if index > 0 {
                            sum += f64x8::load_array(simd, *entry);
                        }
                        sum.store_array(entry);
                    }
                }
            }
        }
        group
    }

    /// Puts each table in the bundle where it takes the fewest new lanes, then joins the bundles.
    fn lay_out(subtrees: &[CountedSubtree], columns: Columns) -> (Self, Vec<Vec<Placement>>) {
        let (mut bundles, mut all_splits) = (Vec::<Bundle>::new(), Vec::new());
        let mut place_subtree = |CountedSubtree { subtree, splits, .. }: &CountedSubtree| {
            let range = all_splits.len()..all_splits.len() + splits.len();
            all_splits.extend_from_slice(splits);
            let place_table = |columns: &[usize]| {
                let recent = bundles.iter().enumerate().rev().take(RECENT_BUNDLES);
                let candidates =
                    recent.filter_map(|(index, bundle)| Some((bundle.lanes_for(columns)?, index)));
                let index = candidates.min().map_or(bundles.len(), |(_, index)| index);
                bundles.resize_with(bundles.len().max(index + 1), Bundle::default);
                let (bundle, mut lanes) = (&mut bundles[index], [0; WIDTH]);
                for (lane, &column) in lanes.iter_mut().zip(columns) {
                    *lane = bundle.lane(column) as u8;
                }
                bundle
                    .tables
                    .push(Table { splits: range.clone(), start: bundle.entries.end as u32 });
                bundle.entries.end += WIDTH << subtree.bits();
                (index, bundle.tables.len() - 1, lanes)
            };
            subtree.accumulator_columns(columns).chunks(WIDTH).map(place_table).collect()
        };
        let placements = subtrees.iter().map(&mut place_subtree).collect();
        let mut start = 0;
        for bundle in &mut bundles {
            bundle.tables.iter_mut().for_each(|table| table.start += start as u32);
            bundle.entries = start..start + bundle.entries.end;
            start = bundle.entries.end;
        }
        (Self { bundles, splits: all_splits }, placements)
    }

    pub fn len(&self) -> usize {
        self.bundles.last().map_or(0, |bundle| bundle.entries.end)
    }

    /// [`Self::accumulate`] for the bytes of one row, where a tile's patterns would go to waste.
    #[inline(always)]
    pub fn accumulate_row<S: Simd>(
        &self,
        simd: S,
        entries: &[f64],
        bytes: &[i8],
        row: usize,
        totals: &mut ShapAccumulator,
    ) {
        // Nearly every entry misses the cache, so all are requested before any is added.
        let mut offsets = Vec::with_capacity(self.bundles.len() * MAX_TABLES);
        for table in self.bundles.iter().flat_map(|bundle| &bundle.tables) {
            let pattern = find_pattern(&self.splits[table.splits.clone()], bytes);
            let offset = table.start as usize + pattern as usize * WIDTH;
            prefetch(entries.as_ptr().wrapping_add(offset));
            offsets.push(offset);
        }
        let mut offsets = offsets.into_iter();
        for Bundle { columns, tables, .. } in &self.bundles {
            let mut sums = f64x8::splat(simd, 0.0);
            for offset in offsets.by_ref().take(tables.len()) {
                sums += f64x8::from_slice(simd, &entries[offset..][..WIDTH]);
            }
            for (&column, sum) in columns.iter().zip(*sums) {
                totals.column(column)[row] += sum;
            }
        }
    }

    #[inline(always)]
    pub fn accumulate<S: Simd>(
        &self,
        simd: S,
        entries: &[f64],
        bins: &BinBlock,
        totals: &mut ShapAccumulator,
    ) {
        assert!(entries.len() >= self.len());
        let (lanes, rows) = (S::f64s::LEN, totals.rows);
        let mut offsets = Aligned::zeros(MAX_TABLES * TILE);
        for (index, Bundle { columns, tables, .. }) in self.bundles.iter().enumerate() {
            // The next bundle's entries are not in the cache, so each few rows prefetch some.
            let next = self.bundles.get(index + 1).map_or(0..0, |next| next.entries.clone());
            let prefetches = (next.len() / WIDTH).div_ceil(rows.div_ceil(lanes)).min(lanes);
            let mut ahead = next.step_by(WIDTH);
            let offsets = &mut offsets.as_chunks_mut::<TILE>().0[..tables.len()];
            let mut target = EntryTarget::new(totals, columns);
            for (tile, first) in bins.tiles().zip((0..).step_by(TILE)) {
                for (table, offsets) in tables.iter().zip(&mut *offsets) {
                    let splits = &self.splits[table.splits.clone()];
                    find_patterns(simd, splits, tile, (table.start, WIDTH.ilog2()), offsets);
                }
                for row in (0..TILE.min(rows - first)).step_by(lanes) {
                    for offset in ahead.by_ref().take(prefetches) {
                        prefetch(entries.as_ptr().wrapping_add(offset));
                    }
                    let offsets = offsets.iter().map(|offsets| &offsets[row..]);
                    // SAFETY: a pattern has only the bits of its table's splits, and the table has
                    // an entry for each such pattern.
                    unsafe { target.add(simd, entries, offsets, first + row) };
                }
            }
        }
    }
}

/// Up to eight columns of an accumulator, to which entries are added.
pub struct EntryTarget<'a> {
    values: &'a mut [f64],
    /// Where each column starts.
    starts: [usize; WIDTH],
    columns: usize,
    stride: usize,
}

impl<'a> EntryTarget<'a> {
    #[inline(always)]
    pub fn new(totals: &'a mut ShapAccumulator, columns: &[usize]) -> Self {
        let (values, stride, mut starts) = (&mut *totals.values, totals.stride, [0; WIDTH]);
        for (start, column) in starts.iter_mut().zip(columns) {
            *start = column * stride;
        }
        assert!(starts.iter().all(|start| start + stride <= values.len()));
        Self { values, starts, columns: columns.len(), stride }
    }

    /// Adds an entry of each table to one vector of rows, from `row` on.
    ///
    /// # Safety
    /// A whole entry must lie at each table's first vector of `offsets`.
    #[inline(always)]
    pub unsafe fn add<'b, S: Simd>(
        &mut self,
        simd: S,
        entries: &[f64],
        offsets: impl IntoIterator<Item = &'b [u32]>,
        row: usize,
    ) {
        let lanes = S::f64s::LEN;
        assert!(row + lanes <= self.stride);
        // Vector `part + r` holds `lanes` columns of row r, from column `part` on. Adding to −0
        // changes nothing, so the compiler leaves the first addition out.
        let mut sums = [S::f64s::splat(simd, -0.0); WIDTH];
        for offsets in offsets {
            for (r, &offset) in offsets[..lanes].iter().enumerate() {
                // SAFETY: the caller vouches for the offsets.
                let entry =
                    unsafe { entries.get_unchecked(offset as usize..offset as usize + WIDTH) };
                for part in (0..WIDTH).step_by(lanes) {
                    sums[part + r] += S::f64s::from_slice(simd, &entry[part..][..lanes]);
                }
            }
        }
        for (lane, &sums) in transpose::<S>(sums).iter().enumerate() {
            if lane == self.columns {
                break;
            }
            let start = self.starts[lane] + row;
            // SAFETY: the column lies in the values, and the rows in the column.
            let values = unsafe { self.values.get_unchecked_mut(start..start + lanes) };
            (S::f64s::from_slice(simd, values) + sums).store_slice(values);
        }
    }
}

/// Transposes each square of vectors.
#[inline(always)]
pub fn transpose<S: Simd>(mut vectors: [S::f64s; WIDTH]) -> [S::f64s; WIDTH] {
    let lanes = S::f64s::LEN;
    for _ in 0..lanes.ilog2() {
        let before = vectors;
        for pair in 0..WIDTH / 2 {
            let even = 2 * pair / lanes * lanes + pair % (lanes / 2);
            (vectors[even], vectors[even + lanes / 2]) =
                before[2 * pair].deinterleave(before[2 * pair + 1]);
        }
    }
    vectors
}

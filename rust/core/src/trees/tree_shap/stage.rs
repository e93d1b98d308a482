//! A stage: as many parts of an ensemble as fit a memory limit, built and then applied to all rows.
//!
//! Most models need one stage. A larger one needs several, each adding to the values so far.

use fearless_simd::{Level, dispatch, prelude::*};
use rayon::prelude::*;

use super::accumulator::ShapAccumulator;
use super::cost_model::{SPARSE_ROWS, Workload};
use super::flat_tree::FlatTree;
use super::interventional::{BATCH_ROWS, BackgroundBatch, Interventional};
use super::long_leaf::LongLeaf;
use super::lookup::{CountedSubtree, TableGroup};
use super::patterns::{DistinctPatterns, PatternWeights};
use super::plan::{Kernel, Part};
use super::quadrature::QuadratureRules;
use super::sparse_lookup::{Scratch, SparseLookup};
use super::subtree::Subtree;
use super::{path_dependent, single_row};
use crate::data::matrix::Source;
use crate::runtime::job::Watch;
use crate::trees::aligned::Aligned;
use crate::trees::bins::{BinBlock, Bins, TILE};
use crate::trees::keys::{KeyBlock, Keys};
use crate::trees::predict::even_size;

/// The subtrees in a table group: enough that those on the same features share their look-ups, and
/// few enough to spread over threads.
const GROUP_SUBTREES: usize = 256;
/// The bytes of the background that are binned at a time.
const BINNED_BYTES: usize = 1 << 24;
/// The rows of the background that one worker bins.
const BINNED_ROWS: usize = 4096;
/// The maximum number of 64-bit values in the blocks of all threads together.
const MAX_TOTAL_VALUES: usize = 1 << 24;
pub const MAX_BLOCK_VALUES: usize = 1 << 21;

#[derive(Clone, Copy)]
pub struct KernelContext<'a> {
    pub workload: Workload,
    pub keys: &'a Keys,
    /// The rows of the background, and their weights.
    pub background: Option<(Source<'a>, &'a [f64])>,
    pub simd: Level,
    /// The number of workers, which may decide the size of blocks and nothing else.
    pub threads: usize,
    pub watch: &'a Watch,
}

impl KernelContext<'_> {
    fn block_values(&self) -> usize {
        (MAX_TOTAL_VALUES / self.threads).min(MAX_BLOCK_VALUES)
    }
}

/// One of `count` equal shares of a stage's parts.
#[derive(Clone, Copy)]
pub struct Shard {
    pub index: usize,
    pub count: usize,
}

impl Shard {
    fn of<T>(self, parts: &[T]) -> &[T] {
        let start = |index| parts.len() * index / self.count;
        &parts[start(self.index)..start(self.index + 1)]
    }
}

pub struct Stage {
    bins: Bins,
    /// Each group with its offset into `entries`.
    groups: Vec<(TableGroup, usize)>,
    entries: Aligned<f64>,
    long_leaves: Vec<LongLeaf>,
    /// The mean table size of the [leaves with long paths](super::long_leaf).
    long_patterns: usize,
    sparse: Vec<SparseLookup>,
    traversed: Vec<FlatTree>,
    rules: QuadratureRules,
    max_slots: usize,
}

impl Stage {
    pub fn new(parts: Vec<Part>, context: &KernelContext) -> Self {
        let KernelContext { workload: Workload { columns, .. }, simd, watch, .. } = *context;
        let (mut subtrees, mut long, mut sparse) = (Vec::new(), Vec::new(), Vec::new());
        let (mut expected, mut traversed) = (Vec::new(), Vec::new());
        for part in parts {
            match part {
                Part::Subtree(Kernel::Lookup, subtree) => subtrees.push(subtree),
                Part::Subtree(Kernel::LongLeaf, subtree) => long.push(subtree),
                Part::Subtree(Kernel::SparseLookup { patterns }, subtree) => {
                    sparse.push(subtree);
                    expected.push(patterns);
                }
                Part::Traversed(tree) => traversed.push(tree),
            }
        }
        let tabulated = subtrees.len();
        subtrees.extend(long.into_iter().chain(sparse));
        let splits = subtrees.iter().flat_map(Subtree::splits_with_bits);
        let bins = Bins::new(context.keys, splits.map(|(split, ..)| split));
        let mut subtrees = count_rows(subtrees, &bins, context);
        let sparse =
            subtrees.split_off(subtrees.len() - expected.len()).into_par_iter().zip(expected);
        let sparse: Vec<_> = sparse
            .map(|(counted, expected)| SparseLookup::new(counted, expected, columns))
            .collect();
        let long = subtrees.split_off(tabulated).into_par_iter().filter(|_| !watch.stopped());
        let long = long.map(|leaf| dispatch!(simd, simd => LongLeaf::new(simd, leaf, columns)));
        let mut entries = Aligned::zeros(TableGroup::table_len(&subtrees, columns));
        let (mut rest, mut next) = (&mut *entries, 0);
        let with_entries = |subtrees| {
            let (len, start) = (TableGroup::table_len(subtrees, columns), next);
            next += len;
            (subtrees, rest.split_off_mut(..len).expect("the groups sum to the whole"), start)
        };
        let groups: Vec<_> = subtrees.chunks(GROUP_SUBTREES).map(with_entries).collect();
        let groups = groups.into_par_iter().with_max_len(1).map(|(subtrees, entries, start)| {
            (
                dispatch!(simd, simd => TableGroup::new(simd, subtrees, columns, entries, watch)),
                start,
            )
        });
        let (long_leaves, groups): (Vec<_>, _) =
            rayon::join(|| long.collect(), || groups.collect());
        let path_dependent = traversed.iter().filter(|_| context.background.is_none());
        let on_patterns = sparse.iter().filter_map(SparseLookup::traversed);
        let rules = QuadratureRules::new(path_dependent.chain(on_patterns), watch);
        let max_slots = traversed.iter().map(FlatTree::slots).max().unwrap_or(0);
        let long_patterns =
            long_leaves.iter().map(LongLeaf::patterns).sum::<usize>() / long_leaves.len().max(1);
        Self {
            bins,
            groups,
            entries,
            long_leaves,
            long_patterns,
            sparse,
            traversed,
            rules,
            max_slots,
        }
    }

    /// Whether a row costs less in a larger block.
    pub fn has_sparse_tables(&self) -> bool {
        !self.sparse.is_empty()
    }

    pub fn block_rows(&self, context: &KernelContext) -> usize {
        let row_values = context.workload.columns.count() + context.keys.count() + 1;
        match self.has_sparse_tables() {
            true => SPARSE_ROWS.min(context.block_values() / row_values).max(8),
            false => self.dense_block_rows(context),
        }
    }

    /// The rows that the parts other than sparse tables take at a time.
    fn dense_block_rows(&self, context: &KernelContext) -> usize {
        // A block reads all tables and superset sums once, so the larger they are, the more rows.
        let wanted = match (self.long_leaves.len(), self.groups.len(), context.background) {
            (1.., ..) => self.long_patterns.clamp(4096, 16384),
            (0, 1.., _) if context.workload.columns.count() <= 32 => 4096,
            (0, 1.., _) => 2048,
            (0, 0, Some(_)) => 1024,
            (0, 0, None) => 512,
        };
        let visits = if context.background.is_some() { 5 * self.max_slots } else { 0 };
        let row_values = context.workload.columns.count() + context.keys.count() + visits + 1;
        wanted.min(context.block_values() / row_values).max(8)
    }

    /// Computes a block's contributions from one shard of the parts.
    pub fn accumulate(
        &self,
        keys: &KeyBlock,
        shard: Shard,
        context: &KernelContext,
    ) -> ShapAccumulator {
        let (bins, rows) =
            (dispatch!(context.simd, simd => self.bins.encode(simd, keys)), keys.rows());
        let step = self.dense_block_rows(context).next_multiple_of(TILE);
        let has_dense = self.groups.len() + self.long_leaves.len() + self.traversed.len() > 0;
        let mut totals;
        // The other kernels go over all columns many times, so their rows must fit the cache.
        if self.has_sparse_tables() && has_dense && rows > step {
            totals = ShapAccumulator::new(context.workload.columns, rows);
            let step = even_size(rows, step, TILE, 1);
            for first in (0..rows).step_by(step) {
                let part = first..rows.min(first + step);
                let (keys, bins) = (keys.slice(part.clone()), bins.slice(part));
                totals.copy_rows(first, &self.accumulate_dense(&keys, &bins, shard, context));
            }
        } else {
            totals = self.accumulate_dense(keys, &bins, shard, context);
        }
        let scratch = &mut Scratch::default();
        for table in shard.of(&self.sparse).iter().take_while(|_| !context.watch.stopped()) {
            table.accumulate(&bins, &self.rules, &mut totals, scratch, context);
        }
        totals
    }

    /// The contributions of a shard's parts other than sparse tables.
    fn accumulate_dense(
        &self,
        keys: &KeyBlock,
        bins: &BinBlock,
        shard: Shard,
        context: &KernelContext,
    ) -> ShapAccumulator {
        let KernelContext { workload, simd, watch, .. } = *context;
        let mut totals = ShapAccumulator::new(workload.columns, keys.rows());
        let (groups, long_leaves) = (shard.of(&self.groups), shard.of(&self.long_leaves));
        if groups.len() + long_leaves.len() > 0 {
            if workload.is_single_row() {
                for (row, bytes) in (0..keys.rows()).map(|row| (row, bins.row(row))) {
                    for (group, start) in groups {
                        let entries = &self.entries[*start..];
                        dispatch!(simd, simd => group.accumulate_row(simd, entries, &bytes, row, &mut totals));
                    }
                    long_leaves
                        .iter()
                        .for_each(|leaf| leaf.accumulate_row(&bytes, row, &mut totals));
                }
            } else {
                for (group, start) in groups.iter().take_while(|_| !watch.stopped()) {
                    dispatch!(simd, simd => group.accumulate(simd, &self.entries[*start..], bins, &mut totals));
                }
                for leaf in long_leaves.iter().take_while(|_| !watch.stopped()) {
                    dispatch!(simd, simd => leaf.accumulate(simd, bins, &mut totals));
                }
            }
        }
        let traversed = shard.of(&self.traversed);
        match context.background {
            _ if traversed.is_empty() => {}
            Some(background) => {
                dispatch!(simd, simd => self.traverse_pairs(simd, traversed, keys, background, &mut totals, context));
            }
            None if workload.is_single_row() => {
                for row in 0..keys.rows() {
                    dispatch!(simd, simd => single_row::accumulate(simd, traversed, &self.rules, keys, row, &mut totals, watch));
                }
            }
            None => {
                path_dependent::accumulate(simd, traversed, &self.rules, keys, &mut totals, watch)
            }
        }
        totals
    }

    #[inline(always)]
    fn traverse_pairs<S: Simd>(
        &self,
        simd: S,
        trees: &[FlatTree],
        keys: &KeyBlock,
        (rows, weights): (Source, &[f64]),
        totals: &mut ShapAccumulator,
        context: &KernelContext,
    ) {
        let mut interventional = Interventional::new(keys, self.max_slots);
        let rounds = rows.blocks(BATCH_ROWS).zip(weights.chunks(BATCH_ROWS));
        for (rows, weights) in rounds.take_while(|_| !context.watch.stopped()) {
            let batch = BackgroundBatch::new(context.keys.encode(rows), weights);
            for tree in trees {
                interventional.accumulate(simd, tree, &batch, totals, context.watch);
            }
        }
    }
}

/// Bins each subtree's splits, and counts the background rows by pattern, in batches.
fn count_rows(subtrees: Vec<Subtree>, bins: &Bins, context: &KernelContext) -> Vec<CountedSubtree> {
    let KernelContext { keys, background, simd, watch, .. } = *context;
    let uncounted = |subtree: Subtree| CountedSubtree {
        splits: subtree.pattern_splits(bins),
        background: background.map(|_| PatternWeights::default()),
        subtree,
    };
    let mut subtrees: Vec<_> = subtrees.into_par_iter().map(uncounted).collect();
    let Some((rows, weights)) = background.filter(|_| !subtrees.is_empty()) else {
        return subtrees;
    };
    let block = (MAX_BLOCK_VALUES / 4 / keys.count()).clamp(TILE, BINNED_ROWS) / TILE * TILE;
    let batch = (BINNED_BYTES / bins.count()).clamp(block, 16 * block);
    for (rows, weights) in
        rows.blocks(batch).zip(weights.chunks(batch)).take_while(|_| !watch.stopped())
    {
        let bin = |rows| dispatch!(simd, simd => bins.encode(simd, &keys.encode(rows)));
        let blocks: Vec<_> = rows.par_blocks(block).map(bin).collect();
        let count = |distinct: &mut DistinctPatterns, counted: &mut CountedSubtree| {
            let splits = (&counted.splits[..], counted.subtree.bits());
            let background = counted.background.get_or_insert_default();
            dispatch!(simd, simd => background.count(simd, splits, (&blocks, weights), distinct));
        };
        let unfinished = subtrees.par_iter_mut().filter(|_| !watch.stopped());
        unfinished.for_each_init(DistinctPatterns::default, count);
    }
    subtrees
}

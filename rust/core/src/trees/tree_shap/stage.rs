//! A stage: as many parts of an ensemble as fit a memory limit, built and then applied to all rows.
//!
//! Most models need one stage. A larger one needs several, each adding to the values so far.

use fearless_simd::{Level, dispatch, prelude::*};
use rayon::prelude::*;

use super::accumulator::ShapAccumulator;
use super::bitset_leaf::{BitsetLeaf, Scratch};
use super::cost_model::Workload;
use super::flat_tree::FlatTree;
use super::interventional::{BATCH_ROWS, BackgroundBatch, Interventional};
use super::long_leaf::LongLeaf;
use super::lookup::{CountedSubtree, TableGroup};
use super::plan::Part;
use super::quadrature::QuadratureRules;
use super::subtree::{Subtree, count_patterns, list_patterns};
use super::{path_dependent, single_row};
use crate::data::matrix::Source;
use crate::runtime::job::Watch;
use crate::trees::aligned::Aligned;
use crate::trees::bins::{BinBlock, Bins, TILE};
use crate::trees::keys::{KeyBlock, Keys};

/// The subtrees in a table group: enough that those on the same features share their look-ups, and
/// few enough to spread over threads.
const GROUP_SUBTREES: usize = 256;
/// The bytes of the background that are binned at a time.
const BINNED_BYTES: usize = 1 << 24;
/// The rows of the background that one worker bins.
const BINNED_ROWS: usize = 4096;
/// The maximum number of 64-bit values in the blocks of all threads together.
const MAX_TOTAL_VALUES: usize = 1 << 24;
const MAX_BLOCK_VALUES: usize = 1 << 21;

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

pub struct Stage {
    bins: Bins,
    /// Each group with its offset into `entries`.
    groups: Vec<(TableGroup, usize)>,
    entries: Aligned<f64>,
    long_leaves: Vec<LongLeaf>,
    /// The mean table size of the [leaves with long paths](super::long_leaf).
    long_patterns: usize,
    bitset_leaves: Vec<BitsetLeaf>,
    traversed: Vec<FlatTree>,
    rules: QuadratureRules,
    max_slots: usize,
}

impl Stage {
    pub fn new(parts: Vec<Part>, context: &KernelContext) -> Self {
        let KernelContext { workload: Workload { columns, .. }, simd, watch, .. } = *context;
        let (mut subtrees, mut long) = (Vec::new(), Vec::new());
        let (mut bitset, mut traversed) = (Vec::new(), Vec::new());
        for part in parts {
            match part {
                Part::Lookup(subtree) => subtrees.push(subtree),
                Part::LongLeaf(subtree) => long.push(subtree),
                Part::BitsetLeaf(subtree) => bitset.push(subtree),
                Part::Traversed(tree) => traversed.push(tree),
            }
        }
        let tabulated = subtrees.len();
        subtrees.append(&mut long);
        let splits = subtrees.iter().chain(&bitset).flat_map(Subtree::splits_with_bits);
        let bins = Bins::new(context.keys, splits.map(|(split, ..)| split));
        let bitset_leaves = build_bitset_leaves(&bitset, &bins, context);
        let mut subtrees = count_rows(subtrees, &bins, context);
        let long = subtrees.split_off(tabulated).into_par_iter().filter(|_| !watch.stopped());
        let long = long.map(|leaf| dispatch!(simd, _ => LongLeaf::new(leaf, columns)));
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
        let path_dependent = if context.background.is_none() { &traversed[..] } else { &[] };
        let rules = QuadratureRules::new(path_dependent, watch);
        let max_slots = traversed.iter().map(FlatTree::slots).max().unwrap_or(0);
        let long_patterns =
            long_leaves.iter().map(LongLeaf::patterns).sum::<usize>() / long_leaves.len().max(1);
        Self {
            bins,
            groups,
            entries,
            long_leaves,
            long_patterns,
            bitset_leaves,
            traversed,
            rules,
            max_slots,
        }
    }

    pub fn block_rows(&self, context: &KernelContext) -> usize {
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

    /// Computes a block's contributions from one of `shards` equal shards of the parts.
    pub fn accumulate(
        &self,
        keys: &KeyBlock,
        (shard, shards): (usize, usize),
        context: &KernelContext,
    ) -> ShapAccumulator {
        let range = |len: usize| len * shard / shards..len * (shard + 1) / shards;
        let KernelContext { workload, simd, watch, .. } = *context;
        let mut totals = ShapAccumulator::new(workload.columns, keys.rows());
        let groups = &self.groups[range(self.groups.len())];
        let long_leaves = &self.long_leaves[range(self.long_leaves.len())];
        let bitset_leaves = &self.bitset_leaves[range(self.bitset_leaves.len())];
        if groups.len() + long_leaves.len() + bitset_leaves.len() > 0 {
            let bins = dispatch!(simd, simd => self.bins.encode(simd, keys));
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
                    dispatch!(simd, simd => group.accumulate(simd, &self.entries[*start..], &bins, &mut totals));
                }
                for leaf in long_leaves.iter().take_while(|_| !watch.stopped()) {
                    dispatch!(simd, simd => leaf.accumulate(simd, &bins, &mut totals));
                }
                let scratch = &mut Scratch::new(bitset_leaves);
                for leaf in bitset_leaves.iter().take_while(|_| !watch.stopped()) {
                    dispatch!(simd, simd => leaf.accumulate(simd, &bins, &mut totals, scratch));
                }
            }
        }
        let traversed = &self.traversed[range(self.traversed.len())];
        if !traversed.is_empty() {
            dispatch!(simd, simd => self.traverse(simd, traversed, keys, &mut totals, context));
        }
        totals
    }

    #[inline(always)]
    fn traverse<S: Simd>(
        &self,
        simd: S,
        trees: &[FlatTree],
        keys: &KeyBlock,
        totals: &mut ShapAccumulator,
        context: &KernelContext,
    ) {
        let watch = context.watch;
        if let Some((rows, weights)) = context.background {
            let mut interventional = Interventional::new(keys, self.max_slots);
            let rounds = rows.blocks(BATCH_ROWS).zip(weights.chunks(BATCH_ROWS));
            for (rows, weights) in rounds.take_while(|_| !watch.stopped()) {
                let batch = BackgroundBatch::new(context.keys.encode(rows), weights);
                for tree in trees {
                    interventional.accumulate(simd, tree, &batch, totals, watch);
                }
            }
        } else if context.workload.is_single_row() {
            for row in 0..keys.rows() {
                single_row::accumulate(simd, trees, &self.rules, keys, row, totals, watch);
            }
        } else {
            path_dependent::accumulate(simd, trees, &self.rules, keys, totals, watch);
        }
    }
}

/// Bins each subtree's splits, and counts the background rows by pattern.
fn count_rows(subtrees: Vec<Subtree>, bins: &Bins, context: &KernelContext) -> Vec<CountedSubtree> {
    let uncounted = |subtree: Subtree| CountedSubtree {
        splits: subtree.pattern_splits(bins),
        histogram: context.background.map(|_| vec![0.0; 1 << subtree.bits()]),
        subtree,
    };
    let mut subtrees: Vec<_> = subtrees.into_par_iter().map(uncounted).collect();
    read_background(&mut subtrees, bins, context, |counted, blocks| {
        let histogram = counted.histogram.as_deref_mut().unwrap_or_default();
        dispatch!(context.simd, simd => count_patterns(simd, &counted.splits, blocks, histogram));
    });
    subtrees
}

fn build_bitset_leaves(
    leaves: &[Subtree],
    bins: &Bins,
    context: &KernelContext,
) -> Vec<BitsetLeaf> {
    let KernelContext { workload: Workload { columns, .. }, simd, watch, .. } = *context;
    let mut listed: Vec<_> =
        leaves.par_iter().map(|leaf| (leaf.pattern_splits(bins), Vec::new())).collect();
    read_background(&mut listed, bins, context, |(splits, patterns), blocks| {
        dispatch!(simd, simd => list_patterns(simd, splits, blocks, patterns));
    });
    let listed = leaves.par_iter().zip(listed).filter(|_| !watch.stopped());
    let build = |(leaf, (splits, patterns))| dispatch!(simd, _ => BitsetLeaf::new(leaf, splits, patterns, columns));
    listed.map(build).collect()
}

/// Bins the background in batches, and passes each batch's blocks and weights to every reader.
fn read_background<T: Send>(
    readers: &mut [T],
    bins: &Bins,
    context: &KernelContext,
    read: impl Fn(&mut T, &[(BinBlock, &[f64])]) + Sync,
) {
    let KernelContext { keys, background, simd, watch, .. } = *context;
    let Some((rows, weights)) = background.filter(|_| !readers.is_empty()) else { return };
    let block = (MAX_BLOCK_VALUES / 4 / keys.count()).clamp(TILE, BINNED_ROWS);
    let batch = (BINNED_BYTES / bins.count()).clamp(block, 16 * block);
    for (rows, weights) in
        rows.blocks(batch).zip(weights.chunks(batch)).take_while(|_| !watch.stopped())
    {
        let blocks: Vec<_> = rows.blocks(block).zip(weights.chunks(block)).collect();
        let bin = |(rows, weights)| {
            (dispatch!(simd, simd => bins.encode(simd, &keys.encode(rows))), weights)
        };
        let blocks: Vec<_> = blocks.into_par_iter().map(bin).collect();
        readers
            .par_iter_mut()
            .filter(|_| !watch.stopped())
            .for_each(|reader| read(reader, &blocks));
    }
}

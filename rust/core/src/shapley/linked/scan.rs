//! The terms that trees add to a game, found by one vector pass over their splits.
//!
//! Let g(n) be the leaf value that the explained row reaches if it starts from node n. A tree's
//! output for any mixed row is g(root), plus g(c) − g(n) for each split n at which that mix goes to
//! the child c that the row avoids. It gets there exactly if the players whose conditions on the
//! way the row fails come from the reference, and those that the reference fails come from the row.
//!
//! So each row and each reference has a *pattern* for each split, computed once: a bit for each
//! player of the path that it fails, and one for the way it goes. A pair has a term at a split if
//! it parts there, and no player is failed by both. The patterns follow Woodelf (Nadel and
//! Wettenstein), which keeps one for each leaf.
//!
//! A booster's trees often begin alike. Splits with the same path share a pattern and a term.

use std::collections::VecDeque;

use fearless_simd::{mask8x64, prelude::*, u8x64, u16x32};
use rustc_hash::FxHashMap;

use super::game::{Game, NARROW_PLAYERS};
use crate::trees::{Node, Predicate, Split, Tree};

/// The number of players that fit a pattern.
const PATH_PLAYERS: usize = NARROW_PLAYERS;
/// The bit of a pattern that is set if the row goes right.
const RIGHT: u16 = 1 << PATH_PLAYERS;
/// The number of splits that are compared at a time.
const LANES: usize = 64;

/// How a split's pattern follows from its parent's.
struct Descent {
    parent: u32,
    /// The index of the distinct split that it applies.
    test: u32,
    /// The bit of the parent's player; zero at a root.
    parent_bit: u16,
    /// [`RIGHT`] for a right child.
    side: u16,
}

/// A split of one tree.
struct TreeSplit {
    /// The index of its pattern.
    pattern: u32,
    /// Indices among the leaves followed by the splits.
    children: [u32; 2],
}

/// The trees of one margin, with their splits and patterns in order of depth.
#[derive(Default)]
pub struct ScannedTrees {
    tests: Vec<Split>,
    /// For each pattern: how it is computed, and the bit of its split's own player.
    descents: Vec<Descent>,
    bits: Vec<u16>,
    /// The rank at each bit of a pattern. It is empty in a narrow model, where a bit is a rank.
    paths: Vec<[u16; PATH_PLAYERS + 1]>,
    splits: Vec<TreeSplit>,
    roots: Vec<u32>,
    leaves: Vec<f64>,
}

/// Lays out trees, and finds the tests and the patterns that they share.
#[derive(Default)]
struct Layout {
    trees: ScannedTrees,
    is_narrow: bool,
    tests: FxHashMap<TestKey, u32>,
    /// By the parent's pattern and side, and the test.
    patterns: FxHashMap<(Option<(u32, usize)>, u32), u32>,
    /// The number of players of each path.
    path_sizes: Vec<usize>,
}

/// An explained row, as the trees see it.
#[derive(Default)]
pub struct ScannedRow {
    patterns: Vec<u16>,
    /// For each pattern, the sum of g(c) − g(n) over its splits.
    changes: Vec<f64>,
    /// For each leaf and then each split, g(n).
    reached: Vec<f64>,
}

/// The memory of a scan, which the next one reuses.
#[derive(Default)]
pub struct ScanBuffers {
    found: Vec<u32>,
    by_size: [Vec<u32>; PATH_PLAYERS + 1],
}

/// Whether the players of each path fit a pattern. `rank_of` is None for a feature of several.
pub fn is_scannable(tree: &Tree, rank_of: &[Option<u16>]) -> bool {
    let (mut pending, mut path) = (vec![(0, 0)], Vec::new());
    while let Some((node, above)) = pending.pop() {
        if let Node::Split { split, children } = &tree.nodes[node as usize] {
            let Some(rank) = rank_of[split.feature as usize] else { return false };
            path.truncate(above);
            if !path.contains(&rank) {
                path.push(rank);
            }
            if path.len() > PATH_PLAYERS {
                return false;
            }
            pending.extend(children.map(|child| (child, path.len())));
        }
    }
    true
}

impl Layout {
    /// The pattern of a split of the player with this rank, below some side of another pattern.
    fn pattern(&mut self, split: &Split, rank: u16, parent: Option<(u32, usize)>) -> u32 {
        let ScannedTrees { tests, descents, bits, paths, .. } = &mut self.trees;
        let test = *self.tests.entry(test_key(split)).or_insert_with(|| {
            tests.push(split.clone());
            tests.len() as u32 - 1
        });
        *self.patterns.entry((parent, test)).or_insert_with(|| {
            let (index, above) = (descents.len() as u32, parent.map(|(above, _)| above as usize));
            let mut position = usize::from(rank);
            if !self.is_narrow {
                let (mut path, size) =
                    above.map_or_else(Default::default, |i| (paths[i], self.path_sizes[i]));
                position = path[..size].iter().position(|&r| r == rank).unwrap_or(size);
                path[position] = rank;
                paths.push(path);
                self.path_sizes.push(size.max(position + 1));
            }
            let (parent, side) = parent.unwrap_or((index, 0));
            let parent_bit = above.map_or(0, |above| bits[above]);
            descents.push(Descent { parent, test, parent_bit, side: side as u16 * RIGHT });
            bits.push(1 << position);
            index
        })
    }
}

impl ScannedTrees {
    /// Lays out what some scannable trees add to one output.
    pub fn new(trees: &[&Tree], output: usize, rank_of: &[Option<u16>], is_narrow: bool) -> Self {
        let trees: Vec<_> = trees.iter().filter(|tree| tree.outputs.contains(&output)).collect();
        let leaf_count: usize = trees.iter().map(|tree| tree.nodes.len().div_ceil(2)).sum();
        let mut layout = Layout { is_narrow, ..Layout::default() };
        let (mut splits, mut roots, mut leaves) = (Vec::<TreeSplit>::new(), Vec::new(), Vec::new());
        let mut pending: VecDeque<(_, _, Option<(usize, usize)>)> =
            trees.iter().map(|tree| (tree, 0, None)).collect();
        while let Some((tree, node, parent)) = pending.pop_front() {
            let index = match &tree.nodes[node as usize] {
                Node::Leaf(leaf) => {
                    leaves.push(tree.leaf_values(*leaf)[output - tree.outputs.start]);
                    leaves.len() - 1
                }
                Node::Split { split, children } => {
                    let rank = rank_of[split.feature as usize].expect("the tree is scannable");
                    let above = parent.map(|(parent, side)| (splits[parent].pattern, side));
                    let (here, pattern) = (splits.len(), layout.pattern(split, rank, above));
                    splits.push(TreeSplit { pattern, children: [0; 2] });
                    pending.extend([0, 1].map(|side| (tree, children[side], Some((here, side)))));
                    leaf_count + here
                }
            };
            match parent {
                Some((parent, side)) => splits[parent].children[side] = index as u32,
                None => roots.push(index as u32),
            }
        }
        Self { splits, roots, leaves, ..layout.trees }
    }

    /// The number of patterns of a row, with padding.
    pub fn len(&self) -> usize {
        self.descents.len().next_multiple_of(LANES)
    }

    /// Writes a row's patterns over zeros.
    pub fn write_patterns(&self, features: &[f64], patterns: &mut [u16]) {
        let way =
            |split: &Split| u16::from(!split.goes_left(features[split.feature as usize])) * RIGHT;
        let ways: Vec<u16> = self.tests.iter().map(way).collect();
        for (index, descent) in self.descents.iter().enumerate() {
            let above = patterns[descent.parent as usize];
            let has_left_path = ((above ^ descent.side) >> PATH_PLAYERS).wrapping_neg();
            patterns[index] =
                above & !RIGHT | descent.parent_bit & has_left_path | ways[descent.test as usize];
        }
    }

    /// Prepares an explained row, and returns the sum of its leaves.
    pub fn load(&self, features: &[f64], row: &mut ScannedRow) -> f64 {
        let ScannedRow { patterns, changes, reached } = row;
        patterns.clear();
        patterns.resize(self.len(), 0);
        self.write_patterns(features, patterns);
        patterns.iter_mut().zip(&self.bits).for_each(|(pattern, bit)| *pattern |= bit);
        changes.clear();
        changes.resize(patterns.len(), 0.0);
        reached.resize(self.leaves.len() + self.splits.len(), 0.0);
        let (patterns, changes, reached) = (&patterns[..], &mut changes[..], &mut reached[..]);
        reached[..self.leaves.len()].copy_from_slice(&self.leaves);
        for (index, TreeSplit { pattern, children }) in self.splits.iter().enumerate().rev() {
            let way = usize::from(patterns[*pattern as usize] >> PATH_PLAYERS);
            let [taken, avoided] = [way, 1 - way].map(|side| reached[children[side] as usize]);
            reached[self.leaves.len() + index] = taken;
            changes[*pattern as usize] += avoided - taken;
        }
        self.roots.iter().map(|&root| reached[root as usize]).sum()
    }

    /// Adds the terms of a row and a reference to one margin of their game.
    #[inline(always)]
    pub fn add_terms<S: Simd>(
        &self,
        simd: S,
        (row, reference): (&ScannedRow, &[u16]),
        (game, margin): (&mut Game, usize),
        ScanBuffers { found, by_size }: &mut ScanBuffers,
    ) {
        let found = parting_splits(simd, &row.patterns, reference, found);
        let terms = &mut game.margins[margin];
        // Slices of one length need one check of an index.
        let (own, changes) = (&row.patterns[..reference.len()], &row.changes[..reference.len()]);
        // The players that must come from the row, and from the reference.
        let sides = |split: u32| [reference[split as usize] & !RIGHT, own[split as usize] & !RIGHT];
        if game.is_narrow {
            let start = terms.values.len();
            terms.values.resize(start + found.len(), 0.0);
            terms.masks.resize(start + found.len(), 0);
            let added = terms.values[start..].iter_mut().zip(&mut terms.masks[start..]);
            for ((value, mask), &split) in added.zip(found) {
                let [a, b] = sides(split);
                (*value, *mask) = (changes[split as usize], u64::from(a) | u64::from(b) << 32);
            }
            return;
        }
        // Terms of one size are handled together, so that loops over their literals are predictable.
        by_size.iter_mut().for_each(Vec::clear);
        for &split in found {
            let [a, b] = sides(split);
            by_size[(a | b).count_ones() as usize].push(split);
        }
        for (size, splits) in by_size.iter().enumerate().filter(|(_, splits)| !splits.is_empty()) {
            let list = terms.list(size);
            list.values.extend(splits.iter().map(|&split| changes[split as usize]));
            let start = list.literals.len();
            list.literals.resize(start + size * splits.len(), 0);
            for (literals, &split) in list.literals[start..].chunks_exact_mut(size).zip(splits) {
                let ([a, b], path) = (sides(split).map(u32::from), &self.paths[split as usize]);
                let mut rest = a | b;
                for literal in literals {
                    let position = rest.trailing_zeros() as usize % path.len();
                    *literal = 2 * u32::from(path[position]) + (b >> position & 1);
                    rest &= rest.wrapping_sub(1);
                }
            }
        }
    }
}

/// The splits at which a row and a reference have a term.
#[inline(always)]
fn parting_splits<'a, S: Simd>(
    simd: S,
    row: &[u16],
    reference: &[u16],
    found: &'a mut Vec<u32>,
) -> &'a [u32] {
    if found.len() < row.len() + LANES {
        found.resize(row.len() + LANES, 0);
    }
    let (right, offsets) = (u16x32::splat(simd, RIGHT), u8x64::from_fn(simd, |lane| lane as u8));
    let blocks = row.as_chunks::<LANES>().0.iter().zip(reference.as_chunks::<LANES>().0);
    let mut count = 0;
    for ((row, reference), first) in blocks.zip((0u32..).step_by(LANES)) {
        let mut parting = 0;
        for half in [0, 32] {
            let row = u16x32::from_slice(simd, &row[half..][..32]);
            let reference = u16x32::from_slice(simd, &reference[half..][..32]);
            let differences = (reference ^ (row & right)) & (row | right);
            parting |= differences.simd_eq(right).to_bitmask() << half;
        }
        let lanes = offsets.compress(mask8x64::from_bitmask(simd, parting)).to_array();
        let (slots, added) = (&mut found[count..][..LANES], parting.count_ones() as usize);
        // Writing a fixed number spares a loop whose length would be mispredicted.
        (0..16).for_each(|i| slots[i] = first + u32::from(lanes[i]));
        if added > 16 {
            (16..LANES).for_each(|i| slots[i] = first + u32::from(lanes[i]));
        }
        count += added;
    }
    &found[..count]
}

/// What identifies equal splits.
type TestKey = (u32, bool, Option<u64>, Vec<[u64; 2]>);

fn test_key(split: &Split) -> TestKey {
    let (threshold, set) = match &split.predicate {
        Predicate::AtMost(threshold) => (Some(threshold.to_bits()), Vec::new()),
        Predicate::Within(set) => {
            (None, set.iter().map(|i| [i.low, i.high].map(f64::to_bits)).collect())
        }
    };
    (split.feature, split.missing_left, threshold, set)
}

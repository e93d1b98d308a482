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

use fearless_simd::prelude::*;
use rustc_hash::FxHashMap;

use super::game::{Game, Terms};
use super::masks::{MASK_PLAYERS, MaskedTerms, sides};
use super::parting::{RIGHT, SPLITS_AT_ONCE, find_terms};
use crate::runtime::simd::separately;
use crate::trees::{Node, Predicate, Split, Tree};

/// The number of players that fit a pattern.
const PATH_PLAYERS: usize = MASK_PLAYERS;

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

/// The memory of a scan, which the next one reuses.
#[derive(Default)]
pub struct ScanBuffers {
    /// For each leaf and then each split, g(n).
    reached: Vec<f64>,
    found: MaskedTerms,
    by_size: [Vec<(u32, u32)>; PATH_PLAYERS + 1],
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

    /// Sorts the tests by feature, which makes their branches predictable.
    fn finish(self) -> ScannedTrees {
        let mut trees = self.trees;
        let mut tests: Vec<_> = trees.tests.into_iter().enumerate().collect();
        tests.sort_by_key(|(_, test)| test.feature);
        let mut positions = vec![0; tests.len()];
        tests.iter().zip(0..).for_each(|(&(old, _), new)| positions[old] = new);
        trees.descents.iter_mut().for_each(|d| d.test = positions[d.test as usize]);
        trees.tests = tests.into_iter().map(|(_, test)| test).collect();
        trees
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
        Self { splits, roots, leaves, ..layout.finish() }
    }

    /// The number of patterns of a row, with padding.
    pub fn len(&self) -> usize {
        self.descents.len().next_multiple_of(SPLITS_AT_ONCE)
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

    /// Writes an explained row's patterns and the values of their terms, which are the sums of
    /// g(c) − g(n) over their splits. Returns the sum of the row's leaves.
    pub fn load(
        &self,
        features: &[f64],
        patterns: &mut [u16],
        terms: &mut Terms,
        ScanBuffers { reached, .. }: &mut ScanBuffers,
    ) -> f64 {
        self.write_patterns(features, patterns);
        patterns.iter_mut().zip(&self.bits).for_each(|(pattern, bit)| *pattern |= bit);
        let changes = terms.start_row(patterns.len());
        reached.resize(reached.len().max(self.leaves.len() + self.splits.len()), 0.0);
        let reached = &mut reached[..];
        reached[..self.leaves.len()].copy_from_slice(&self.leaves);
        for (index, TreeSplit { pattern, children }) in self.splits.iter().enumerate().rev() {
            let way = usize::from(patterns[*pattern as usize] >> PATH_PLAYERS);
            let [taken, avoided] = [way, 1 - way].map(|side| reached[children[side] as usize]);
            reached[self.leaves.len() + index] = taken;
            changes[*pattern as usize] += avoided - taken;
        }
        self.roots.iter().map(|&root| reached[root as usize]).sum()
    }

    /// Writes the first terms of one margin of the game of a row and a reference.
    #[inline(always)]
    pub fn add_terms<S: Simd>(
        &self,
        simd: S,
        [row, reference]: [&[u16]; 2],
        (game, margin): (&mut Game, usize),
        ScanBuffers { found, by_size, .. }: &mut ScanBuffers,
    ) {
        let terms = &mut game.margins[margin];
        let masked = if game.is_narrow { &mut terms.masked } else { &mut *found };
        separately!(simd, find_terms(simd, row, reference, masked));
        if game.is_narrow {
            return;
        }
        // Terms of one size are handled together, so that loops over their literals are predictable.
        by_size.iter_mut().for_each(Vec::clear);
        for (mask, split) in found.iter() {
            by_size[mask.count_ones() as usize].push((mask, split as u32));
        }
        for (size, splits) in by_size.iter().enumerate().filter(|(_, splits)| !splits.is_empty()) {
            let (list, changes) = terms.list(size);
            list.values.extend(splits.iter().map(|&(_, split)| changes[split as usize]));
            let start = list.literals.len();
            list.literals.resize(start + size * splits.len(), 0);
            let added = list.literals[start..].chunks_exact_mut(size);
            for (literals, &(mask, split)) in added.zip(splits) {
                let ([a, b], path) = (sides(mask).map(|s| s as u32), &self.paths[split as usize]);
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

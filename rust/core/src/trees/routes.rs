//! Trees laid out for following rows to their leaves, at 20 bytes a split.
//!
//! Many rows and trees descend together, one level at a time, so that no step waits for the last
//! one's loads and hardly any is mispredicted. A row costs a few cycles for each level of its path.

use fearless_simd::{i32x16, prelude::*};

use super::aligned::{advise_huge_pages, prefetch};
use super::keys::{Check, KeyBlock, KeyMaker, Keys};
use super::{Ensemble, Node};

/// The place of a step, or else the complement of the number of a leaf, which is negative.
pub type Target = i32;

/// A split.
#[derive(Clone, Copy)]
pub struct Step {
    /// The question.
    pub check: Check,
    /// Where left and right lead.
    pub targets: [Target; 2],
}

/// The splits of all trees, each tree depth first and left first.
pub struct Routes {
    /// The keys that the checks read.
    pub keys: Keys,
    steps: Vec<Step>,
    roots: Vec<Target>,
}

/// Rows on their way down trees, in groups of 64.
#[derive(Default)]
pub struct Descents {
    targets: Vec<Target>,
    rows: Vec<u32>,
}

impl Routes {
    /// Lays out an ensemble, in one pass.
    pub fn new(ensemble: &Ensemble) -> Self {
        let mut maker = KeyMaker::new(ensemble.features());
        let splits = ensemble.trees().iter().map(|tree| tree.nodes.len() / 2).sum();
        let mut steps: Vec<Step> = Vec::with_capacity(splits);
        advise_huge_pages(steps.spare_capacity_mut());
        let (mut roots, mut pending) = (Vec::new(), Vec::new());
        for tree in ensemble.trees() {
            pending.push((0, None));
            while let Some((node, parent)) = pending.pop() {
                let place = steps.len();
                let target = match &tree.nodes[node as usize] {
                    Node::Leaf(leaf) => Target::try_from(*leaf).map(|leaf| !leaf),
                    Node::Branch { split, children } => {
                        steps.push(Step { check: maker.check(split), targets: [0; 2] });
                        pending.extend([1, 0].map(|side| (children[side], Some((place, side)))));
                        Target::try_from(place)
                    }
                };
                let target = target.expect("so many nodes would not fit in memory");
                match parent {
                    Some((parent, side)) => steps[parent].targets[side] = target,
                    None => roots.push(target),
                }
            }
        }
        Self { keys: maker.finish(), steps, roots }
    }

    /// The number of all splits.
    pub fn splits(&self) -> usize {
        self.steps.len()
    }

    /// The root of a tree.
    pub fn root(&self, tree: usize) -> Target {
        self.roots[tree]
    }

    /// The step at a target that is no leaf.
    pub fn step(&self, target: Target) -> Step {
        self.steps[target as usize]
    }

    /// The leaf of each row in each of `trees`, tree after tree, as targets. The keys are its own.
    #[inline(always)]
    pub fn descend<'a, S: Simd>(
        &self,
        simd: S,
        trees: &[usize],
        keys: &KeyBlock,
        descents: &'a mut Descents,
    ) -> &'a [Target] {
        let Descents { targets, rows } = descents;
        targets.clear();
        rows.clear();
        for &tree in trees {
            targets.resize(targets.len() + keys.rows(), self.roots[tree]);
            rows.extend(0..keys.rows() as u32);
        }
        targets.resize(targets.len().next_multiple_of(64), -1);
        rows.resize(targets.len(), 0);
        let (steps, (cells, stride)) = (self.steps.as_slice(), keys.cells());
        assert!(cells.len() >= self.keys.count() * stride);
        let mut unfinished = true;
        while std::mem::take(&mut unfinished) {
            let groups = targets.as_chunks_mut::<64>().0.iter_mut().zip(rows.as_chunks::<64>().0);
            for (targets, rows) in groups {
                let mut moving = 0;
                for (&targets, quarter) in targets.as_chunks().0.iter().zip(0..4) {
                    let inside = i32x16::load_array(simd, targets).simd_ge(0);
                    moving |= inside.to_bitmask() << (16 * quarter);
                }
                unfinished |= moving != 0;
                while moving != 0 {
                    let member = moving.trailing_zeros() as usize;
                    moving &= moving - 1;
                    // SAFETY: a target that is not negative is the place of a step, and the cells
                    // hold each of these steps' keys for every row.
                    let (step, key) = unsafe {
                        let step = steps.get_unchecked(targets[member] as usize);
                        (
                            step,
                            *cells.get_unchecked(step.check.key() * stride + rows[member] as usize),
                        )
                    };
                    let target = step.targets[usize::from(step.check.goes_right(key))];
                    prefetch(steps.as_ptr().wrapping_add(target.max(0) as usize));
                    targets[member] = target;
                }
            }
        }
        &targets[..trees.len() * keys.rows()]
    }
}

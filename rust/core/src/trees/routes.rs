//! Trees laid out for following rows to their leaves, at 16 bytes a node.
//!
//! Many rows and trees descend together, one level at a time, so that no step waits for the last
//! one's load and nothing is mispredicted. A row costs a few cycles for each level of its path.

use super::keys::{Check, KeyBlock, KeyMaker, Keys};
use super::{Ensemble, Node};

/// A node. Its left child is the next step.
#[derive(Clone, Copy)]
pub struct Step {
    /// The split. That of a leaf carries the leaf's number.
    pub check: Check,
    /// The place of the right child, or 0 for a leaf.
    pub right: u32,
}

impl Step {
    /// The number of the leaf, if it is one.
    pub fn leaf(self) -> Option<u32> {
        (self.right == 0).then_some(self.check.threshold as u32)
    }
}

/// A row on its way down a tree.
#[derive(Clone, Copy)]
pub struct Descent {
    step: u32,
    row: u16,
    /// Where its leaf is to be written.
    place: u16,
}

/// The most pairs of a row and a tree that can descend together.
pub const MOST_DESCENTS: usize = 1 << 16;

/// The nodes of all trees, each tree depth first.
pub struct Routes {
    /// The keys that the checks read.
    pub keys: Keys,
    /// The nodes.
    pub steps: Vec<Step>,
    /// The place of each tree's root.
    pub roots: Vec<u32>,
}

impl Routes {
    /// Lays out an ensemble, in one pass.
    pub fn new(ensemble: &Ensemble) -> Self {
        let mut maker = KeyMaker::new(ensemble.features());
        let nodes = ensemble.trees().iter().map(|tree| tree.nodes.len()).sum();
        let mut steps: Vec<Step> = Vec::with_capacity(nodes);
        let (mut roots, mut pending) = (Vec::new(), Vec::new());
        for tree in ensemble.trees() {
            roots.push(steps.len() as u32);
            let mut node = 0;
            loop {
                match &tree.nodes[node as usize] {
                    Node::Branch { split, children } => {
                        pending.push((steps.len(), children[1]));
                        steps.push(Step { check: maker.check(split), right: 0 });
                        node = children[0];
                    }
                    Node::Leaf(leaf) => {
                        steps.push(Step { check: Check::carrying(*leaf), right: 0 });
                        let Some((parent, right)) = pending.pop() else { break };
                        steps[parent].right = steps.len() as u32;
                        node = right;
                    }
                }
            }
        }
        Self { keys: maker.finish(), steps, roots }
    }

    /// Writes the leaf of each row in each of `trees`, tree after tree; `descents` is scratch.
    pub fn descend(
        &self,
        trees: &[usize],
        keys: &KeyBlock,
        descents: &mut Vec<Descent>,
        leaves: &mut [u32],
    ) {
        let rows = keys.rows();
        assert!(trees.len() * rows <= MOST_DESCENTS);
        descents.clear();
        for (number, &tree) in trees.iter().enumerate() {
            let (step, first) = (self.roots[tree], number * rows);
            let start = |row| Descent { step, row: row as u16, place: (first + row) as u16 };
            descents.extend((0..rows).map(start));
        }
        let (steps, goes_right) = (self.steps.as_slice(), keys.router());
        let mut descents = descents.as_mut_slice();
        while !descents.is_empty() {
            let mut kept = 0;
            for index in 0..descents.len() {
                let descent = descents[index];
                let Step { check, right } = steps[descent.step as usize];
                let turns = goes_right(check, descent.row.into());
                let step = std::hint::select_unpredictable(turns, right, descent.step + 1);
                // Both writes happen at every node: the last to `leaves` is the leaf's own.
                leaves[usize::from(descent.place)] = check.threshold as u32;
                descents[kept] = Descent { step, ..descent };
                kept += usize::from(right != 0);
            }
            descents = &mut descents[..kept];
        }
    }
}

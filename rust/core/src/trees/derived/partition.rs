//! Trees as the sum of their leaves below a derived split, and of their other leaves.

use super::splits::FeaturePlayers;
use crate::Result;
use crate::trees::{Ensemble, Node, Tree, TreeModel};

/// Returns the leaves below no derived split, with the intercepts, and the others if there are any.
pub fn partition(
    trees: &TreeModel,
    players: &FeaturePlayers,
) -> Result<(TreeModel, Option<TreeModel>)> {
    let is_derived = |node: &Node| match node {
        Node::Split { split, .. } => players.of(split.feature as usize).len() > 1,
        Node::Leaf(_) => false,
    };
    let ensemble = trees.ensemble();
    if !ensemble.trees().iter().flat_map(|tree| &tree.nodes).any(is_derived) {
        return Ok((trees.clone(), None));
    }
    let (mut ordinary, mut derived) = (Vec::new(), Vec::new());
    for tree in ensemble.trees() {
        // Whether each node is a derived split or lies below one.
        let mut is_below: Vec<_> = tree.nodes.iter().map(is_derived).collect();
        for (index, node) in tree.nodes.iter().enumerate() {
            if let (Node::Split { children, .. }, true) = (node, is_below[index]) {
                children.iter().for_each(|&child| is_below[child as usize] = true);
            }
        }
        ordinary.extend(pruned(tree, |leaf| !is_below[leaf]));
        derived.extend(pruned(tree, |leaf| is_below[leaf]));
    }
    let model = |intercepts, part| {
        let ensemble = Ensemble::new(ensemble.features(), intercepts, part)?;
        TreeModel::new(ensemble.into(), trees.head().clone())
    };
    let zeros = vec![0.0; ensemble.outputs()];
    Ok((model(ensemble.intercepts().to_vec(), ordinary)?, Some(model(zeros, derived)?)))
}

/// The tree with only the leaves at some nodes, if it has any. Subtrees without them become zeros.
fn pruned(tree: &Tree, keeps: impl Fn(usize) -> bool) -> Option<Tree> {
    let mut is_kept = vec![false; tree.nodes.len()];
    for (index, node) in tree.nodes.iter().enumerate().rev() {
        is_kept[index] = match node {
            Node::Leaf(_) => keeps(index),
            Node::Split { children, .. } => children.iter().any(|&child| is_kept[child as usize]),
        };
    }
    let (width, mut sources) = (tree.outputs.len(), vec![0]);
    let (mut nodes, mut values) = (Vec::new(), Vec::new());
    while let Some(&source) = sources.get(nodes.len()) {
        let next_leaf = Node::Leaf((values.len() / width) as u32);
        nodes.push(match &tree.nodes[source] {
            _ if !is_kept[source] => {
                values.resize(values.len() + width, 0.0);
                next_leaf
            }
            Node::Leaf(leaf) => {
                values.extend(tree.leaf_values(*leaf));
                next_leaf
            }
            Node::Split { split, children } => {
                let first = sources.len() as u32;
                sources.extend(children.map(|child| child as usize));
                Node::Split { split: split.clone(), children: [first, first + 1] }
            }
        });
    }
    let covers = sources.iter().map(|&source| tree.covers[source]).collect();
    is_kept[0].then(|| Tree { nodes, covers, values, outputs: tree.outputs.clone() })
}

//! Giving an ensemble its head.

use std::sync::Arc;

use crate::link::{Affine, Head};
use crate::trees::{Ensemble, Tree, TreeModel};
use crate::{Result, require};

/// The model that reports what `head` makes of the margins. An affine head is folded into the
/// leaves, so the outputs still add up, and trees that feed no output are dropped.
pub fn model(ensemble: &Arc<Ensemble>, head: Head) -> Result<TreeModel> {
    require!(head.margins() == ensemble.outputs(), "The head does not fit the ensemble.");
    let Some(outputs) = head.affine().filter(|_| !head.is_identity()) else {
        return TreeModel::new(ensemble.clone(), head);
    };
    let intercepts = outputs.iter().map(|o| o.scale * ensemble.intercepts()[o.margin] + o.offset);
    let trees = ensemble.trees().iter().filter_map(|tree| folded(tree, &outputs));
    let ensemble = Ensemble::new(ensemble.features(), intercepts.collect(), trees.collect())?;
    TreeModel::new(Arc::new(ensemble), Head::identity(outputs.len()))
}

fn folded(tree: &Tree, outputs: &[Affine]) -> Option<Tree> {
    let feeds = |output: &Affine| tree.outputs.contains(&output.margin);
    let fed = outputs.iter().position(feeds)?..outputs.iter().rposition(feeds)? + 1;
    let values = tree.values.chunks_exact(tree.outputs.len()).flat_map(|leaf| {
        outputs[fed.clone()].iter().map(move |output| match feeds(output) {
            true => output.scale * leaf[output.margin - tree.outputs.start],
            false => 0.0,
        })
    });
    let values = values.collect();
    Some(Tree { nodes: tree.nodes.clone(), covers: tree.covers.clone(), values, outputs: fed })
}

/// For each margin, a size that no partial sum of it exceeds. Rounding errors scale with it.
pub fn reach(ensemble: &Ensemble) -> Vec<f64> {
    let mut reach: Vec<f64> = ensemble.intercepts().iter().map(|value| value.abs()).collect();
    for tree in ensemble.trees() {
        for (own, sum) in reach[tree.outputs.clone()].iter_mut().enumerate() {
            let values = tree.values.iter().skip(own).step_by(tree.outputs.len());
            *sum += values.fold(0.0, |largest, value| value.abs().max(largest));
        }
    }
    reach
}

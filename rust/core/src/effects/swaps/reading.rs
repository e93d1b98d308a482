//! Swaps read from trees, in blocks of rows on the workers.
//!
//! Small trees predict so fast that few variants are best simply [predicted](asking::predicted).
//! Otherwise they are followed along their [`Detours`].

use rayon::prelude::*;

use super::detours::Detours;
use super::{Swapped, Swaps, asking};
use crate::Result;
use crate::effects::margins::outputs_of;
use crate::job::Job;
use crate::link::Head;
use crate::trees::TreeModel;

/// The most outputs that wait to be taken.
const WAVE_CELLS: usize = 1 << 20;
/// The variants in a block that is predicted.
const PREDICTED_VARIANTS: usize = 1 << 12;
/// The most nodes of a tree that the predictor puts whole vectors of rows to.
const SMALL_NODES: usize = 511;
/// Adding this and taking it away again rounds a margin to 2⁻³².
const COARSE: f64 = (3 << 19) as f64;

pub fn run(
    swaps: &Swaps,
    model: &TreeModel,
    units_per_row: f64,
    job: &Job,
    take: &mut dyn FnMut(&Swapped),
) -> Result<()> {
    let (ensemble, count, simd) = (model.ensemble(), swaps.rows.len(), job.simd());
    let variants = swaps.players.len() * swaps.donors;
    let detours = (!is_best_predicted(swaps, model))
        .then(|| Detours::new(swaps, model, count / job.threads()));
    let size = detours.as_ref().map_or(PREDICTED_VARIANTS.div_ceil(variants), |own| own.size);
    let of_margins = match model.head().is_identity() {
        true => model.clone(),
        false => TreeModel::new(ensemble.clone(), Head::identity(ensemble.outputs()))?,
    };
    let outputs = |mut margins: Vec<f64>| {
        if swaps.keeps_ties {
            margins.iter_mut().for_each(|margin| *margin = (*margin + COARSE) - COARSE);
        }
        outputs_of(model.head(), margins)
    };

    let wave = (WAVE_CELLS / (size * variants * ensemble.outputs())).max(4 * job.threads());
    let firsts: Vec<_> = (0..count).step_by(size).collect();
    for firsts in firsts.chunks(wave) {
        let blocks: Vec<_> = job.watched(|watch| {
            let read = |&first: &usize| {
                let rows = first..count.min(first + size);
                let Swapped { own, variants, .. } = match &detours {
                    Some(detours) => detours.margins(rows.clone(), simd, watch),
                    None => asking::predicted(swaps, rows.clone(), &of_margins, simd),
                };
                watch.advance(units_per_row * rows.len() as f64);
                Swapped { first, own: outputs(own), variants: outputs(variants) }
            };
            firsts.par_iter().with_max_len(1).filter(|_| !watch.stopped()).map(read).collect()
        })?;
        blocks.iter().for_each(&mut *take);
    }
    Ok(())
}

/// Whether predicting each variant costs less than detours, by times measured in nanoseconds.
fn is_best_predicted(swaps: &Swaps, model: &TreeModel) -> bool {
    let trees = model.ensemble().trees();
    let (count, splits) = (trees.len() as f64, model.routes().splits() as f64);
    let depth = (splits / count.max(1.0) + 1.0).log2();
    // About a third of the variants repeat another.
    let variants = 0.7 * (swaps.players.len() * swaps.donors) as f64;
    let predicting = variants * (0.3 * count + 0.009 * splits + 2.0 * swaps.rows.width() as f64);
    let following = count * depth * depth * (1.1 + 0.16 * swaps.donors as f64);
    predicting < following && trees.iter().all(|tree| tree.nodes.len() <= SMALL_NODES)
}

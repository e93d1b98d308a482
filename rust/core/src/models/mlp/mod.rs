//! Multilayer perceptrons (MLPs), and kernel SVMs, whose support vectors are the hidden units.
//!
//! The first layer is a sum of one term for each column, with a Pipeline's transformers folded in,
//! so a one-hot encoded column costs one look-up. Rows pass all layers in chunks that stay in the
//! cache. Masked rows reuse the terms of the two rows that they come from. An ordinary row's
//! outputs are the same bits in any batch and on any threads.

mod activation;
mod inputs;
mod layers;
mod masked;
#[cfg(test)]
mod tests;

pub use activation::Activation;
use fearless_simd::dispatch;
pub use inputs::{AffineInput, Inputs};
use rayon::prelude::*;

use self::inputs::{Row, Tiles};
use self::layers::{CHUNK, Layers, Workspace};
use self::masked::PartialSums;
use crate::data::matrix::{Matrix, Rows};
use crate::data::players::Players;
use crate::models::combination::Combination;
use crate::models::link::Head;
use crate::models::model::Model;
use crate::models::terms::not_finite;
use crate::runtime::job::Job;
use crate::runtime::masked::{MaskedPredictor, MaskedRows};
use crate::{Result, require};

/// Up to this many multiplications, waking the workers takes longer than predicting.
const SERIAL_PRODUCTS: usize = 1 << 20;
/// From this many multiplications for a row, it pays to look for duplicate rows.
const COSTLY_PRODUCTS: usize = 1 << 14;

/// Layers over functions of the columns, and the head that makes outputs of their margins.
pub struct Mlp {
    inputs: Inputs,
    layers: Layers,
    head: Head,
    combination: Option<Combination>,
}

impl Mlp {
    /// Takes two or more layers, each a row of weights for each input, and a bias for each unit.
    ///
    /// The first has a row for each affine input, then each curve, then each column's intervals.
    pub fn new(
        inputs: Inputs,
        layers: &[(Rows<'_>, &[f64])],
        activation: Activation,
        head: Head,
    ) -> Result<Self> {
        let mut units = inputs.depth();
        for (weights, biases) in layers {
            let fits = weights.len() == units && weights.width() == biases.len();
            require!(fits, "The layers do not fit each other.");
            units = biases.len();
        }
        require!(layers.len() > 1 && units == head.margins(), "The head does not fit the layers.");
        Ok(Self { inputs, layers: Layers::new(layers, activation), head, combination: None })
    }

    /// Records the sum of linear models that it stands for, for methods that use their structure.
    pub fn equal_to(self, combination: Combination) -> Self {
        Self { combination: Some(combination), ..self }
    }

    fn products(&self) -> usize {
        self.layers.products(self.inputs.terms())
    }

    /// Runs each task with working memory, on the job's threads if `rows` rows justify it.
    fn run_tasks<T: Send, W: Default>(
        &self,
        tasks: Vec<T>,
        rows: usize,
        job: &Job,
        work: impl Fn(&mut W, T, &dyn Fn() -> bool) -> bool + Sync,
    ) -> Result<()> {
        let is_finite = if rows * self.products() <= SERIAL_PRODUCTS {
            let mut memory = W::default();
            tasks.into_iter().all(|task| work(&mut memory, task, &|| false))
        } else {
            job.watched(|watch| {
                let tasks = tasks.into_par_iter().filter(|_| !watch.stopped());
                let work = |memory: &mut W, task| work(memory, task, &|| watch.stopped());
                tasks.map_init(W::default, work).all(|is_finite| is_finite)
            })?
        };
        if is_finite { Ok(()) } else { Err(not_finite()) }
    }

    /// Writes the outputs for the margins in the workspace, and returns whether they are finite.
    fn write_outputs(&self, workspace: &mut Workspace, outputs: &mut [f64]) -> bool {
        let is_finite = workspace.margins.iter().fold(true, |all, m| all & m.is_finite());
        self.head.apply(&mut workspace.margins, outputs);
        is_finite
    }
}

impl Model for Mlp {
    fn inputs(&self) -> usize {
        self.inputs.width()
    }

    fn outputs(&self) -> usize {
        self.head.outputs()
    }

    fn predict(&self, rows: Matrix, job: &Job) -> Result<Vec<f64>> {
        self.predict_borrowed(rows.view(), job)
    }

    fn predict_borrowed(&self, rows: Rows<'_>, job: &Job) -> Result<Vec<f64>> {
        require!(rows.width() == self.inputs(), "The rows lack the model's columns.");
        let (curves, simd) = (self.inputs.curves(rows)?, job.simd());
        let row = |i| Row { cells: rows.row(i), curves: self.inputs.row_curves(&curves, i) };
        let mut outputs = vec![0.0; rows.len() * self.outputs()];
        let size = rows.len().div_ceil(job.threads()).next_multiple_of(16).clamp(16, CHUNK);
        let tasks = outputs.chunks_mut(size * self.outputs()).enumerate().collect();
        let work = |(tiles, workspace): &mut (Tiles, Workspace), task, _: &dyn Fn() -> bool| {
            let (i, outputs): (usize, &mut [f64]) = task;
            let count = outputs.len() / self.outputs();
            let chunk: Vec<_> = (i * size..).take(count).map(row).collect();
            let is_finite = tiles.fill(&self.inputs, &chunk, self.layers.measures_distances());
            dispatch!(simd, simd => self.layers.forward(simd, count, tiles, workspace));
            is_finite && self.write_outputs(workspace, outputs)
        };
        self.run_tasks(tasks, rows.len(), job, work)?;
        Ok(outputs)
    }

    fn batch_rows(&self) -> usize {
        ((1 << 19) / self.outputs()).clamp(CHUNK, 1 << 15)
    }

    fn combination(&self) -> Option<&Combination> {
        self.combination.as_ref()
    }

    fn is_costly(&self) -> bool {
        self.products() >= COSTLY_PRODUCTS
    }

    fn masked_predictor(&self) -> Option<&dyn MaskedPredictor> {
        Some(self)
    }
}

impl MaskedPredictor for Mlp {
    fn predict(&self, masked: &[MaskedRows], players: &Players, job: &Job) -> Result<Vec<f64>> {
        let (curves, simd) = (self.inputs.curves_at_ends(masked)?, job.simd());
        let count: usize = masked.iter().map(|rows| rows.indices.len()).sum();
        let mut outputs = vec![0.0; count * self.outputs()];
        let mut rest = outputs.as_mut_slice();
        let mut take = |m: &MaskedRows| rest.split_off_mut(..m.indices.len() * self.outputs());
        let tasks = masked.iter().map_while(&mut take).enumerate().collect();
        let work = |memory: &mut (PartialSums, Workspace), task, stopped: &dyn Fn() -> bool| {
            let ((partials, workspace), (i, mut outputs)): (_, (usize, &mut [f64])) =
                (memory, task);
            let rows = &masked[i];
            let ends = [(rows.absent, 0), (rows.present, 1)].map(|(cells, end)| Row {
                cells,
                curves: self.inputs.row_curves(&curves, 2 * i + end),
            });
            let mut is_finite = partials.list(&self.inputs, ends, rows.players, players);
            dispatch!(simd, simd => partials.accumulate(simd, &self.layers));
            for chunk in rows.clone().chunks(CHUNK).take_while(|_| !stopped()) {
                let (count, source) = (chunk.indices.len(), &mut partials.of(&chunk));
                dispatch!(simd, simd => self.layers.forward(simd, count, source, workspace));
                let written = outputs.split_off_mut(..count * self.outputs());
                is_finite &= written.is_some_and(|written| self.write_outputs(workspace, written));
            }
            is_finite
        };
        self.run_tasks(tasks, count, job, work)?;
        Ok(outputs)
    }
}

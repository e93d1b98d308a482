//! Meta-estimators as weighted sums of native models' outputs, with an optional final step.
//!
//! Voting, bagging, stacking and calibration are all nested combinations. Each member predicts a
//! whole batch, and only the sums are kept.

mod step;

use std::sync::Arc;

use rayon::prelude::*;
pub use step::Step;

use crate::data::matrix::{Matrix, Rows};
use crate::data::players::Players;
use crate::models::formula::{Formula, Register};
use crate::models::link::Head;
use crate::models::model::Model;
use crate::runtime::job::Job;
use crate::runtime::masked::{MaskedPredictor, MaskedRows};
use crate::{Result, require};

/// The number of cells that one worker takes at a time.
const TASK_CELLS: usize = 4096;

/// A member model, and what its outputs add to the sums.
pub struct Member {
    model: Arc<dyn Model + Send + Sync>,
    /// An output, a sum, and a weight other than zero.
    weights: Vec<(usize, usize, f64)>,
}

/// Weighted sums of models, and the step and head that turn them into outputs.
pub struct Combination {
    members: Vec<Member>,
    intercepts: Vec<f64>,
    step: Option<Step>,
    head: Head,
}

impl Member {
    /// Takes a row of weights for each of the model's outputs.
    pub fn new(model: Arc<dyn Model + Send + Sync>, weights: Rows<'_>) -> Self {
        let cells = weights.cells().iter().enumerate().filter(|cell| *cell.1 != 0.0);
        let weights = cells.map(|(i, &weight)| (i / weights.width(), i % weights.width(), weight));
        Self { model, weights: weights.collect() }
    }
}

impl Combination {
    /// Takes one or more members over the same columns, and an intercept for each sum.
    pub fn new(
        members: Vec<Member>,
        intercepts: Vec<f64>,
        step: Option<Step>,
        head: Head,
    ) -> Result<Self> {
        let sums = intercepts.len();
        let is_valid = |member: &Member| {
            let in_bounds = |&(from, to, _)| from < member.model.outputs() && to < sums;
            member.model.inputs() == members[0].model.inputs()
                && member.weights.iter().all(in_bounds)
        };
        let margins = step.as_ref().map_or(Some(sums), |step| step.outputs(sums));
        let fits = !members.is_empty() && members.iter().all(is_valid) && sums > 0;
        require!(fits && margins == Some(head.margins()), "The parts and the head do not fit.");
        Ok(Self { members, intercepts, step, head })
    }

    /// The member models.
    pub fn members(&self) -> impl Iterator<Item = &dyn Model> {
        self.members.iter().map(|member| &*member.model as &dyn Model)
    }

    /// For each member: an output, the sum that it adds to, and its weight there.
    pub(crate) fn weights(&self) -> impl Iterator<Item = &[(usize, usize, f64)]> {
        self.members.iter().map(|member| member.weights.as_slice())
    }

    /// What turns the sums into outputs.
    pub(crate) fn step_and_head(&self) -> (Option<&Step>, &Head) {
        (self.step.as_ref(), &self.head)
    }

    /// Adds the sums, the step and the head to a formula that has each member's `outputs`.
    pub fn append(&self, formula: &mut Formula, outputs: &[Vec<Register>]) -> Vec<Register> {
        let mut terms = vec![Vec::new(); self.intercepts.len()];
        for (member, outputs) in self.members.iter().zip(outputs) {
            member.weights.iter().for_each(|&(from, to, w)| terms[to].push((outputs[from], w)));
        }
        let sums = terms.into_iter().zip(&self.intercepts);
        let mut margins: Vec<_> =
            sums.map(|(terms, &constant)| formula.sum(terms, constant)).collect();
        if let Some(step) = &self.step {
            margins = formula.step(margins, step, self.head.margins());
        }
        formula.head(margins, &self.head)
    }

    /// Computes the outputs of `rows` rows, given a function that predicts them with one member.
    pub(crate) fn combine(
        &self,
        rows: usize,
        job: &Job,
        predict: impl Fn(&dyn Model) -> Result<Vec<f64>>,
    ) -> Result<Vec<f64>> {
        let (width, mut sums) = (self.intercepts.len(), self.intercepts.repeat(rows));
        for Member { model, weights } in &self.members {
            let (values, stride) = (predict(&**model)?, model.outputs());
            par_row_chunks((&mut sums, width), (&values, stride), job, |sums, values| {
                for &(from, to, weight) in weights {
                    let rows = sums.chunks_exact_mut(width).zip(values.chunks_exact(stride));
                    rows.for_each(|(sums, row)| sums[to] += weight * row[from]);
                }
            });
            job.advance(0.0)?;
        }
        if self.step.is_none() && self.head.is_identity() {
            return Ok(sums);
        }
        let (mut outputs, stride) = (vec![0.0; rows * self.outputs()], self.head.margins());
        par_row_chunks((&mut outputs, self.outputs()), (&sums, width), job, |outputs, sums| {
            let mut margins = match &self.step {
                Some(step) => step.apply(Rows::new(sums, width), stride),
                None => sums.to_vec(),
            };
            self.head.apply(&mut margins, outputs);
        });
        Ok(outputs)
    }
}

/// Applies `work` to matching chunks of rows of two matrices, each given with its width.
fn par_row_chunks(
    (targets, target_width): (&mut [f64], usize),
    (sources, source_width): (&[f64], usize),
    job: &Job,
    work: impl Fn(&mut [f64], &[f64]) + Sync,
) {
    if sources.len() <= TASK_CELLS {
        return work(targets, sources);
    }
    let rows = TASK_CELLS.div_ceil(source_width);
    let chunks =
        targets.par_chunks_mut(rows * target_width).zip(sources.par_chunks(rows * source_width));
    job.parallel(|| chunks.for_each(|(targets, sources)| work(targets, sources)));
}

impl Model for Combination {
    fn inputs(&self) -> usize {
        self.members[0].model.inputs()
    }

    fn outputs(&self) -> usize {
        self.head.outputs()
    }

    fn predict(&self, rows: Matrix, job: &Job) -> Result<Vec<f64>> {
        self.predict_borrowed(rows.view(), job)
    }

    fn predict_borrowed(&self, rows: Rows<'_>, job: &Job) -> Result<Vec<f64>> {
        self.combine(rows.len(), job, |member| member.predict_borrowed(rows, job))
    }

    fn batch_rows(&self) -> usize {
        let max_rows = ((1 << 19) / self.intercepts.len()).max(1);
        self.members.iter().map(|member| member.model.batch_rows()).fold(max_rows, usize::min)
    }

    fn is_costly(&self) -> bool {
        self.members.iter().any(|member| member.model.is_costly())
    }

    fn masked_predictor(&self) -> Option<&dyn MaskedPredictor> {
        self.members.iter().all(|member| member.model.masked_predictor().is_some()).then_some(self)
    }

    fn combination(&self) -> Option<&Combination> {
        Some(self)
    }
}

impl MaskedPredictor for Combination {
    fn predict(&self, rows: &[MaskedRows], players: &Players, job: &Job) -> Result<Vec<f64>> {
        self.combine(rows.iter().map(|rows| rows.indices.len()).sum(), job, |member| {
            let predictor = member.masked_predictor().expect("every member has one");
            predictor.predict(rows, players, job)
        })
    }
}

//! A fitted model: a table of scores for each term, and their sum for new rows.

use rayon::prelude::*;

use crate::data::matrix::{Matrix, Source};
use crate::runtime::job::Job;
use crate::surrogate::fit::{Coding, write_codes};
use crate::{Result, require};

/// The rows whose bins stay in the cache while all terms are looked up.
const BLOCK_ROWS: usize = 512;

/// One feature of a term.
#[derive(Clone, Debug)]
pub struct Axis {
    /// The feature.
    pub feature: usize,
    /// For each of the feature's bins, its position along this axis.
    pub of_bin: Vec<u8>,
}

impl Axis {
    /// The number of positions.
    pub fn positions(&self) -> usize {
        self.of_bin.iter().max().map_or(0, |&last| usize::from(last) + 1)
    }
}

/// A term of one or two features.
#[derive(Clone, Debug)]
pub struct TermTable {
    /// Its features.
    pub axes: Vec<Axis>,
    /// For each cell, row by row, a score for each output.
    pub scores: Vec<f64>,
}

/// An additive model with pairs.
#[derive(Clone, Debug)]
pub struct AdditiveModel {
    pub(super) codings: Vec<Coding>,
    pub(super) intercepts: Vec<f64>,
    pub(super) terms: Vec<TermTable>,
}

impl AdditiveModel {
    /// Fails unless the tables fit the bins.
    pub fn new(codings: Vec<Coding>, intercepts: Vec<f64>, terms: Vec<TermTable>) -> Result<Self> {
        let fits = |term: &TermTable| {
            let has_bins = |axis: &Axis| {
                codings.get(axis.feature).is_some_and(|c| c.bins() + 1 == axis.of_bin.len())
            };
            let cells: usize = term.axes.iter().map(Axis::positions).product();
            (1..=2).contains(&term.axes.len())
                && term.axes.iter().all(has_bins)
                && term.scores.len() == cells * intercepts.len()
        };
        let is_valid = !intercepts.is_empty() && terms.iter().all(fits);
        require!(is_valid, "The model's terms do not fit its bins.");
        Ok(Self { codings, intercepts, terms })
    }

    /// The bins of each feature.
    pub fn codings(&self) -> &[Coding] {
        &self.codings
    }

    /// The constant of each output.
    pub fn intercepts(&self) -> &[f64] {
        &self.intercepts
    }

    /// The terms.
    pub fn terms(&self) -> &[TermTable] {
        &self.terms
    }

    /// Each row's margins, or with `by_term` each term's scores, without the intercepts.
    pub fn scores(&self, rows: Source<'_>, by_term: bool, job: &Job) -> Result<Matrix> {
        require!(rows.width() == self.codings.len(), "The rows do not fit the model.");
        let (features, outputs) = (rows.width(), self.intercepts.len());
        let width = if by_term { self.terms.len() * outputs } else { outputs };
        let mut scores = Matrix::zeros(rows.len(), width);
        let add_block = |(block, sums): (Source<'_>, &mut [f64])| {
            let (mut buffer, mut codes) = (Vec::new(), vec![0; block.len() * features]);
            write_codes(
                &self.codings,
                block.rows(&mut buffer),
                &mut codes,
                &mut vec![false; features],
            );
            for (index, term) in self.terms.iter().enumerate() {
                let first = if by_term { index * outputs } else { 0 };
                let (a, b) = (&term.axes[0], &term.axes[term.axes.len() - 1]);
                let stride = if term.axes.len() == 2 { b.positions() } else { 0 };
                let position = |axis: &Axis, bins: &[u8]| axis.of_bin[bins[axis.feature] as usize];
                for (bins, sums) in codes.chunks_exact(features).zip(sums.chunks_exact_mut(width)) {
                    let cell = position(a, bins) as usize * stride + position(b, bins) as usize;
                    if outputs == 1 {
                        sums[first] += term.scores[cell];
                    } else {
                        let scores = &term.scores[cell * outputs..][..outputs];
                        sums[first..].iter_mut().zip(scores).for_each(|(sum, s)| *sum += s);
                    }
                }
            }
        };
        if rows.len() <= BLOCK_ROWS {
            add_block((rows, scores.cells_mut()));
            return Ok(scores);
        }
        let sums = scores.cells_mut().par_chunks_mut(BLOCK_ROWS * width);
        let tasks = rows.par_blocks(BLOCK_ROWS).zip(sums);
        job.watched(|watch| tasks.filter(|_| !watch.stopped()).for_each(add_block))?;
        Ok(scores)
    }
}

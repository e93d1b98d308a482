//! Linear and additive models: a sum of one term for each column.
//!
//! A term is a weight times the column and, behind a Pipeline, a step function or any curve of it.

mod as_mlp;
mod curve_features;
mod derived;
mod grouped_terms;
mod shapley;
mod transformed;

use std::sync::{Arc, OnceLock};

use rayon::prelude::*;

pub(crate) use self::derived::DerivedTerms;
pub use self::shapley::LinearExplainer;
pub use self::transformed::TransformedExplainer;
use crate::data::matrix::{Matrix, Rows};
use crate::models::link::{Affine, Head};
use crate::models::mlp::Mlp;
use crate::models::model::Model;
use crate::models::terms::{Curves, Intervals, not_finite};
use crate::runtime::job::Job;
use crate::runtime::masked::MaskedPredictor;
use crate::{Result, require};

/// The number of rows that one worker takes at a time.
const TASK_ROWS: usize = 2048;
/// The number of rows for which curves are computed at a time.
const CURVE_ROWS: usize = 1 << 15;

/// The number of columns in a vector: few, so that narrow rows also fill the vectors.
const LANES: usize = 4;

/// A step function of one column.
#[derive(Clone, Debug)]
pub struct Steps {
    /// The intervals on which it is constant.
    pub intervals: Intervals,
    /// A row of margins for each, and a last one for NaN, which the column's weight ignores.
    pub values: Matrix,
}

/// Margins that are a sum of terms, and the head that makes outputs of them.
#[derive(Clone)]
pub struct LinearModel {
    /// A row for each margin, with the weight of each column.
    weights: Matrix,
    intercepts: Vec<f64>,
    steps: Vec<Steps>,
    curves: Option<Curves>,
    /// The value that replaces NaN in each column.
    fills: Vec<f64>,
    head: Head,
    as_mlp: Arc<OnceLock<Option<Mlp>>>,
}

impl LinearModel {
    /// Whether each column is in no term.
    pub fn unused_columns(&self) -> Vec<bool> {
        let weights = self.weights.view();
        let is_unused = |i| self.curves.is_none() && weights.column(i).all(|w| w == 0.0);
        let mut unused: Vec<bool> = (0..weights.width()).map(is_unused).collect();
        for steps in &self.steps {
            unused[steps.intervals.column] &= steps.values.view().cells().iter().all(|&v| v == 0.0);
        }
        unused
    }

    /// Takes a row of weights for each column, and further terms. An affine head is folded in.
    pub fn new(
        weights: Rows<'_>,
        intercepts: &[f64],
        mut steps: Vec<Steps>,
        curves: Option<Curves>,
        head: Head,
    ) -> Result<Self> {
        let (columns, margins) = (weights.len(), intercepts.len());
        let is_valid = |step: &Steps| {
            let shape = (step.values.view().len(), step.values.view().width());
            step.intervals.column < columns && shape == (step.intervals.count(), margins)
        };
        let fits = weights.width() == margins && head.margins() == margins && columns > 0;
        let fits = fits && curves.iter().flat_map(|c| &c.columns).all(|&column| column < columns);
        require!(fits && steps.iter().all(is_valid), "The terms and the head do not fit.");

        let (kept, head) = match head.affine() {
            Some(kept) => (kept, Head::identity(head.outputs())),
            None => (Head::identity(margins).affine().unwrap_or_default(), head),
        };
        let mut fills = vec![f64::NAN; columns];
        for step in &mut steps {
            step.values =
                Matrix::new(folded(step.values.view().cells(), margins, &kept), kept.len());
            fills[step.intervals.column] = 0.0;
        }
        let by_margin = kept.iter().flat_map(|o| weights.iter().map(|row| o.scale * row[o.margin]));
        Ok(Self {
            weights: Matrix::new(by_margin.collect(), columns),
            intercepts: kept.iter().map(|o| o.scale * intercepts[o.margin] + o.offset).collect(),
            steps,
            curves: curves.map(|Curves { columns, function }| Curves {
                columns,
                function: Arc::new(move |rows| Ok(folded(&function(rows)?, margins, &kept))),
            }),
            fills,
            head,
            as_mlp: Arc::default(),
        })
    }

    /// Computes the margins from the weights and the intercepts alone.
    #[inline(always)]
    fn linear_part(&self, row: &[f64], margins: &mut [f64]) {
        let ((values, last_values), (fills, last_fills)) =
            (row.as_chunks::<LANES>(), self.fills.as_chunks::<LANES>());
        for (margin, (sum, intercept)) in margins.iter_mut().zip(&self.intercepts).enumerate() {
            let (mut sums, (weights, last)) =
                ([0.0; LANES], self.weights.row(margin).as_chunks::<LANES>());
            for ((values, fills), weights) in values.iter().zip(fills).zip(weights) {
                (0..LANES).for_each(|n| sums[n] += term(weights[n], filled(values[n], fills[n])));
            }
            let rest = last_values.iter().zip(last_fills).zip(last);
            let rest = rest.map(|((&value, &fill), &weight)| term(weight, filled(value, fill)));
            *sum = intercept + sums.iter().sum::<f64>() + rest.sum::<f64>();
        }
    }

    /// The margins of a row, given those of its curves.
    #[inline(always)]
    fn margins(&self, (row, curves): (&[f64], &[f64]), margins: &mut [f64]) {
        self.linear_part(row, margins);
        for (_, terms) in self.nonlinear_terms(row, curves) {
            margins.iter_mut().zip(terms).for_each(|(sum, value)| *sum += value);
        }
    }

    fn curve_columns(&self) -> &[usize] {
        self.curves.as_ref().map_or(&[], |curves| &curves.columns)
    }

    /// The margins of the steps and then of the curves for one row, each with its column.
    fn nonlinear_terms<'a>(
        &'a self,
        row: &'a [f64],
        curves: &'a [f64],
    ) -> impl Iterator<Item = (usize, &'a [f64])> {
        let curves = self.curve_columns().iter().copied().zip(curves.chunks(self.intercepts.len()));
        let lookup = |s: &'a Steps| (s.intervals.column, s.values.row(s.intervals.of_row(row)));
        self.steps.iter().map(lookup).chain(curves)
    }

    /// Visits chunks of rows with their curves' values, each with the index of its first row.
    fn for_each_chunk(&self, rows: Rows, mut visit: impl FnMut(usize, Chunk)) -> Result<()> {
        let Some(curves) = &self.curves else {
            visit(0, Chunk { rows, curves: &[], stride: 0 });
            return Ok(());
        };
        let stride = curves.columns.len() * self.intercepts.len();
        for (i, cells) in rows.cells().chunks(CURVE_ROWS * rows.width()).enumerate() {
            let rows = Rows::new(cells, rows.width());
            let curves = curves.evaluate(rows, self.intercepts.len())?;
            visit(i * CURVE_ROWS, Chunk { rows, curves: &curves, stride });
        }
        Ok(())
    }

    fn write_outputs(&self, chunk: Chunk<'_>, outputs: &mut [f64], job: &Job) {
        let write = |(outputs, first): (&mut [f64], usize)| {
            let mut margins = self.intercepts.clone();
            for (outputs, i) in outputs.chunks_exact_mut(self.outputs()).zip(first..) {
                self.margins(chunk.row(i), &mut margins);
                self.head.apply(&mut margins, outputs);
            }
        };
        let outputs = &mut outputs[..chunk.rows.len() * self.outputs()];
        if chunk.rows.len() <= TASK_ROWS {
            return write((outputs, 0));
        }
        let tasks = outputs.par_chunks_mut(TASK_ROWS * self.outputs()).enumerate();
        job.parallel(|| tasks.for_each(|(task, outputs)| write((outputs, task * TASK_ROWS))));
    }
}

/// A linear model without curves, column by column. Unlike the model, workers can use it.
pub struct LinearTerms<'a> {
    model: &'a LinearModel,
    steps: Vec<Vec<&'a Steps>>,
}

impl<'a> LinearTerms<'a> {
    /// The terms of a model that is linear and has no curves.
    pub fn of(model: &'a dyn Model) -> Option<Self> {
        let model = model.linear().filter(|model| model.curves.is_none())?;
        let mut steps = vec![Vec::new(); model.inputs()];
        model.steps.iter().for_each(|step| steps[step.intervals.column].push(step));
        Some(Self { model, steps })
    }

    /// The model.
    pub fn model(&self) -> &'a LinearModel {
        self.model
    }

    /// What turns margins into outputs.
    pub fn head(&self) -> &'a Head {
        &self.model.head
    }

    /// Whether a column has a step function, besides its weight.
    pub fn has_steps(&self, column: usize) -> bool {
        self.steps.get(column).is_some_and(|steps| !steps.is_empty())
    }

    /// What a column's value adds to one margin.
    #[inline]
    pub fn term(&self, column: usize, value: f64, margin: usize) -> f64 {
        let LinearModel { weights, fills, .. } = self.model;
        let linear_part = term(weights.row(margin)[column], filled(value, fills[column]));
        let lookup = |step: &&Steps| step.values.row(step.intervals.index_of(value))[margin];
        self.steps[column].iter().map(lookup).fold(linear_part, |sum, value| sum + value)
    }

    /// The margins of rows, row after row.
    pub fn margins(&self, rows: Rows<'_>) -> Vec<f64> {
        let mut margins = self.model.intercepts.repeat(rows.len());
        for (row, margins) in rows.iter().zip(margins.chunks_mut(self.model.intercepts.len())) {
            self.model.margins((row, &[]), margins);
        }
        margins
    }
}

/// Some rows, and the margins of their curves.
#[derive(Clone, Copy)]
struct Chunk<'a> {
    rows: Rows<'a>,
    curves: &'a [f64],
    stride: usize,
}

impl<'a> Chunk<'a> {
    #[inline(always)]
    fn row(self, i: usize) -> (&'a [f64], &'a [f64]) {
        (self.rows.row(i), &self.curves[i * self.stride..][..self.stride])
    }
}

/// Maps rows of `margins` values to rows of the kept outputs, without their constants.
fn folded(cells: &[f64], margins: usize, kept: &[Affine]) -> Vec<f64> {
    let rows = cells.chunks_exact(margins);
    rows.flat_map(|row| kept.iter().map(|output| output.scale * row[output.margin])).collect()
}

#[inline(always)]
fn filled(value: f64, fill: f64) -> f64 {
    if value.is_nan() { fill } else { value }
}

/// A column without weight may hold anything.
#[inline(always)]
fn term(weight: f64, value: f64) -> f64 {
    if weight == 0.0 { 0.0 } else { weight * value }
}

/// Fails if a number is not finite, which means that the model cannot take its row.
pub(crate) fn check_finite(numbers: Vec<f64>) -> Result<Vec<f64>> {
    if numbers.iter().all(|i| i.is_finite()) { Ok(numbers) } else { Err(not_finite()) }
}

impl Model for LinearModel {
    fn inputs(&self) -> usize {
        self.fills.len()
    }

    fn outputs(&self) -> usize {
        self.head.outputs()
    }

    fn predict(&self, rows: Matrix, job: &Job) -> Result<Vec<f64>> {
        self.predict_borrowed(rows.view(), job)
    }

    fn predict_borrowed(&self, rows: Rows<'_>, job: &Job) -> Result<Vec<f64>> {
        require!(rows.width() == self.inputs(), "The rows lack the model's columns.");
        let mut outputs = vec![0.0; rows.len() * self.outputs()];
        self.for_each_chunk(rows, |first, chunk| {
            self.write_outputs(chunk, &mut outputs[first * self.outputs()..], job);
        })?;
        check_finite(outputs)
    }

    fn is_costly(&self) -> bool {
        self.curves.is_some()
    }

    fn masked_predictor(&self) -> Option<&dyn MaskedPredictor> {
        self.as_mlp.get_or_init(|| self.as_mlp()).as_ref()?.masked_predictor()
    }

    fn linear(&self) -> Option<&LinearModel> {
        Some(self)
    }
}

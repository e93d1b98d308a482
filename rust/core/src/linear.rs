//! Models that are a sum of one term for each column, and their Shapley values in closed form.
//!
//! A term is a weight times the column and, behind a Pipeline, a step function or any curve of it. A
//! column's value is its term less that term's mean over the background, and no two players
//! interact. Both cost one pass over the rows.

use std::sync::Arc;

use rayon::prelude::*;

use crate::background::Background;
use crate::job::Job;
use crate::link::{Affine, Head};
use crate::matrix::{Matrix, Rows};
use crate::model::Model;
use crate::players::Players;
use crate::shapley::{Explanation, Order};
use crate::terms::{Curves, Pieces, not_finite};
use crate::{Result, require};

/// The rows that one worker takes at a time.
const SHARE: usize = 2048;
/// The rows for which curves are computed at a time.
const CURVE_ROWS: usize = 1 << 15;

/// A step function of one column.
#[derive(Clone, Debug)]
pub struct Steps {
    /// The steps.
    pub pieces: Pieces,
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
    /// What each column's weight is multiplied by in place of NaN.
    fills: Vec<f64>,
    head: Head,
}

impl LinearModel {
    /// Takes a row of weights for each column, and further terms. An affine head is folded in.
    pub fn new(
        weights: Rows<'_>,
        intercepts: &[f64],
        mut steps: Vec<Steps>,
        curves: Option<Curves>,
        head: Head,
    ) -> Result<Self> {
        let (columns, margins) = (weights.len(), intercepts.len());
        let sound = |own: &Steps| {
            let shape = (own.values.view().len(), own.values.view().width());
            own.pieces.column < columns && shape == (own.pieces.count(), margins)
        };
        let fits = weights.width() == margins && head.margins() == margins && columns > 0;
        let placed = curves.iter().flat_map(|own| &own.columns).all(|&column| column < columns);
        require!(fits && placed && steps.iter().all(sound), "The terms and the head do not fit.");

        let (kept, head) = match head.affine() {
            Some(kept) => (kept, Head::identity(head.outputs())),
            None => (Head::identity(margins).affine().unwrap_or_default(), head),
        };
        let mut fills = vec![f64::NAN; columns];
        for own in &mut steps {
            own.values = Matrix::new(folded(own.values.view().cells(), margins, &kept), kept.len());
            fills[own.pieces.column] = 0.0;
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
        })
    }

    /// The margins of the weights and the intercepts alone.
    fn straight(&self, row: &[f64], margins: &mut [f64]) {
        for (margin, (sum, intercept)) in margins.iter_mut().zip(&self.intercepts).enumerate() {
            let cells = row.iter().zip(&self.fills).zip(self.weights.row(margin));
            let terms = cells.map(|((&value, &fill), &weight)| term(weight, filled(value, fill)));
            *sum = intercept + terms.sum::<f64>();
        }
    }

    /// The columns of the curves.
    fn curved(&self) -> &[usize] {
        self.curves.as_ref().map_or(&[], |curves| &curves.columns)
    }

    /// The margins of the steps and then of the curves for one row, each with its column.
    fn bends<'a>(
        &'a self,
        row: &'a [f64],
        curves: &'a [f64],
    ) -> impl Iterator<Item = (usize, &'a [f64])> {
        let curves = self.curved().iter().copied().zip(curves.chunks(self.intercepts.len()));
        let step = |own: &'a Steps| (own.pieces.column, own.values.row(own.pieces.place(row)));
        self.steps.iter().map(step).chain(curves)
    }

    /// Visits runs of rows, each with its first row's number and a row of curves for each row.
    fn in_runs(&self, rows: Rows<'_>, mut visit: impl FnMut(usize, Run<'_>)) -> Result<()> {
        let Some(curves) = &self.curves else {
            visit(0, Run { rows, curves: &[], stride: 0 });
            return Ok(());
        };
        let stride = curves.columns.len() * self.intercepts.len();
        for (number, cells) in rows.cells().chunks(CURVE_ROWS * rows.width()).enumerate() {
            let rows = Rows::new(cells, rows.width());
            let curves = curves.at(rows, self.intercepts.len())?;
            visit(number * CURVE_ROWS, Run { rows, curves: &curves, stride });
        }
        Ok(())
    }

    fn write_outputs(&self, run: Run<'_>, outputs: &mut [f64], job: &Job) {
        let each = outputs.par_chunks_mut(self.outputs()).take(run.rows.len()).enumerate();
        let write = |margins: &mut Vec<f64>, (number, out): (usize, &mut [f64])| {
            let (row, curves) = run.row(number);
            self.straight(row, margins);
            for (_, own) in self.bends(row, curves) {
                margins.iter_mut().zip(own).for_each(|(sum, value)| *sum += value);
            }
            self.head.apply(margins, out);
        };
        job.parallel(|| each.with_min_len(SHARE).for_each_init(|| self.intercepts.clone(), write));
    }
}

/// Some rows, and the margins of their curves.
#[derive(Clone, Copy)]
struct Run<'a> {
    rows: Rows<'a>,
    curves: &'a [f64],
    stride: usize,
}

impl<'a> Run<'a> {
    fn row(self, number: usize) -> (&'a [f64], &'a [f64]) {
        (self.rows.row(number), &self.curves[number * self.stride..][..self.stride])
    }
}

/// Rows of `margins` values as rows of the kept outputs, without their constants.
fn folded(cells: &[f64], margins: usize, kept: &[Affine]) -> Vec<f64> {
    let rows = cells.chunks_exact(margins);
    rows.flat_map(|row| kept.iter().map(|output| output.scale * row[output.margin])).collect()
}

fn filled(value: f64, fill: f64) -> f64 {
    if value.is_nan() { fill } else { value }
}

/// A column without weight may hold anything.
fn term(weight: f64, value: f64) -> f64 {
    if weight == 0.0 { 0.0 } else { weight * value }
}

fn finite(numbers: Vec<f64>) -> Result<Vec<f64>> {
    if numbers.iter().all(|number| number.is_finite()) { Ok(numbers) } else { Err(not_finite()) }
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
        self.in_runs(rows, |first, run| {
            self.write_outputs(run, &mut outputs[first * self.outputs()..], job);
        })?;
        finite(outputs)
    }

    fn is_costly(&self) -> bool {
        self.curves.is_some()
    }

    fn linear(&self) -> Option<&LinearModel> {
        Some(self)
    }
}

/// A linear model with the means of its background.
pub struct LinearExplainer {
    model: LinearModel,
    players: Players,
    /// The mean of each column, and then of the margins of each step function and curve.
    means: Vec<f64>,
    base_values: Vec<f64>,
}

impl LinearExplainer {
    /// Takes a model whose outputs are its margins.
    pub fn new(model: LinearModel, players: Players, background: &Background) -> Result<Self> {
        let (rows, width) = (background.rows(), model.inputs());
        let fits = rows.width() == width && players.of_column().len() == width;
        require!(fits && model.head.is_identity(), "The model does not add up over these columns.");
        // Averaging distances from one row keeps a constant column's mean exact.
        let (mut origin, mut means, mut cells) = (Vec::new(), Vec::new(), Vec::new());
        let mut weights = background.weights().iter();
        model.in_runs(rows, |_, run| {
            for (number, weight) in (0..run.rows.len()).zip(&mut weights) {
                let (row, curves) = run.row(number);
                cells.clear();
                cells.extend(row.iter().zip(&model.fills).map(|(&x, &fill)| filled(x, fill)));
                cells.extend(model.bends(row, curves).flat_map(|bend| bend.1));
                if origin.is_empty() {
                    (origin, means) = (cells.clone(), vec![0.0; cells.len()]);
                }
                for ((mean, value), start) in means.iter_mut().zip(&cells).zip(&origin) {
                    *mean += weight * (value - start);
                }
            }
        })?;
        means.iter_mut().zip(origin).for_each(|(mean, start)| *mean += start);
        let mut base_values = vec![0.0; model.outputs()];
        model.straight(&means[..width], &mut base_values);
        for own in means[width..].chunks(base_values.len()) {
            base_values.iter_mut().zip(own).for_each(|(sum, mean)| *sum += mean);
        }
        Ok(Self { model, players, means, base_values: finite(base_values)? })
    }

    /// The exact values of the rows.
    pub fn explain(&self, rows: Rows<'_>, order: Order, job: &Job) -> Result<Explanation> {
        require!(rows.width() == self.model.inputs(), "The rows do not have the model's columns.");
        let (players, outputs) = (self.players.count(), self.model.outputs());
        let cells = order.cells(players) * outputs;
        let stride = if order == Order::Pairs { players + 1 } else { 1 } * outputs;
        let mut predictions = vec![0.0; rows.len() * outputs];
        let mut values = vec![0.0; rows.len() * cells];
        self.model.in_runs(rows, |first, run| {
            self.model.write_outputs(run, &mut predictions[first * outputs..], job);
            let each = values[first * cells..].par_chunks_mut(cells).take(run.rows.len());
            let each = each.enumerate().with_min_len(SHARE);
            job.parallel(|| each.for_each(|(at, own)| self.write_values(run.row(at), stride, own)));
        })?;
        job.advance(rows.len() as f64)?;
        let (base_values, predictions) = (self.base_values.clone(), finite(predictions)?);
        Ok(Explanation { values, base_values, predictions })
    }

    /// One row's values, with `stride` cells from one player's outputs to the next's.
    fn write_values(&self, (row, curves): (&[f64], &[f64]), stride: usize, values: &mut [f64]) {
        let (model, players) = (&self.model, self.players.of_column());
        for (margin, weights) in model.weights.view().iter().enumerate() {
            for (column, (&weight, &player)) in weights.iter().zip(players).enumerate() {
                let distance = filled(row[column], model.fills[column]) - self.means[column];
                values[player * stride + margin] += term(weight, distance);
            }
        }
        let means = self.means[row.len()..].chunks(model.outputs());
        for ((column, own), means) in model.bends(row, curves).zip(means) {
            let values = values[players[column] * stride..].iter_mut();
            values.zip(own).zip(means).for_each(|((value, own), mean)| *value += own - mean);
        }
    }
}

//! Asks a model for rows that a method builds on demand.
//!
//! Only one batch of rows exists at a time. This is where batches are sized, repeated rows are
//! asked once, model rows are counted and interrupts are heard.

use std::time::{Duration, Instant};

use rayon::prelude::*;

use crate::job::Job;
use crate::matrix::{Distinct, Matrix, Rows};
use crate::model::Model;
use crate::{Result, require};

/// The most cells in a batch: 16 MB.
const BATCH_CELLS: usize = 1 << 21;
/// The cells that one worker writes at a time.
const SHARE_CELLS: usize = 1 << 15;
/// Up to this many cells, waking the workers takes longer than writing them.
const SERIAL_CELLS: usize = 1 << 17;

/// What a job has learned about its model.
///
/// Batches grow fourfold from a small first one. Only a slow model makes their sizes depend on the
/// clock, since a model's rounding can depend on them and results must repeat to the bit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pace {
    rows: usize,
    batches_until_search: u32,
}

impl Default for Pace {
    fn default() -> Self {
        Self { rows: 2048, batches_until_search: 0 }
    }
}

impl Pace {
    /// Keeps a call under a second, as compiled code inside it does not hear an interrupt.
    fn learn(&mut self, rows: usize, took: Duration) {
        if took > Duration::from_millis(900) {
            self.rows = (rows / 2).max(64);
        } else if rows == self.rows && took < Duration::from_millis(200) {
            self.rows *= 4;
        }
    }
}

/// The outputs of `count` rows, row after row; callers keep `count` to what they can hold.
///
/// `write(first, cells)` fills `cells` with whole rows, from row number `first` on. It is called
/// from several threads, and what it writes for a row must depend on that row's number alone.
/// `units` of progress are reported in step with the rows.
pub fn predict_edited(
    model: &dyn Model,
    count: usize,
    units: f64,
    job: &Job,
    write: impl Fn(usize, &mut [f64]) + Sync,
) -> Result<Vec<f64>> {
    let width = model.inputs();
    let most = model.batch_rows().min(BATCH_CELLS / width).max(1);
    let mut outputs = Vec::with_capacity(count * model.outputs());
    let mut first = 0;
    while first < count {
        let mut pace = job.pace.get();
        let size = pace.rows.min(most).min(count - first);
        let rows = build(first, size, width, job, &write);
        let started = Instant::now();
        outputs.extend(ask_once_each(model, rows, &mut pace, job)?);
        pace.learn(size, started.elapsed());
        job.pace.set(pace);
        job.advance(units * size as f64 / count as f64)?;
        first += size;
    }
    if count == 0 {
        job.advance(units)?;
    }
    Ok(outputs)
}

/// The outputs of rows as they are.
pub fn predict(model: &dyn Model, rows: Rows<'_>, job: &Job) -> Result<Matrix> {
    let (width, inputs) = (rows.width(), model.inputs());
    require!(width == inputs, "The rows have {width} columns, but the model reads {inputs}.");
    let outputs = predict_edited(model, rows.len(), 0.0, job, |first, cells| {
        cells.copy_from_slice(&rows.cells()[first * width..][..cells.len()]);
    })?;
    Ok(Matrix::new(outputs, model.outputs()))
}

fn build(
    first: usize,
    size: usize,
    width: usize,
    job: &Job,
    write: &(dyn Fn(usize, &mut [f64]) + Sync),
) -> Matrix {
    let mut rows = Matrix::zeros(size, width);
    let cells = rows.cells_mut();
    if cells.len() <= SERIAL_CELLS || job.threads() == 1 {
        write(first, cells);
    } else {
        let share = (SHARE_CELLS / width).max(1);
        let shares = cells.par_chunks_mut(share * width).enumerate();
        job.parallel(|| shares.for_each(|(index, cells)| write(first + index * share, cells)));
    }
    rows
}

/// Predicts a batch. Repeated rows are looked for as long as they make up a tenth of a batch.
fn ask_once_each(model: &dyn Model, rows: Matrix, pace: &mut Pace, job: &Job) -> Result<Vec<f64>> {
    let ask = |rows: Matrix| {
        job.count_model_rows(rows.view().len());
        model.predict(rows, job)
    };
    if !model.is_costly() || pace.batches_until_search > 0 {
        pace.batches_until_search = pace.batches_until_search.saturating_sub(1);
        return ask(rows);
    }
    let Distinct { firsts, places } = Distinct::of(rows.view());
    if firsts.len() * 10 > places.len() * 9 {
        // A small batch says little about the large ones to come.
        pace.batches_until_search = (places.len() / 256).min(32) as u32;
        return ask(rows);
    }
    let outputs = Matrix::new(ask(rows.view().select(firsts))?, model.outputs());
    Ok(outputs.view().select(places).into_cells())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::Workers;
    use crate::model::RowFunction;

    #[test]
    fn rows_keep_their_order_across_batches_and_threads() {
        let job = Job::quiet(Workers::new(Some(3)).unwrap());
        let model = RowFunction { inputs: 7, function: |row: &[f64]| row[6] };
        let outputs = predict_edited(&model, 100_000, 0.0, &job, |first, cells| {
            cells.chunks_mut(7).zip(first..).for_each(|(row, number)| row.fill(number as f64));
        });
        assert_eq!(outputs.unwrap(), (0..100_000).map(f64::from).collect::<Vec<_>>());
        assert_eq!(job.model_rows(), 100_000);
    }
}

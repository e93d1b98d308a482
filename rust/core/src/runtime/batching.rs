//! Predicts, in batches, rows that a method builds on demand.
//!
//! At most two batches exist at a time. This module sizes the batches, predicts duplicate rows
//! once, counts model rows and checks for interrupts.

use std::ops::Range;
use std::time::{Duration, Instant};

use rayon::prelude::*;

use crate::data::matrix::{Distinct, Matrix, Rows};
use crate::models::model::Model;
use crate::runtime::job::Job;
use crate::{Result, require};

/// The size limit of a batch: 16 MB.
pub(crate) const BATCH_CELLS: usize = 1 << 21;
/// The number of cells that one worker writes at a time.
const TASK_CELLS: usize = 1 << 15;
/// Up to this many cells, waking the workers takes longer than writing them.
const SERIAL_CELLS: usize = 1 << 17;

/// A job's current batch size, and when it next looks for duplicate rows.
///
/// Batches grow fourfold from a small first one. Only a slow model makes their sizes depend on the
/// clock, since a model's rounding can depend on them and results must repeat to the bit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BatchSizer {
    rows: usize,
    dedup: DedupSchedule,
}

/// When duplicate rows are next looked for. A search costs as much as three calls of a cheap model.
#[derive(Clone, Copy, Debug, Default)]
struct DedupSchedule {
    /// The number of batches until then.
    remaining: usize,
    /// The number of batches between searches, which doubles while none are found.
    interval: usize,
}

impl Default for BatchSizer {
    fn default() -> Self {
        Self { rows: 2048, dedup: DedupSchedule::default() }
    }
}

impl BatchSizer {
    /// Keeps a call under a second, as compiled code inside it cannot be interrupted.
    fn update(&mut self, rows: usize, elapsed: Duration) {
        if elapsed > Duration::from_millis(900) {
            self.rows = (rows / 2).max(64);
        } else if rows == self.rows && elapsed < Duration::from_millis(200) {
            self.rows *= 4;
        }
    }
}

/// Rows that are ready for the model.
struct Batch {
    /// The rows to predict, transposed if the model prefers columns.
    cells: Matrix,
    /// The number of rows, including duplicates.
    size: usize,
    /// If duplicates were removed, each row's index among those that remain.
    inverse: Option<Vec<usize>>,
    dedup: DedupSchedule,
}

/// The properties of a model that workers may read, and the function that writes its rows.
struct Builder<'a> {
    width: usize,
    is_costly: bool,
    prefers_columns: bool,
    write: &'a (dyn Fn(usize, &mut [f64]) + Sync),
}

/// Predicts `count` rows. All outputs are held at once, so callers must bound `count`.
///
/// `write(first, cells)` fills `cells` with whole rows, from index `first` on. It is called from
/// several threads, and what it writes for a row must depend on that row's index alone. `units` of
/// progress are reported in step with the rows.
pub fn predict_batched(
    model: &dyn Model,
    count: usize,
    units: f64,
    job: &Job,
    write: impl Fn(usize, &mut [f64]) + Sync,
) -> Result<Vec<f64>> {
    let (is_costly, prefers_columns) = (model.is_costly(), model.prefers_columns());
    let builder = Builder { width: model.inputs(), is_costly, prefers_columns, write: &write };
    let max_rows = model.batch_rows().min(BATCH_CELLS / builder.width).max(1);
    let range =
        |first: usize, sizer: BatchSizer| first..count.min(first + sizer.rows.min(max_rows));
    let mut outputs = Vec::with_capacity(count * model.outputs());
    let (mut first, mut ready) = (0, None);
    while first < count {
        let mut sizer = job.sizer.get();
        let batch =
            ready.take().unwrap_or_else(|| builder.batch(range(first, sizer), sizer, Some(job)));
        let size = batch.size;
        first += size;
        sizer.dedup = batch.dedup;
        let started = Instant::now();
        // A callback seldom keeps every core busy, so the next batch is built meanwhile, once
        // batches have their full size.
        if is_costly && first < count && sizer.rows >= max_rows && job.threads() > 1 {
            let (next, builder) = (range(first, sizer), &builder);
            let (result, next) = job
                .concurrently(|| run(model, batch, job), move || builder.batch(next, sizer, None));
            outputs.extend(result?);
            ready = Some(next);
        } else {
            outputs.extend(run(model, batch, job)?);
        }
        sizer.update(size, started.elapsed());
        job.sizer.set(sizer);
        job.advance(units * size as f64 / count as f64)?;
    }
    if count == 0 {
        job.advance(units)?;
    }
    Ok(outputs)
}

/// Predicts existing rows.
pub fn predict(model: &dyn Model, rows: Rows<'_>, job: &Job) -> Result<Matrix> {
    let (width, inputs) = (rows.width(), model.inputs());
    require!(width == inputs, "The rows have {width} columns, but the model reads {inputs}.");
    let outputs = if model.trees().is_some() {
        // Trees read rows in place.
        job.count_model_rows(rows.len());
        model.predict_borrowed(rows, job)?
    } else {
        predict_batched(model, rows.len(), 0.0, job, |first, cells| {
            cells.copy_from_slice(&rows.cells()[first * width..][..cells.len()]);
        })?
    };
    Ok(Matrix::new(outputs, model.outputs()))
}

impl Builder<'_> {
    /// Builds the rows with these indices, on the job's threads if there is a job.
    ///
    /// Duplicates are looked for as long as they make up a tenth of a batch.
    fn batch(&self, indices: Range<usize>, sizer: BatchSizer, job: Option<&Job>) -> Batch {
        let size = indices.len();
        let (mut cells, mut inverse) = (self.rows(indices, job), None);
        let mut dedup = sizer.dedup;
        if dedup.remaining > 0 {
            dedup.remaining -= 1;
        } else if self.is_costly {
            let distinct = Distinct::of(cells.view());
            if distinct.firsts.len() * 10 <= size * 9 {
                (cells, inverse) = (cells.view().select(distinct.firsts), Some(distinct.inverse));
                dedup.interval = 0;
            } else {
                // A small batch says little about the large ones to come.
                let first = (size / 256).min(32);
                dedup.interval = (2 * dedup.interval).clamp(first, 8 * first);
                dedup.remaining = dedup.interval;
            }
        }
        if self.prefers_columns {
            cells = cells.view().transposed();
        }
        Batch { cells, size, inverse, dedup }
    }

    fn rows(&self, indices: Range<usize>, job: Option<&Job>) -> Matrix {
        let mut rows = Matrix::zeros(indices.len(), self.width);
        let cells = rows.cells_mut();
        match job {
            Some(job) if cells.len() > SERIAL_CELLS && job.threads() > 1 => {
                let size = (TASK_CELLS / self.width).max(1);
                let firsts = indices.into_par_iter().step_by(size);
                let tasks = cells.par_chunks_mut(size * self.width).zip(firsts);
                job.parallel(|| tasks.for_each(|(cells, first)| (self.write)(first, cells)));
            }
            _ => (self.write)(indices.start, cells),
        }
        rows
    }
}

fn run(model: &dyn Model, batch: Batch, job: &Job) -> Result<Vec<f64>> {
    job.count_model_rows(batch.cells.view().cells().len() / model.inputs());
    let outputs = match model.prefers_columns() {
        true => model.predict_columns(batch.cells, job)?,
        false => model.predict(batch.cells, job)?,
    };
    Ok(match batch.inverse {
        Some(inverse) => Rows::new(&outputs, model.outputs()).select(inverse).into_cells(),
        None => outputs,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::models::model::RowFunction;
    use crate::runtime::job::Workers;

    #[test]
    fn rows_keep_their_order_across_batches_and_threads() {
        let job = Job::quiet(Workers::new(Some(3)).unwrap());
        let model = RowFunction { inputs: 7, function: |row: &[f64]| row[6] };
        let outputs = predict_batched(&model, 100_000, 0.0, &job, |first, cells| {
            cells.chunks_mut(7).zip(first..).for_each(|(row, index)| row.fill(index as f64));
        });
        assert_eq!(outputs.unwrap(), (0..100_000).map(f64::from).collect::<Vec<_>>());
        assert_eq!(job.model_rows(), 100_000);
    }
}

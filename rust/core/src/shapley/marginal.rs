//! The value of a coalition: a model's mean output over a background that fills the absent cells.
//!
//! A link that applies after this mean, as in KernelSHAP with a logit link, makes one game of all
//! references.

use crate::data::background::Background;
use crate::data::matrix::{Matrix, Rows};
use crate::models::model::Model;
use crate::runtime::batching::predict_batched;
use crate::runtime::job::Job;
use crate::{Result, require};

/// The number of predictions that are held at a time.
const CHUNK_ROWS: usize = 1 << 19;

/// The mean outputs of some rows, whose cells that equal `absent` come from each background row.
pub fn marginal_outputs(
    model: &dyn Model,
    (rows, absent): (Rows<'_>, f64),
    background: &Background,
    job: &Job,
) -> Result<Matrix> {
    let (references, width, outputs) = (background.rows(), model.inputs(), model.outputs());
    require!(
        rows.width() == width && references.width() == width,
        "The rows do not fit the model."
    );
    let (distinct, mut means) = (background.distinct(), Vec::new());
    for cells in rows.cells().chunks(CHUNK_ROWS.div_ceil(distinct.len()) * width) {
        let (rows, count) = (Rows::new(cells, width), distinct.len());
        let predictions = predict_batched(model, rows.len() * count, 0.0, job, |first, cells| {
            for (mix, index) in cells.chunks_exact_mut(width).zip(first..) {
                let (row, reference) =
                    (rows.row(index / count), references.row(distinct[index % count].0));
                for ((cell, &own), &other) in mix.iter_mut().zip(row).zip(reference) {
                    *cell = if own == absent { other } else { own };
                }
            }
        })?;
        for predictions in predictions.chunks_exact(count * outputs) {
            let column = |k| Rows::new(predictions, outputs).column(k).zip(&distinct);
            means.extend(
                (0..outputs).map(|k| column(k).map(|(v, (_, weight))| v * weight).sum::<f64>()),
            );
        }
    }
    Ok(Matrix::new(means, outputs))
}

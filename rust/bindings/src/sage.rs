/// SAGE values.
#[pyo3::pymodule(submodule)]
pub mod sage {
    use pyo3::prelude::*;
    use whyfast_core::data::players::Players;
    use whyfast_core::sage::{SageData, SageOptions, SageValues};

    use crate::arrays::{self, Table, Vector, rows};
    use crate::errors::raise;
    use crate::job::PyJob;
    use crate::model::PyModel;
    use crate::row_metric::PyRowMetric;

    /// The values and their two errors, the baseline loss, whether exact, and whether converged.
    type Found = ([Vec<f64>; 3], f64, bool, bool);

    /// Takes the fields of `SageData` and of `SageOptions` in their order.
    #[pyfunction]
    fn values(
        model: &PyModel,
        data: (Table<'_>, Vector<'_>, Table<'_>, Table<'_>, Option<Table<'_>>),
        metric: &PyRowMetric,
        players: Vec<usize>,
        background: (Table<'_>, Option<Vector<'_>>),
        options: (Option<bool>, Option<u64>, Option<f64>, u64),
        job: &PyJob,
    ) -> PyResult<Found> {
        let (table, weights, truths, predictions, baselines) = &data;
        let data = SageData {
            rows: rows(table)?,
            weights: weights.as_slice()?,
            truths: rows(truths)?,
            predictions: rows(predictions)?,
            baselines: baselines.as_ref().map(rows).transpose()?,
            metric: metric.0,
        };
        let players = Players::new(players).map_err(raise)?;
        let background = arrays::background(&background.0, background.1.as_ref())?;
        let (exact, budget, tolerance, seed) = options;
        let options = SageOptions { exact, budget, tolerance, seed };
        let SageValues { values, standard_errors, row_errors, baseline_loss, is_exact, converged } =
            job.run(table.py(), |job| {
                whyfast_core::sage::sage(model.get(), data, &players, &background, options, job)
            })?;
        Ok(([values, standard_errors, row_errors], baseline_loss, is_exact, converged))
    }
}

/// Rules whose rows have a high loss.
#[pyo3::pymodule(submodule)]
pub mod slices {
    use pyo3::prelude::*;
    use whyfast_core::rule::Rule;
    use whyfast_core::slices::{SliceData, SliceLimits, find_slices};

    use crate::arrays::{Table, Vector, rows};
    use crate::errors::wrap_exception;
    use crate::job::PyJob;
    use crate::rule::{kinds, plain_rule};

    /// Calls `wants_more` with one rule after another, until it returns False.
    #[pyfunction]
    #[pyo3(signature = (table, columns, losses, wants_more, job, *, max_conditions, min_rows))]
    fn find(
        table: Table<'_>,
        columns: (Bound<'_, PyAny>, Vec<usize>),
        losses: (Vector<'_>, Vector<'_>),
        wants_more: Py<PyAny>,
        job: &PyJob,
        max_conditions: usize,
        min_rows: usize,
    ) -> PyResult<()> {
        let data = SliceData {
            rows: rows(&table)?,
            kinds: &kinds(&columns.0)?,
            groups: &columns.1,
            excesses: losses.0.as_slice()?,
            weights: losses.1.as_slice()?,
        };
        let offer = |rule: &Rule| {
            Python::attach(|py| wants_more.call1(py, (plain_rule(rule),))?.is_truthy(py))
                .map_err(wrap_exception)
        };
        let limits = SliceLimits { max_conditions, min_rows };
        job.run(table.py(), |job| find_slices(data, limits, job, offer))
    }
}

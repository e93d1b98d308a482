//! The loss of each row.

use numpy::PyArray1;
use numpy::prelude::*;
use pyo3::prelude::*;
use whyfast_core::importance::RowMetric;
use whyfast_core::models::loss::Loss;

use crate::arrays::{Table, rows};
use crate::errors::raise;

/// A metric that is a mean over the rows.
#[pyclass(name = "RowMetric", module = "whyfast._core.importance", frozen)]
pub struct PyRowMetric(pub RowMetric);

#[pymethods]
impl PyRowMetric {
    #[staticmethod]
    fn log(noise: f64) -> Self {
        Self(RowMetric::Loss(Loss::Log { noise }))
    }

    #[staticmethod]
    fn deviance(power: f64) -> Self {
        Self(RowMetric::Loss(Loss::Deviance(power)))
    }

    #[staticmethod]
    fn absolute() -> Self {
        Self(RowMetric::Absolute)
    }

    #[staticmethod]
    fn brier() -> Self {
        Self(RowMetric::Brier)
    }

    #[staticmethod]
    fn error(threshold: f64) -> Self {
        Self(RowMetric::Error(threshold))
    }

    fn losses<'py>(
        &self,
        outputs: Table<'py>,
        truths: Table<'py>,
    ) -> PyResult<Bound<'py, PyArray1<f64>>> {
        let losses = self.0.of_rows(rows(&outputs)?, rows(&truths)?).map_err(raise)?;
        Ok(losses.into_pyarray(outputs.py()))
    }
}

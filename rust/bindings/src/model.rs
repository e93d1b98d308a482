//! The handle through which Python passes any model to any method, and callbacks as models.

use std::sync::Arc;

use numpy::npyffi::NPY_ORDER;
use numpy::prelude::*;
use pyo3::prelude::*;
use whyfast_core::data::matrix::{Matrix, Rows};
use whyfast_core::models::model::Model;
use whyfast_core::models::offset::OffsetModel;
use whyfast_core::models::terms::Curves;
use whyfast_core::runtime::batching;
use whyfast_core::runtime::job::Job;

use crate::arrays::{PyMatrix, Table, rows, to_numpy};
use crate::errors::{ModelError, raise, wrap_exception};
use crate::job::PyJob;
use crate::link::link::PyHead;

/// A model as the core sees it: native, or a Python callback.
#[pyclass(name = "Model", module = "whyfast._core", frozen)]
pub struct PyModel(Arc<dyn Model + Send + Sync>);

impl From<Arc<dyn Model + Send + Sync>> for PyModel {
    fn from(model: Arc<dyn Model + Send + Sync>) -> Self {
        Self(model)
    }
}

impl PyModel {
    /// Wraps a model.
    pub fn new(model: impl Model + Send + Sync + 'static) -> Self {
        Self(Arc::new(model))
    }

    /// The model.
    pub fn get(&self) -> &(dyn Model + Send + Sync) {
        &*self.0
    }

    /// The model, for another to keep.
    pub fn shared(&self) -> Arc<dyn Model + Send + Sync> {
        self.0.clone()
    }
}

#[pymethods]
impl PyModel {
    /// Wraps a function from an (n, inputs) array to a C-ordered (n, outputs) one.
    #[staticmethod]
    #[pyo3(signature = (function, *, inputs, outputs, batch_rows, by_column))]
    fn callback(
        function: Py<PyAny>,
        inputs: usize,
        outputs: usize,
        batch_rows: usize,
        by_column: bool,
    ) -> Self {
        Self::new(Callback { function, inputs, outputs, batch_rows, by_column })
    }

    /// The model that adds a row's last columns to this one's outputs, and applies `head`.
    fn with_offset_columns(&self, head: &PyHead) -> PyResult<Self> {
        OffsetModel::new(self.shared(), head.0.clone()).map(Self::new).map_err(raise)
    }

    #[getter]
    fn outputs(&self) -> usize {
        self.0.outputs()
    }

    fn predict<'py>(
        &self,
        py: Python<'py>,
        table: Table<'py>,
        job: &PyJob,
    ) -> PyResult<PyMatrix<'py>> {
        let rows = rows(&table)?;
        to_numpy(py, job.run(py, |job| batching::predict(self.get(), rows, job))?)
    }
}

/// Wraps a Python function of an array of rows as the curves of some columns.
pub fn curves_of((columns, function): (Vec<usize>, Py<PyAny>)) -> Curves {
    let call = move |input: Rows<'_>| {
        Python::attach(|py| {
            let table = to_numpy(py, input.select(0..input.len()))?;
            let result: Table<'_> = function.bind(py).call1((table,))?.extract()?;
            Ok(rows(&result)?.cells().to_vec())
        })
        .map_err(wrap_exception)
    };
    Curves { columns, function: Arc::new(call) }
}

struct Callback {
    function: Py<PyAny>,
    inputs: usize,
    outputs: usize,
    batch_rows: usize,
    /// Whether the function gets a Fortran-ordered array, to make a frame's columns from.
    by_column: bool,
}

impl Callback {
    fn call(&self, cells: Vec<f64>, order: NPY_ORDER) -> PyResult<Vec<f64>> {
        let count = cells.len() / self.inputs;
        Python::attach(|py| {
            let table = cells.into_pyarray(py).reshape_with_order([count, self.inputs], order)?;
            let result: Table<'_> = self.function.bind(py).call1((table,))?.extract()?;
            if result.shape() != [count, self.outputs] {
                return Err(ModelError::new_err("The callback returned the wrong shape."));
            }
            Ok(rows(&result)?.cells().to_vec())
        })
    }
}

impl Model for Callback {
    fn inputs(&self) -> usize {
        self.inputs
    }

    fn outputs(&self) -> usize {
        self.outputs
    }

    fn predict(&self, rows: Matrix, _: &Job) -> whyfast_core::Result<Vec<f64>> {
        self.call(rows.into_cells(), NPY_ORDER::NPY_CORDER).map_err(wrap_exception)
    }

    fn prefers_columns(&self) -> bool {
        self.by_column
    }

    fn predict_columns(&self, columns: Matrix, _: &Job) -> whyfast_core::Result<Vec<f64>> {
        self.call(columns.into_cells(), NPY_ORDER::NPY_FORTRANORDER).map_err(wrap_exception)
    }

    fn batch_rows(&self) -> usize {
        self.batch_rows
    }

    fn is_costly(&self) -> bool {
        true
    }
}

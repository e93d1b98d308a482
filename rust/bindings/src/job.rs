//! Running the core with the GIL released, under Python's progress bar and signal handlers.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pyo3::prelude::*;
use whyfast_core::runtime::job::{Job, Workers};

use crate::errors::{raise, wrap_exception};

/// The threads, progress callback and count of model rows of one public call.
#[pyclass(name = "Job", module = "whyfast._core", frozen)]
pub struct PyJob {
    workers: Workers,
    advance: Option<Py<PyAny>>,
    /// What one unit of its work counts for in the callback.
    scale: f64,
    model_rows: AtomicU64,
}

#[pymethods]
impl PyJob {
    #[new]
    #[pyo3(signature = (threads=None, advance=None))]
    fn new(threads: Option<usize>, advance: Option<Py<PyAny>>) -> PyResult<Self> {
        let workers = Workers::new(threads).map_err(raise)?;
        Ok(Self { workers, advance, scale: 1.0, model_rows: AtomicU64::new(0) })
    }

    /// A job on the same threads for one of `count` equal passes over the work.
    fn one_of(&self, py: Python<'_>, count: u32) -> Self {
        let advance = self.advance.as_ref().map(|advance| advance.clone_ref(py));
        let scale = self.scale / f64::from(count);
        Self { workers: self.workers.clone(), advance, scale, model_rows: AtomicU64::new(0) }
    }

    #[getter]
    fn model_rows(&self) -> u64 {
        self.model_rows.load(Relaxed)
    }

    fn count_model_rows(&self, rows: u64) {
        self.model_rows.fetch_add(rows, Relaxed);
    }

    /// Reports finished units of work, and raises a pending interrupt.
    fn advance(&self, py: Python<'_>, units: f64) -> PyResult<()> {
        py.check_signals()?;
        let units = units * self.scale;
        self.advance.as_ref().map_or(Ok(()), |advance| advance.call1(py, (units,)).map(drop))
    }
}

impl PyJob {
    /// Runs `work` on this thread with the GIL released.
    pub fn run<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&Job) -> whyfast_core::Result<T> + Send,
    ) -> PyResult<T> {
        let (outcome, unreported) = py.detach(|| {
            let monitor =
                |units| Python::attach(|py| self.advance(py, units)).map_err(wrap_exception);
            let job = Job::new(self.workers.clone(), &monitor);
            let outcome = work(&job);
            self.count_model_rows(job.model_rows());
            (outcome, job.unreported())
        });
        let value = outcome.map_err(raise)?;
        self.advance(py, unreported)?;
        Ok(value)
    }
}

/// The levels of vector instructions that this machine can run, best first.
#[pyfunction]
pub fn simd_levels() -> Vec<&'static str> {
    whyfast_core::runtime::simd::available().into_iter().map(|(name, _)| name).collect()
}

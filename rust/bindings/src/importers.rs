//! Bindings of the tree importers.

/// Tree ensembles, and the importers of each library's models.
#[pyo3::pymodule(submodule)]
pub mod importers {
    use numpy::prelude::*;
    use numpy::{PyArray1, PyReadonlyArray1};
    use pyo3::prelude::*;
    use whyfast_core::trees::import::arrays::{self, Field, RecordLayout, TreeArrays};
    use whyfast_core::trees::import::{
        self, Imported, Objective, Source, catboost, lightgbm, xgboost,
    };
    use whyfast_core::trees::statistics;
    use whyfast_core::{Result, trees};

    use crate::arrays::{Table, Vector, rows};
    use crate::errors::raise;
    use crate::job::PyJob;
    use crate::link::link::{PyHead, PyLink};
    use crate::model::PyModel;

    /// An objective's link, and whether the model is a classifier.
    type ObjectiveTuple = (Option<PyLink>, bool);
    /// The trees, their objective, the features' names, and notes in JSON.
    type SavedTuple = (Ensemble, ObjectiveTuple, Vec<String>, String);
    type U32Vector<'py> = PyReadonlyArray1<'py, u32>;

    #[pyclass(module = "whyfast._core.importers", frozen)]
    pub struct Ensemble(pub Imported);

    #[pymethods]
    impl Ensemble {
        #[getter]
        fn n_features(&self) -> usize {
            self.0.columns()
        }

        #[getter]
        fn n_margins(&self) -> usize {
            self.0.trees().outputs()
        }

        #[getter]
        fn n_trees(&self) -> usize {
            self.0.trees().trees().len()
        }

        #[getter]
        fn intercepts(&self) -> Vec<f64> {
            self.0.trees().intercepts().to_vec()
        }

        fn margin_bounds(&self) -> Vec<f64> {
            import::margin_bounds(self.0.trees())
        }

        fn breakpoints<'py>(
            &self,
            py: Python<'py>,
            wanted: Vec<bool>,
            job: &PyJob,
        ) -> PyResult<Vec<Bound<'py, PyArray1<f64>>>> {
            let by_feature = run_parallel(py, job, || Ok(self.0.breakpoints(&wanted)))?;
            Ok(by_feature.into_iter().map(|points| points.into_pyarray(py)).collect())
        }

        fn fold_pipeline(
            &self,
            py: Python<'_>,
            columns: usize,
            sources: Vec<(u32, Option<(Vector<'_>, Vector<'_>)>)>,
            job: &PyJob,
        ) -> PyResult<Self> {
            let sources = sources.iter().map(|(column, steps)| match steps {
                None => Ok(Source::plain(*column)),
                Some((starts, values)) => {
                    Source::steps(*column, starts.as_slice()?, values.as_slice()?).map_err(raise)
                }
            });
            let sources = sources.collect::<PyResult<Vec<_>>>()?;
            run_parallel(py, job, || self.0.fold_pipeline(columns, sources)).map(Self)
        }

        fn hash_integers(&self, py: Python<'_>, columns: Vec<u32>, job: &PyJob) -> PyResult<Self> {
            run_parallel(py, job, || self.0.hash_integers(&columns)).map(Self)
        }

        fn with_missing_marker(
            &self,
            py: Python<'_>,
            marker: Option<f32>,
            sparse: bool,
            job: &PyJob,
        ) -> PyResult<Self> {
            let ensemble = run_parallel(py, job, || {
                xgboost::with_missing_marker(self.0.trees(), marker, sparse)
            })?;
            Ok(Self(ensemble.into()))
        }

        fn model(&self, head: &PyHead) -> PyResult<PyModel> {
            self.0.model(head.0.clone()).map(PyModel::from).map_err(raise)
        }
    }

    /// One ensemble for weighted sums of several.
    #[pyfunction]
    fn weighted_sum(
        parts: Vec<(PyRef<'_, Ensemble>, Table<'_>)>,
        intercepts: Vec<f64>,
    ) -> PyResult<Ensemble> {
        let parts = parts.iter().map(|(part, weights)| Ok((&part.0, rows(weights)?)));
        let parts = parts.collect::<PyResult<Vec<_>>>()?;
        Imported::weighted_sum(&parts, intercepts).map(Ensemble).map_err(raise)
    }

    /// Runs `work` on the job's threads, with the GIL released.
    fn run_parallel<T: Send>(
        py: Python<'_>,
        job: &PyJob,
        work: impl FnOnce() -> Result<T> + Send,
    ) -> PyResult<T> {
        job.run(py, |job| job.parallel(work))
    }

    fn objective_tuple(objective: Objective) -> ObjectiveTuple {
        (objective.link.map(PyLink), objective.classifies)
    }

    fn saved_tuple(saved: import::SavedModel) -> SavedTuple {
        let ensemble = Ensemble(saved.ensemble.into());
        (ensemble, objective_tuple(saved.objective), saved.names, saved.notes.to_string())
    }

    #[pyfunction]
    fn xgboost_objective(name: &str, targets: usize) -> Option<ObjectiveTuple> {
        xgboost::objective(name, targets).map(objective_tuple)
    }

    #[pyfunction]
    fn lightgbm_objective(line: &str) -> Option<ObjectiveTuple> {
        lightgbm::objective(line).map(objective_tuple)
    }

    #[pyfunction]
    fn read_xgboost(
        py: Python<'_>,
        bytes: &[u8],
        wrapped: Option<bool>,
        job: &PyJob,
    ) -> PyResult<SavedTuple> {
        run_parallel(py, job, || xgboost::read(bytes, wrapped)).map(saved_tuple)
    }

    #[pyfunction]
    fn read_lightgbm(py: Python<'_>, bytes: &[u8], job: &PyJob) -> PyResult<SavedTuple> {
        run_parallel(py, job, || lightgbm::read(bytes)).map(saved_tuple)
    }

    #[pyfunction]
    fn read_catboost(py: Python<'_>, bytes: &[u8], job: &PyJob) -> PyResult<SavedTuple> {
        let (saved, statistics) = run_parallel(py, job, || catboost::read(bytes))?;
        let ensemble = Ensemble(Imported::new(saved.ensemble, statistics));
        Ok((ensemble, objective_tuple(saved.objective), saved.names, saved.notes.to_string()))
    }

    #[pyfunction]
    fn describe_catboost(py: Python<'_>, bytes: &[u8]) -> PyResult<String> {
        py.detach(|| catboost::describe(bytes).map(|notes| notes.to_string())).map_err(raise)
    }

    #[pyfunction]
    fn catboost_objective(loss: &str) -> ObjectiveTuple {
        objective_tuple(catboost::objective(loss))
    }

    #[pyfunction]
    fn catboost_hashes(labels: Vec<String>) -> Vec<i32> {
        labels.iter().map(|label| statistics::hash(label.as_bytes())).collect()
    }

    #[derive(FromPyObject)]
    struct PyTreeArrays<'py> {
        records: PyReadonlyArray1<'py, u8>,
        values: Vector<'py>,
        first_output: usize,
        features: Option<U32Vector<'py>>,
        sets: Option<(U32Vector<'py>, U32Vector<'py>)>,
    }

    /// The size of a record, each field's (offset, size, is_float), and `rounds_to_f32`.
    type LayoutTuple = (usize, [(usize, usize, bool); 6], bool);

    #[pyfunction]
    #[expect(clippy::too_many_arguments, reason = "Python passes them by name")]
    fn read_arrays(
        py: Python<'_>,
        trees: Vec<PyTreeArrays<'_>>,
        layout: LayoutTuple,
        features: usize,
        intercepts: Vec<f64>,
        value_indices: Vec<usize>,
        weight: f64,
        job: &PyJob,
    ) -> PyResult<Ensemble> {
        let (size, fields, rounds_to_f32) = layout;
        let [left, right, feature, threshold, missing_left, cover] =
            fields.map(|(offset, size, is_float)| Field { offset, size, is_float });
        let children = [left, right];
        let layout =
            RecordLayout { size, children, feature, threshold, missing_left, cover, rounds_to_f32 };
        let trees = trees.iter().map(|tree| {
            let (set_nodes, sets) = match &tree.sets {
                Some((nodes, sets)) => (nodes.as_slice()?, sets.as_slice()?),
                None => Default::default(),
            };
            Ok(TreeArrays {
                records: tree.records.as_slice()?,
                values: tree.values.as_slice()?,
                value_indices: &value_indices,
                first_output: tree.first_output,
                features: tree.features.as_ref().map(|indices| indices.as_slice()).transpose()?,
                set_nodes,
                sets,
            })
        });
        let trees = trees.collect::<PyResult<Vec<_>>>()?;
        let read =
            || trees::Ensemble::new(features, intercepts, arrays::read(&layout, &trees, weight)?);
        Ok(Ensemble(run_parallel(py, job, read)?.into()))
    }
}

/// Weighted sums of native models, and the steps that can follow them.
#[pyo3::pymodule(submodule)]
pub mod combination {
    use pyo3::prelude::*;
    use whyfast_core::models::combination::{Combination, Member, Step};

    use crate::arrays::{Table, rows};
    use crate::errors::raise;
    use crate::link::link::PyHead;
    use crate::model::PyModel;

    /// A function of one row's sums.
    #[pyclass(name = "Step", module = "whyfast._core.combination", frozen)]
    pub struct PyStep(pub Step);

    #[pymethods]
    impl PyStep {
        #[staticmethod]
        fn interpolation(curves: Vec<(Vec<f64>, Vec<f64>)>) -> Self {
            Self(Step::Interpolation(curves))
        }

        #[staticmethod]
        fn logarithm(noise: f64, min: f64, offset: f64) -> Self {
            Self(Step::Logarithm { noise, min, offset })
        }

        #[staticmethod]
        fn normalize(otherwise: f64) -> Self {
            Self(Step::Normalize(otherwise))
        }

        #[staticmethod]
        fn indicators(classes: usize) -> Self {
            Self(Step::OneHot(classes))
        }

        #[staticmethod]
        fn votes(breaks_ties: bool) -> Self {
            Self(Step::Votes(breaks_ties))
        }

        #[staticmethod]
        fn coupling() -> Self {
            Self(Step::Coupling)
        }

        #[staticmethod]
        fn median(weights: Vec<f64>) -> Self {
            Self(Step::Median(weights))
        }
    }

    /// Builds a model from members, each with a row of weights for each of its outputs.
    #[pyfunction]
    fn model(
        members: Vec<(PyRef<'_, PyModel>, Table<'_>)>,
        intercepts: Vec<f64>,
        step: Option<&PyStep>,
        head: &PyHead,
    ) -> PyResult<PyModel> {
        let members =
            members.iter().map(|(model, weights)| Ok(Member::new(model.shared(), rows(weights)?)));
        let (members, step) = (members.collect::<PyResult<_>>()?, step.map(|step| step.0.clone()));
        Combination::new(members, intercepts, step, head.0.clone()).map(PyModel::new).map_err(raise)
    }
}

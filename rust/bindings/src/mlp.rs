/// Native MLPs and kernel SVMs.
#[pyo3::pymodule(submodule)]
pub mod mlp {
    use pyo3::prelude::*;
    use whyfast_core::models::combination::{Combination, Member};
    use whyfast_core::models::mlp::{Activation, AffineInput, Inputs, Mlp};
    use whyfast_core::models::terms::Intervals;

    use crate::arrays::{Table, Vector, rows};
    use crate::errors::{InputError, raise};
    use crate::link::link::PyHead;
    use crate::model::{PyModel, curves_of};

    /// Builds a model from its inputs, its layers, and an activation's name and parameter.
    #[pyfunction]
    fn model(
        width: usize,
        lines: Vec<(usize, f64, f64, f64)>,
        curves: Option<(Vec<usize>, Py<PyAny>)>,
        intervals: Vec<(usize, Vec<f64>)>,
        layers: Vec<(Table<'_>, Vector<'_>)>,
        activation: (String, f64),
        head: &PyHead,
    ) -> PyResult<PyModel> {
        let activation = match activation.0.as_str() {
            "relu" => Activation::Relu,
            "logistic" => Activation::Logistic,
            "tanh" => Activation::Tanh,
            "power" => Activation::Power(activation.1 as u32),
            "gaussian" => Activation::Gaussian(activation.1),
            name => return Err(InputError::new_err(format!("No activation is named {name}."))),
        };
        let line =
            |(column, slope, offset, missing)| AffineInput { column, slope, offset, missing };
        let lines = lines.into_iter().map(line).collect();
        let intervals =
            intervals.into_iter().map(|(column, starts)| Intervals { column, starts }).collect();
        let inputs = Inputs::new(width, lines, curves.map(curves_of), intervals).map_err(raise)?;
        let layers =
            layers.iter().map(|(weights, biases)| Ok((rows(weights)?, biases.as_slice()?)));
        let layers = layers.collect::<PyResult<Vec<_>>>()?;
        Mlp::new(inputs, &layers, activation, head.0.clone()).map(PyModel::new).map_err(raise)
    }

    /// Weighted sums of the outputs of a linear model whose head is the logistic function.
    #[pyfunction]
    fn logistic_sums(
        units: &PyModel,
        weights: Table<'_>,
        biases: Vec<f64>,
        head: &PyHead,
    ) -> PyResult<PyModel> {
        let (linear, weights) = (units.get().linear(), rows(&weights)?);
        let linear = linear.ok_or_else(|| InputError::new_err("The model is not linear."))?;
        let network = linear.with_layer(Activation::Logistic, (weights, &biases), head.0.clone());
        let members = vec![Member::new(units.shared(), weights)];
        let sums = Combination::new(members, biases, None, head.0.clone()).map_err(raise)?;
        Ok(PyModel::new(network.map_err(raise)?.equal_to(sums)))
    }
}

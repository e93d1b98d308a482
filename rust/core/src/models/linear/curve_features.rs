//! A linear model with curves, as one without them behind a transform.

use std::sync::Arc;

use super::LinearModel;
use crate::Result;
use crate::data::matrix::Matrix;
use crate::models::model::Model;
use crate::models::terms::Curves;
use crate::models::transformed::Transformed;
use crate::runtime::job::Job;

/// The columns, followed by the margins of each curve.
struct WithCurves {
    inputs: usize,
    margins: usize,
    curves: Curves,
}

impl LinearModel {
    /// The same model, with its curves' margins as further features. It must have curves.
    pub(crate) fn with_curves_as_features(&self) -> Result<Transformed> {
        let curves = self.curves.clone().expect("the model has curves");
        let (inputs, margins) = (self.inputs(), self.intercepts.len());
        let of_curves = curves.columns.iter().flat_map(|&c| std::iter::repeat_n(c, margins));
        let dependencies: Vec<_> = (0..inputs).chain(of_curves).map(|input| vec![input]).collect();
        let (width, mut weights, mut fills) = (dependencies.len(), Vec::new(), self.fills.clone());
        for (margin, own) in self.weights.view().iter().enumerate() {
            weights.extend(own);
            weights.extend((0..width - inputs).map(|i| f64::from(i % margins == margin)));
        }
        fills.resize(width, f64::NAN);
        let weights = Matrix::new(weights, width);
        let last = Self { weights, fills, curves: None, as_mlp: Arc::default(), ..self.clone() };
        let transform = Arc::new(WithCurves { inputs, margins, curves });
        Transformed::new(transform, dependencies, Vec::new(), Arc::new(last))
    }
}

impl Model for WithCurves {
    fn inputs(&self) -> usize {
        self.inputs
    }

    fn outputs(&self) -> usize {
        self.inputs + self.curves.columns.len() * self.margins
    }

    fn predict(&self, rows: Matrix, _: &Job) -> Result<Vec<f64>> {
        let values = self.curves.evaluate(rows.view(), self.margins)?;
        let each = rows.view().iter().zip(values.chunks_exact(self.outputs() - self.inputs));
        Ok(each.flat_map(|(row, values)| row.iter().chain(values)).copied().collect())
    }
}

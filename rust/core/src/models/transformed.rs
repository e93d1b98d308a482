//! A model behind a transform, of which only the dependencies are known.
//!
//! The transform maps the user's columns, the *inputs*, to the *features* that the last model
//! reads. A feature of one input has, in any mix of two rows, the value of one of the two. A
//! *derived* feature has several inputs, so its values in mixed rows must be computed.

use std::sync::Arc;

use crate::data::matrix::{Matrix, Rows};
use crate::data::players::Players;
use crate::models::model::Model;
use crate::runtime::batching;
use crate::runtime::job::Job;
use crate::runtime::masked::{MaskedPredictor, MaskedRows};
use crate::{Result, require};

/// A value that a [`Derivation`] reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Argument {
    /// An input column.
    Input(usize),
    /// A feature of one input. Its few distinct values make fewer mixes than the input's would.
    Feature(usize),
}

/// Computes some derived features from a few values, without the rest of the transform.
#[derive(Clone)]
pub struct Derivation {
    /// The columns of the rows that `function` takes.
    pub arguments: Vec<Argument>,
    /// The features that `function` returns.
    pub features: Vec<usize>,
    /// The function.
    pub function: Arc<dyn Model + Send + Sync>,
    /// Whether each feature is known to be a product of one factor for each argument.
    pub is_product: bool,
}

impl Derivation {
    /// The arguments of some rows, given their inputs and their features.
    pub fn read(&self, inputs: Rows<'_>, features: Rows<'_>) -> Matrix {
        let cells = inputs.iter().zip(features.iter()).flat_map(|(inputs, features)| {
            self.arguments.iter().map(|argument| match *argument {
                Argument::Input(input) => inputs[input],
                Argument::Feature(feature) => features[feature],
            })
        });
        Matrix::new(cells.collect(), self.arguments.len())
    }
}

/// A transform followed by a model. A clone shares all its parts.
#[derive(Clone)]
pub struct Transformed {
    transform: Arc<dyn Model + Send + Sync>,
    dependencies: Arc<[Vec<usize>]>,
    derivations: Arc<[Derivation]>,
    last: Arc<dyn Model + Send + Sync>,
}

impl Transformed {
    /// Takes the inputs of each feature as `dependencies`.
    ///
    /// The transform may return more features than `last` reads: it then reads the first ones, and
    /// the others only serve as arguments. A derived feature needs no derivation to be predicted.
    pub fn new(
        transform: Arc<dyn Model + Send + Sync>,
        dependencies: Vec<Vec<usize>>,
        derivations: Vec<Derivation>,
        last: Arc<dyn Model + Send + Sync>,
    ) -> Result<Self> {
        let (inputs, features) = (transform.inputs(), transform.outputs());
        let has_one_input = |argument: &Argument| match *argument {
            Argument::Input(input) => input < inputs,
            Argument::Feature(feature) => dependencies.get(feature).is_some_and(|d| d.len() == 1),
        };
        let fits = |derivation: &Derivation| {
            let Derivation { arguments, features: derived, function, .. } = derivation;
            (function.inputs(), function.outputs()) == (arguments.len(), derived.len())
                && arguments.iter().all(has_one_input)
                && derived.iter().all(|&feature| feature < features)
        };
        require!(
            dependencies.len() == features
                && last.inputs() <= features
                && dependencies.iter().flatten().all(|&input| input < inputs)
                && derivations.iter().all(fits),
            "The transform, its dependencies and the last model do not fit."
        );
        Ok(Self {
            transform,
            dependencies: dependencies.into(),
            derivations: derivations.into(),
            last,
        })
    }

    /// The inputs of each feature.
    pub fn dependencies(&self) -> &[Vec<usize>] {
        &self.dependencies
    }

    /// The functions of the derived features.
    pub fn derivations(&self) -> &[Derivation] {
        &self.derivations
    }

    /// The model that reads the features.
    pub fn last(&self) -> &(dyn Model + Send + Sync) {
        &*self.last
    }

    /// The last model, for another to keep.
    pub fn shared_last(&self) -> Arc<dyn Model + Send + Sync> {
        self.last.clone()
    }

    /// The model whose outputs are the features.
    pub fn transform(&self) -> &Arc<dyn Model + Send + Sync> {
        &self.transform
    }

    /// The last model's features of each input; `None` if a derived feature depends on it.
    pub fn exclusive_features(&self) -> Vec<Option<Vec<usize>>> {
        let mut exclusive = vec![Some(Vec::new()); self.inputs()];
        for (feature, inputs) in self.dependencies[..self.last.inputs()].iter().enumerate() {
            match inputs[..] {
                [input] => exclusive[input].iter_mut().for_each(|features| features.push(feature)),
                _ => inputs.iter().for_each(|&input| exclusive[input] = None),
            }
        }
        exclusive
    }

    /// The input that an argument depends on.
    pub fn input_of(&self, argument: Argument) -> usize {
        match argument {
            Argument::Input(input) => input,
            Argument::Feature(feature) => self.dependencies[feature][0],
        }
    }

    /// All features of some rows, computed in batches.
    pub fn features(&self, rows: Rows<'_>, job: &Job) -> Result<Matrix> {
        batching::predict(&*self.transform, rows, job)
    }

    /// The features of some rows that the last model reads.
    pub fn last_features(&self, rows: Rows<'_>, job: &Job) -> Result<Matrix> {
        Ok(self.read_by_last(self.features(rows, job)?))
    }

    /// The features that the last model reads.
    pub fn read_by_last(&self, features: Matrix) -> Matrix {
        let (rows, width) = (features.view(), self.last.inputs());
        if rows.width() == width {
            return features;
        }
        Matrix::new(rows.iter().flat_map(|row| &row[..width]).copied().collect(), width)
    }

    fn predict_features(&self, features: Vec<f64>, job: &Job) -> Result<Vec<f64>> {
        self.last.predict(self.read_by_last(Matrix::new(features, self.transform.outputs())), job)
    }
}

impl Model for Transformed {
    fn inputs(&self) -> usize {
        self.transform.inputs()
    }

    fn outputs(&self) -> usize {
        self.last.outputs()
    }

    fn predict(&self, rows: Matrix, job: &Job) -> Result<Vec<f64>> {
        self.predict_features(self.transform.predict(rows, job)?, job)
    }

    fn prefers_columns(&self) -> bool {
        self.transform.prefers_columns()
    }

    fn predict_columns(&self, columns: Matrix, job: &Job) -> Result<Vec<f64>> {
        self.predict_features(self.transform.predict_columns(columns, job)?, job)
    }

    fn batch_rows(&self) -> usize {
        self.transform.batch_rows().min(batching::BATCH_CELLS / self.transform.outputs()).max(1)
    }

    fn is_costly(&self) -> bool {
        self.transform.is_costly() || self.last.is_costly()
    }

    fn masked_predictor(&self) -> Option<&dyn MaskedPredictor> {
        self.transform.masked_predictor().and(Some(self))
    }

    fn transformed(&self) -> Option<&Transformed> {
        Some(self)
    }
}

impl MaskedPredictor for Transformed {
    fn predict(&self, masked: &[MaskedRows], players: &Players, job: &Job) -> Result<Vec<f64>> {
        let transform = self.transform.masked_predictor().expect("it has one only then");
        let (mut outputs, mut rest) = (Vec::new(), masked);
        while !rest.is_empty() {
            let mut rows = 0;
            let fits = |masked: &&MaskedRows| {
                rows += masked.indices.len();
                rows <= self.batch_rows()
            };
            let batch;
            (batch, rest) = rest.split_at(rest.iter().take_while(fits).count().max(1));
            outputs.extend(self.predict_features(transform.predict(batch, players, job)?, job)?);
        }
        Ok(outputs)
    }
}

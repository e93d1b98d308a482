//! Two transforms in a row as one, as when a Pipeline ends in CatBoost with target statistics.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::data::matrix::{Matrix, Rows};
use crate::models::model::Model;
use crate::models::transformed::{Argument, Derivation, Transformed};
use crate::runtime::batching::BATCH_CELLS;
use crate::runtime::job::Job;
use crate::{Result, require};

/// A feature of more inputs gets no derivation, as it would have too many mixes to compute.
const MAX_ARGUMENTS: usize = 6;

/// If the last model of `outer` has a transform too, joins the two.
///
/// `reference` is a row of inputs that the model accepts.
pub fn flatten(outer: Transformed, reference: &[f64]) -> Result<Transformed> {
    let Some(inner) = outer.last().transformed() else { return Ok(outer) };
    let fits = reference.len() == outer.inputs() && inner.inputs() == outer.dependencies().len();
    require!(fits, "The transforms do not fit each other.");
    let inputs_of = |features: &Vec<usize>| {
        let inputs = features.iter().flat_map(|&feature| &outer.dependencies()[feature]);
        let mut inputs: Vec<_> = inputs.copied().collect();
        inputs.sort_unstable();
        inputs.dedup();
        inputs
    };
    let mut dependencies: Vec<_> = inner.dependencies().iter().map(inputs_of).collect();
    let count = dependencies.len();
    dependencies.extend_from_slice(outer.dependencies());
    let transform = Arc::new(Chain([outer.transform().clone(), inner.transform().clone()]));

    let argument = |argument: &Argument| {
        let feature = match *argument {
            Argument::Input(input) => count + input,
            Argument::Feature(feature) => feature,
        };
        (dependencies[feature].len() == 1).then_some(Argument::Feature(feature))
    };
    let keep = |derivation: &Derivation| {
        let arguments = derivation.arguments.iter().map(argument).collect::<Option<_>>()?;
        Some(Derivation { arguments, ..derivation.clone() })
    };
    let mut derivations: Vec<_> = inner.derivations().iter().filter_map(keep).collect();
    let mut is_derived = vec![false; count];
    derivations.iter().flat_map(|d| &d.features).for_each(|&feature| is_derived[feature] = true);
    let mut remaining = BTreeMap::<_, Vec<usize>>::new();
    for feature in (0..inner.last().inputs()).filter(|&feature| !is_derived[feature]) {
        if (2..=MAX_ARGUMENTS).contains(&dependencies[feature].len()) {
            remaining.entry(dependencies[feature].clone()).or_default().push(feature);
        }
    }
    derivations.extend(remaining.into_iter().map(|(inputs, features)| Derivation {
        arguments: inputs.iter().copied().map(Argument::Input).collect(),
        features: features.clone(),
        function: Arc::new(Restriction {
            transform: transform.clone(),
            reference: reference.to_vec(),
            inputs,
            features,
        }),
        is_product: false,
    }));
    Transformed::new(transform, dependencies, derivations, inner.shared_last())
}

/// The features of the second transform, followed by those of the first.
struct Chain([Arc<dyn Model + Send + Sync>; 2]);

impl Model for Chain {
    fn inputs(&self) -> usize {
        self.0[0].inputs()
    }

    fn outputs(&self) -> usize {
        self.0[0].outputs() + self.0[1].outputs()
    }

    fn predict(&self, rows: Matrix, job: &Job) -> Result<Vec<f64>> {
        let [first, second] = &self.0;
        let between = Matrix::new(first.predict(rows, job)?, first.outputs());
        let features = second.predict_borrowed(between.view(), job)?;
        let mut both = Vec::with_capacity(between.view().len() * self.outputs());
        for (features, between) in features.chunks(second.outputs()).zip(between.view().iter()) {
            both.extend_from_slice(features);
            both.extend_from_slice(between);
        }
        Ok(both)
    }

    fn batch_rows(&self) -> usize {
        self.0[0].batch_rows().min(BATCH_CELLS / self.outputs()).max(1)
    }
}

/// Some features as a function of their inputs. The other inputs are those of `reference`.
struct Restriction {
    transform: Arc<Chain>,
    reference: Vec<f64>,
    inputs: Vec<usize>,
    features: Vec<usize>,
}

impl Model for Restriction {
    fn inputs(&self) -> usize {
        self.inputs.len()
    }

    fn outputs(&self) -> usize {
        self.features.len()
    }

    fn predict(&self, arguments: Matrix, job: &Job) -> Result<Vec<f64>> {
        let (arguments, width) = (arguments.view(), self.reference.len());
        let mut rows = self.reference.repeat(arguments.len());
        for (row, arguments) in rows.chunks_exact_mut(width).zip(arguments.iter()) {
            self.inputs.iter().zip(arguments).for_each(|(&input, &value)| row[input] = value);
        }
        let features = self.transform.predict(Matrix::new(rows, width), job)?;
        Ok(Rows::new(&features, self.transform.outputs())
            .select_columns(&self.features)
            .into_cells())
    }

    fn batch_rows(&self) -> usize {
        self.transform.batch_rows().min(BATCH_CELLS / self.reference.len()).max(1)
    }
}

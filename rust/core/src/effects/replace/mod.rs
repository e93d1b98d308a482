//! Predicts rows in which one feature group at a time takes replacement values.
//!
//! A black-box model [predicts](black_box) each distinct variant. Trees and linear models have
//! [`native`] paths, which also serve behind a [transform](transformed). Trees on CatBoost's
//! statistics are [reduced] to those that read a group.

mod black_box;
mod groups;
mod native;
mod reduced;
mod transformed;

use crate::models::model::Model;
use crate::runtime::job::Job;
pub use crate::trees::perturb::replace::Perturbation;
use crate::trees::statistics::Reducer;
use crate::{Result, require};

/// The max replacements for a row.
pub const MAX_REPLACEMENTS: usize = 16;
/// The max groups in one run.
pub const MAX_GROUPS: usize = 1023;

/// The outputs of some rows.
pub struct PerturbedOutputs {
    /// Their indices.
    pub rows: Vec<usize>,
    /// Rows × outputs, for the unchanged rows. Valid only with `needs_baseline`.
    pub baseline: Vec<f64>,
    /// Rows × groups × replacements × outputs.
    pub variants: Vec<f64>,
}

/// Receives the outputs, a block of rows at a time.
pub type Sink<'a> = &'a mut dyn FnMut(&PerturbedOutputs);

impl Perturbation<'_> {
    /// Passes all outputs to `take`, in an order of the rows that does not depend on the threads,
    /// and reports `units` of progress.
    pub fn run(&self, model: &dyn Model, units: f64, job: &Job, take: Sink) -> Result<()> {
        super::require_columns(model, self.rows, self.groups.iter().flatten())?;
        require!(
            (1..=MAX_REPLACEMENTS).contains(&self.n_replacements)
                && (1..=MAX_GROUPS).contains(&self.groups.len()),
            "A run takes 1 to {MAX_REPLACEMENTS} replacements and 1 to {MAX_GROUPS} players."
        );
        require!(self.groups.iter().all(|group| !group.is_empty()), "Each player needs a column.");
        let units_per_row = units / self.rows.len().max(1) as f64;
        if let Some(statistics) = model.statistics() {
            if Reducer::is_worthwhile(statistics, self.rows.len() * (self.n_replacements - 1)) {
                return reduced::run(self, statistics, units_per_row, job, take);
            }
        } else if let Some(model) = model.transformed() {
            return transformed::run(self, model, units_per_row, job, take);
        }
        match native::NativeModel::of(self, model, job) {
            Some(native) => native.run(units_per_row, job, take),
            None => black_box::run(self, model, units_per_row, job, take),
        }
    }
}

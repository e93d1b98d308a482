//! Finds rules whose rows have a high loss: subgroup discovery by sequential covering.
//!
//! A [beam] search over histograms finds the best rule, which is then [simplified](simplify). Its
//! rows are set aside before the next search, so the next rule must be weak on other rows. A rule
//! costs a few dozen passes over parts of the binned table.
//!
//! The rules are only candidates. Whether they hold is for other rows to tell.

mod beam;
mod conditions;
mod simplify;
mod sums;

use self::sums::Sums;
use crate::data::matrix::Rows;
use crate::rule::{Kind, Rule};
use crate::runtime::job::Job;
use crate::surrogate::fit::Binned;
use crate::{Result, require};

/// The bins of a numeric column. A rule's thresholds are later placed among the values themselves.
const BINS: usize = 64;

/// The rows to search.
#[derive(Clone, Copy)]
pub struct SliceData<'a> {
    /// The rows.
    pub rows: Rows<'a>,
    /// The kind of each column.
    pub kinds: &'a [Kind],
    /// Each column's group. A rule has at most one condition on a group.
    pub groups: &'a [usize],
    /// Each row's loss less the mean loss, in standard deviations.
    pub excesses: &'a [f64],
    /// Each row's weight, with a mean of about 1.
    pub weights: &'a [f64],
}

/// The limits on a rule.
#[derive(Clone, Copy)]
pub struct SliceLimits {
    /// The most conditions.
    pub max_conditions: usize,
    /// The fewest rows that it covers, besides those of earlier rules.
    pub min_rows: usize,
}

/// What all steps of a search read.
struct Search<'a> {
    data: SliceData<'a>,
    limits: SliceLimits,
    binned: Binned<'a>,
    /// The sums of each row alone.
    terms: Vec<Sums>,
}

/// Gives `wants_more` one rule after another, until it declines or no rule is left.
pub fn find_slices(
    data: SliceData<'_>,
    limits: SliceLimits,
    job: &Job,
    mut wants_more: impl FnMut(&Rule) -> Result<bool>,
) -> Result<()> {
    let (count, width) = (data.rows.len(), data.rows.width());
    require!(count <= u32::MAX as usize, "A table can have at most 2^32 - 1 rows here.");
    require!(
        [data.kinds.len(), data.groups.len()] == [width; 2]
            && [data.excesses.len(), data.weights.len()] == [count; 2],
        "The rows, their losses and their weights do not match."
    );
    let binned = job.watched(|watch| Binned::new(data.rows, data.kinds, BINS, Some(watch)))?;
    let terms = data.excesses.iter().zip(data.weights).map(|(&e, &w)| Sums::of_row(e, w)).collect();
    let search = Search { data, limits, binned, terms };
    let mut remaining: Vec<u32> = (0..count as u32).collect();
    loop {
        let found = job.watched(|watch| {
            let rule = search.best_rule(&remaining, watch).filter(|_| !watch.stopped())?;
            let (rule, covered) = search.simplified(&rule, &remaining);
            let others = (0..remaining.len()).filter(|&i| !covered.contains(i));
            remaining = others.map(|i| remaining[i]).collect();
            Some(rule)
        })?;
        match found {
            Some(rule) if wants_more(&rule)? => {}
            _ => return Ok(()),
        }
    }
}

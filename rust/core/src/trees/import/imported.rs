//! An imported ensemble with the target statistics that it reads, if any, as a function of columns.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::fold_pipeline::{Source, breakpoints, fold_pipeline};
use super::weighted_sum::{model, weighted_sum};
use crate::data::matrix::Rows;
use crate::models::link::Head;
use crate::models::model::Model;
use crate::trees::Ensemble;
use crate::trees::perturb::splits;
use crate::trees::statistics::{Category, Condition, Statistics, StatisticsModel};
use crate::{Result, require};

/// Trees on a table's columns and on statistics of those. A clone shares all its parts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Imported {
    trees: Arc<Ensemble>,
    statistics: Arc<Statistics>,
}

impl From<Ensemble> for Imported {
    fn from(trees: Ensemble) -> Self {
        let statistics = Statistics::none(trees.features());
        Self::new(trees, statistics)
    }
}

impl Imported {
    /// Takes trees that read the features of `statistics`.
    pub fn new(trees: Ensemble, statistics: Statistics) -> Self {
        Self { trees: trees.into(), statistics: statistics.into() }
    }

    /// The trees.
    pub fn trees(&self) -> &Ensemble {
        &self.trees
    }

    /// The number of columns that it reads.
    pub fn columns(&self) -> usize {
        self.statistics.columns()
    }

    /// The model that applies `head` to the margins.
    pub fn model(&self, head: Head) -> Result<Arc<dyn Model + Send + Sync>> {
        let trees = model(&self.trees, head)?;
        Ok(match self.trees.features() == self.columns() {
            true => Arc::new(trees),
            false => Arc::new(StatisticsModel::new(self.statistics.clone(), trees)?),
        })
    }

    /// For each wanted column, the sorted values that a split separates from the previous `f64`.
    pub fn breakpoints(&self, wanted: &[bool]) -> Vec<Vec<f64>> {
        let conditions = self.statistics.combinations.iter().flat_map(|c| &c.conditions);
        let all = splits(self.trees.trees()).chain(conditions.map(|condition| &condition.split));
        breakpoints(all, wanted)
    }

    /// The same function of integers in some columns, which had to hold their digits' hashes.
    pub fn hash_integers(&self, integers: &[u32]) -> Result<Self> {
        let (old, columns) = (&*self.statistics, self.columns() as u32);
        let is_valid = old.integers.is_empty() && integers.iter().all(|&column| column < columns);
        require!(is_valid, "The integer columns do not fit the trees.");
        let mut sources: Vec<_> = (0..columns).map(Source::plain).collect();
        for (&column, feature) in integers.iter().zip(columns..) {
            sources[column as usize] = Source::plain(feature);
        }
        let start = Statistics { integers: integers.to_vec(), ..Statistics::none(old.columns) };
        self.appended_to(start, sources)
    }

    /// The same function and covers over `width` other columns, given the source of each of its own.
    pub fn fold_pipeline(&self, width: usize, mut sources: Vec<Source>) -> Result<Self> {
        require!(sources.len() == self.columns(), "Each feature needs a source.");
        require!(sources.iter().all(|s| (s.column() as usize) < width), "A source is no column.");
        let integers = self.statistics.integers.iter().map(|&column| &sources[column as usize]);
        require!(integers.clone().all(|s| s.table().is_none()), "Hashed integers must be plain.");
        let integers: Vec<_> = integers.map(Source::column).collect();
        sources.extend((width as u32..).take(integers.len()).map(Source::plain));
        let folded =
            self.appended_to(Statistics { integers, ..Statistics::none(width) }, sources)?;
        Ok(folded.as_plain_trees().unwrap_or(folded))
    }

    /// One function for weighted sums of several, each with a row of weights for each margin.
    pub fn weighted_sum(parts: &[(&Self, Rows<'_>)], intercepts: Vec<f64>) -> Result<Self> {
        let columns = parts.first().map_or(0, |(part, _)| part.columns());
        let all_integers = parts.iter().flat_map(|(part, _)| &part.statistics.integers);
        let mut all = Statistics::none(columns);
        all.integers.extend(all_integers);
        let features = all.features() + parts.iter().map(|p| p.0.statistics.count()).sum::<usize>();
        let (mut trees, mut next_integer) = (Vec::new(), columns as u32);
        for (part, _) in parts {
            require!(part.columns() == columns, "The weights do not fit the ensemble.");
            let integers = next_integer..next_integer + part.statistics.integers.len() as u32;
            next_integer = integers.end;
            trees.push(match features == columns {
                true => part.trees.clone(),
                false => {
                    let sources = (0..columns as u32).chain(integers).map(Source::plain).collect();
                    fold_pipeline(&part.trees, features, &part.append(&mut all, sources)?)?.into()
                }
            });
        }
        let parts: Vec<_> = trees.iter().zip(parts).map(|(trees, p)| (&**trees, p.1)).collect();
        Ok(Self::new(weighted_sum(&parts, intercepts)?, all))
    }

    fn appended_to(&self, mut statistics: Statistics, sources: Vec<Source>) -> Result<Self> {
        let sources = self.append(&mut statistics, sources)?;
        Ok(Self::new(fold_pipeline(&self.trees, statistics.features(), &sources)?, statistics))
    }

    /// Appends its statistics to `other`, among whose features its base features have these
    /// `sources`. Returns the sources of all its features.
    fn append(&self, other: &mut Statistics, mut sources: Vec<Source>) -> Result<Vec<Source>> {
        let (added, first_category) = (&*self.statistics, other.categories.len());
        sources.extend((other.features() as u32..).take(added.count()).map(Source::plain));
        for Category { feature, steps } in &added.categories {
            let source = &sources[*feature as usize];
            require!(steps.is_none() || source.table().is_none(), "A category is encoded twice.");
            let steps = source.table().or_else(|| steps.clone());
            other.categories.push(Category { feature: source.column(), steps });
        }
        for mut combination in added.combinations.iter().cloned() {
            combination.categories.iter_mut().for_each(|category| *category += first_category);
            for Condition { split, .. } in &mut combination.conditions {
                *split = sources[split.feature as usize].fold(split);
            }
            other.combinations.push(combination);
        }
        Ok(sources)
    }

    /// Trees that split on the levels themselves, if each statistic is of one tabulated category.
    fn as_plain_trees(&self) -> Option<Self> {
        let Statistics { columns, integers, categories, combinations } = &*self.statistics;
        if combinations.is_empty() || !integers.is_empty() {
            return None;
        }
        let mut sources: Vec<_> = (0..*columns as u32).map(Source::plain).collect();
        for combination in combinations {
            let ([category], []) = (&combination.categories[..], &combination.conditions[..])
            else {
                return None;
            };
            let Category { feature, steps } = &categories[*category];
            let (starts, hashes) = steps.as_ref()?;
            let bins: Vec<_> = hashes.iter().map(|&h| combination.table.bins([h as i32])).collect();
            for statistic in 0..combination.table.width() {
                let values: Vec<_> = bins.iter().map(|bins| f64::from(bins[statistic])).collect();
                sources.push(Source::steps(*feature, starts, &values).ok()?);
            }
        }
        fold_pipeline(&self.trees, *columns, &sources).ok().map(Self::from)
    }
}

//! Explainable boosting: additive models with pairs (GA²M; Lou et al. 2013), fitted by boosting.

mod bags;
mod booster;
mod histogram;
mod learners;
mod loss;
mod model;
mod pairs;
mod step;
mod summary;
mod training;

use fearless_simd::Level;
use rayon::prelude::*;

use self::booster::{Booster, Term};
use self::histogram::Grid;
use self::loss::{Logistic, Margins, Softmax, SquaredError, Tweedie};
pub use self::model::{AdditiveModel, Axis, TermTable};
use self::pairs::PairAxis;
use self::step::TermKind;
pub use self::summary::TermStatistics;
pub use self::training::Outcomes;
use self::training::TrainingRows;
use crate::data::matrix::Rows;
use crate::rule::Kind;
use crate::runtime::job::{Job, Watch};
use crate::surrogate::fit::{Binned, Coding};
use crate::{Result, require};

/// Pairs are chosen among this many features at most: those that gained most on their own.
const MAX_PAIRED_FEATURES: usize = 128;

/// The shares of the progress bar: for the features, for ranking pairs, and for all terms together.
const STAGE_PROGRESS: [f64; 3] = [0.25, 0.1, 0.65];

/// What is minimised.
#[derive(Clone, Copy, Debug)]
pub enum Loss {
    /// Squared error.
    SquaredError,
    /// The Tweedie deviance of a power from 1 (Poisson) to 2 (gamma), with a log link.
    Tweedie(f64),
    /// The log loss of this many classes.
    Classes(usize),
}

/// Which pairs the model gets.
#[derive(Clone, Debug)]
pub enum Pairs {
    /// Up to this many, chosen from the data.
    Best(usize),
    /// These.
    Given(Vec<[usize; 2]>),
}

/// The options of a fit.
#[derive(Clone, Debug)]
pub struct Options {
    /// The loss.
    pub loss: Loss,
    /// The pairs.
    pub pairs: Pairs,
    /// For each feature, 1 if its shape must rise, −1 if it must fall, and otherwise 0.
    pub monotone: Vec<i8>,
    /// The maximum number of bins of a numeric feature.
    pub max_bins: usize,
    /// The maximum number of rounds of each stage.
    pub max_rounds: usize,
    /// Decides the folds.
    pub seed: u64,
}

/// A fitted model, with a term for each feature and then its pairs.
pub struct Fitted {
    /// The model.
    pub model: AdditiveModel,
    /// For each term.
    pub statistics: Vec<TermStatistics>,
    /// The rounds of each stage.
    pub rounds: Vec<usize>,
}

/// Fits a model. It reports one unit of progress.
pub fn fit(
    rows: Rows<'_>,
    kinds: &[Kind],
    outcomes: Outcomes<'_>,
    options: &Options,
    job: &Job,
) -> Result<Fitted> {
    let lengths = [Some(outcomes.targets), Some(outcomes.weights), outcomes.offsets];
    let is_pair = |&[a, b]: &[usize; 2]| a != b && a.max(b) < rows.width();
    require!(
        (1..=u32::MAX as usize).contains(&rows.len())
            && lengths.iter().flatten().all(|values| values.len() == rows.len())
            && [kinds.len(), options.monotone.len()] == [rows.width(); 2]
            && !matches!(&options.pairs, Pairs::Given(pairs) if !pairs.iter().all(is_pair)),
        "The rows, their outcomes and the options do not match."
    );
    let has_one_margin = !matches!(options.loss, Loss::Classes(3..));
    let is_free = options.monotone.iter().all(|&sign| sign == 0);
    require!(has_one_margin || is_free, "Monotone constraints need a single margin.");
    let simd = job.simd();
    job.watched(|watch| {
        let binned = Binned::new(rows, kinds, options.max_bins, Some(watch));
        let rows = &TrainingRows::new(rows, &binned, outcomes, options.seed);
        let fit = Fit { rows, codings: &binned.codings, options, simd, watch };
        match options.loss {
            Loss::SquaredError => {
                let (margins, intercept, unit) = SquaredError::start(rows);
                fit.run(margins, vec![intercept], unit)
            }
            Loss::Tweedie(power) => {
                let (margins, intercept) = Tweedie::start(rows, power);
                fit.run(margins, vec![intercept], 1.0)
            }
            Loss::Classes(..=2) => {
                let (margins, intercept) = Logistic::start(rows);
                fit.run(margins, vec![intercept], 1.0)
            }
            Loss::Classes(classes) => {
                let (margins, intercepts) = Softmax::start(rows, classes);
                fit.run(margins, intercepts, 1.0)
            }
        }
    })
}

struct Fit<'a> {
    rows: &'a TrainingRows,
    codings: &'a [Coding],
    options: &'a Options,
    simd: Level,
    watch: &'a Watch,
}

impl Fit<'_> {
    fn run(&self, margins: impl Margins, mut intercepts: Vec<f64>, unit: f64) -> Fitted {
        let Self { rows, codings, options, .. } = *self;
        let (features, outputs) = (codings.len(), intercepts.len());
        let is_category = |feature: usize| matches!(codings[feature], Coding::Levels { .. });
        let main = |feature: usize| {
            let grid = Grid::of_feature(&rows.columns[feature], codings[feature].bins() + 1);
            let numeric = TermKind::Numeric(options.monotone[feature].into());
            Term::new(
                grid,
                if is_category(feature) { TermKind::Category } else { numeric },
                outputs,
            )
        };
        let mut terms: Vec<_> = (0..features).map(main).collect();
        let mut booster = Booster::new(margins, outputs, rows, self.simd, self.watch);
        let mut rounds = vec![booster.boost(&mut terms, options.max_rounds, STAGE_PROGRESS[0])];

        let pair_axis = |(feature, term): (usize, &Term<'_>)| {
            let scores = is_category(feature).then(|| &term.scores[0][..]);
            PairAxis::new(&rows.columns[feature], term.grid.len(), scores)
        };
        let pair_axes: Vec<_> = terms.par_iter().enumerate().map(pair_axis).collect();
        let grid = |pair: &[usize; 2]| {
            let axes = pair.map(|feature| &pair_axes[feature]);
            let grid = Grid::of_pair(axes.map(|axis| &axis.column[..]), axes.map(|axis| axis.len));
            (grid, TermKind::Pair(pair.map(is_category)))
        };
        let pairs = match &options.pairs {
            Pairs::Given(given) => given.clone(),
            Pairs::Best(0) => Vec::new(),
            &Pairs::Best(count) => {
                let candidates = self.candidates(&terms, &pair_axes);
                let grids: Vec<_> = candidates.iter().map(grid).collect();
                let gains = booster.gains(&grids, STAGE_PROGRESS[1]);
                let mut ranked: Vec<_> = gains.into_iter().zip(candidates).collect();
                ranked.retain(|&(gain, _)| gain > 0.0);
                ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
                ranked.iter().take(count).map(|&(_, pair)| pair).collect()
            }
        };
        if !pairs.is_empty() {
            terms.extend(pairs.iter().map(grid).map(|(grid, kind)| Term::new(grid, kind, outputs)));
            rounds.push(booster.boost(&mut terms, options.max_rounds, STAGE_PROGRESS[2]));
        }

        let main_axes = (0..features).map(|feature| {
            vec![Axis { feature, of_bin: (0..=codings[feature].bins() as u8).collect() }]
        });
        let axis = |feature: usize| Axis { feature, of_bin: pair_axes[feature].of_bin.clone() };
        let axes = main_axes.chain(pairs.iter().map(|pair| pair.map(axis).into()));
        let evidence = booster.evidence(&terms);
        let summarise = |((term, axes), evidence): (_, Vec<_>)| {
            summary::summarise(term, axes, &rows.weights, &evidence, unit, &mut intercepts)
        };
        let (terms, statistics) = terms.iter().zip(axes).zip(evidence).map(summarise).unzip();
        let model = AdditiveModel { codings: codings.to_vec(), intercepts, terms };
        Fitted { model, statistics, rounds }
    }

    /// The pairs to rank. A pair could reverse a monotone feature, so it has none.
    fn candidates(&self, terms: &[Term<'_>], axes: &[PairAxis]) -> Vec<[usize; 2]> {
        let is_free =
            |&feature: &usize| self.options.monotone[feature] == 0 && axes[feature].len > 1;
        let mut free: Vec<_> = (0..terms.len()).filter(is_free).collect();
        free.sort_by(|&a, &b| terms[b].gain.total_cmp(&terms[a].gain));
        free.truncate(MAX_PAIRED_FEATURES);
        let all = free.iter().flat_map(|&a| free.iter().map(move |&b| [a, b]));
        all.filter(|[a, b]| a < b).collect()
    }
}

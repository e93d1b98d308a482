//! Explainable boosting.

/// Explainable boosting.
#[pyo3::pymodule(submodule)]
pub mod boosting {
    use numpy::{PyArray1, PyArrayMethods};
    use pyo3::prelude::*;
    use whyfast_core::boosting::{self, Axis, Loss, Options, Outcomes, Pairs, TermTable};
    use whyfast_core::surrogate::fit::{Coding, MAX_BINS};

    use crate::arrays::{PyMatrix, Table, Vector, rows, to_numpy};
    use crate::errors::raise;
    use crate::job::PyJob;
    use crate::rule::kinds;
    use crate::tables::PySource;

    type Floats<'py> = Bound<'py, PyArray1<f64>>;
    /// Whether a feature is categorical, and its levels that have a bin or else its cuts.
    type PlainCoding = (bool, Vec<f64>);
    /// A feature, and the position of each of its bins.
    type PlainAxis = (usize, Vec<u8>);
    /// A term's axes, scores, standard errors and shares.
    type PlainTerm<'py> = (Vec<PlainAxis>, [Floats<'py>; 3]);
    /// The bins, the intercepts, the terms and the rounds of each stage.
    type PlainFit<'py> = (Vec<PlainCoding>, Vec<f64>, Vec<PlainTerm<'py>>, Vec<usize>);

    #[derive(FromPyObject)]
    enum PlainPairs {
        Best(usize),
        Given(Vec<[usize; 2]>),
    }

    /// Fits the log loss if there are classes, else a Tweedie deviance; power 0 is squared error.
    #[pyfunction]
    #[pyo3(signature = (table, columns, targets, weights, offsets, job, *, classes, power, pairs, monotone, max_bins, max_rounds, seed))]
    #[expect(clippy::too_many_arguments, reason = "Python's keywords")]
    fn fit<'py>(
        table: Table<'py>,
        columns: Bound<'py, PyAny>,
        targets: Vector<'py>,
        weights: Vector<'py>,
        offsets: Option<Vector<'py>>,
        job: &PyJob,
        classes: usize,
        power: f64,
        pairs: PlainPairs,
        monotone: Vec<i8>,
        max_bins: usize,
        max_rounds: usize,
        seed: u64,
    ) -> PyResult<PlainFit<'py>> {
        let (py, rows, kinds) = (columns.py(), rows(&table)?, kinds(&columns)?);
        let offsets = offsets.as_ref().map(|offsets| offsets.as_slice()).transpose()?;
        let outcomes =
            Outcomes { targets: targets.as_slice()?, weights: weights.as_slice()?, offsets };
        let loss = match (classes, power) {
            (0, 0.0) => Loss::SquaredError,
            (0, _) => Loss::Tweedie(power),
            _ => Loss::Classes(classes),
        };
        let pairs = match pairs {
            PlainPairs::Best(count) => Pairs::Best(count),
            PlainPairs::Given(pairs) => Pairs::Given(pairs),
        };
        let options = Options { loss, pairs, monotone, max_bins, max_rounds, seed };
        let fitted = job.run(py, |job| boosting::fit(rows, &kinds, outcomes, &options, job))?;
        let codings = fitted.model.codings().iter().map(|coding| match coding {
            Coding::Edges(edges) => (false, edges[..coding.bins() - 1].to_vec()),
            Coding::Levels { level_of, .. } => (true, level_of.iter().map(|&l| l.into()).collect()),
        });
        let terms =
            fitted.model.terms().iter().zip(&fitted.statistics).map(|(term, statistics)| {
                let axes =
                    term.axes.iter().map(|axis| (axis.feature, axis.of_bin.clone())).collect();
                let arrays = [&term.scores, &statistics.standard_errors, &statistics.shares];
                (axes, arrays.map(|values| PyArray1::from_slice(py, values)))
            });
        Ok((codings.collect(), fitted.model.intercepts().to_vec(), terms.collect(), fitted.rounds))
    }

    /// A fitted model's tables.
    #[pyclass(module = "whyfast._core.boosting", frozen)]
    struct AdditiveModel(boosting::AdditiveModel);

    #[pymethods]
    impl AdditiveModel {
        #[new]
        fn new(
            codings: Vec<PlainCoding>,
            intercepts: Vec<f64>,
            terms: Vec<(Vec<PlainAxis>, Vector<'_>)>,
        ) -> PyResult<Self> {
            let coding = |(is_category, mut values): PlainCoding| {
                values.truncate(MAX_BINS - 1);
                if !is_category {
                    return Coding::from_cuts(values);
                }
                let codes: Vec<_> = values.iter().map(|&code| code as u32).collect();
                let levels = codes.iter().max().map_or(0, |&code| code as usize + 1);
                Coding::from_levels(codes, levels)
            };
            let term = |(axes, scores): (Vec<PlainAxis>, Vector<'_>)| {
                let axes = axes.into_iter().map(|(feature, of_bin)| Axis { feature, of_bin });
                Ok(TermTable { axes: axes.collect(), scores: scores.to_vec()? })
            };
            let terms = terms.into_iter().map(term).collect::<PyResult<_>>()?;
            let codings = codings.into_iter().map(coding).collect();
            boosting::AdditiveModel::new(codings, intercepts, terms).map(Self).map_err(raise)
        }

        /// Each row's sum of scores for each output, or the scores of each term.
        fn scores<'py>(
            &self,
            rows: &PySource,
            job: Bound<'py, PyJob>,
            by_term: bool,
        ) -> PyResult<PyMatrix<'py>> {
            let rows = rows.get();
            let scores = job.get().run(job.py(), |job| self.0.scores(rows, by_term, job))?;
            to_numpy(job.py(), scores)
        }
    }
}

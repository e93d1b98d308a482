//! Shift, monotonicity, stability and the association of columns.

/// Shift, monotonicity, stability and the association of columns.
#[pyo3::pymodule(submodule)]
pub mod review {
    use numpy::prelude::*;
    use numpy::{PyArray1, PyReadonlyArray1, PyReadwriteArray2};
    use pyo3::prelude::*;
    use whyfast_core::data::players::Players;
    use whyfast_core::effects::partial_dependence::Sweep;
    use whyfast_core::review::monotonicity::{self, Moves, proof};
    use whyfast_core::review::shift::{self, PairedValues, Weighted};
    use whyfast_core::review::stability::{self, Agreement, Spread};
    use whyfast_core::review::{association, histogram};

    use crate::arrays::{PyMatrix, Table, Vector, rows, to_numpy};
    use crate::errors::raise;
    use crate::job::PyJob;
    use crate::model::PyModel;
    use crate::reasons::direction_of;
    use crate::tables::PySource;

    type Flat<'py, T = f64> = Bound<'py, PyArray1<T>>;
    /// The shares, the overlap and the swaps of an `Agreement`.
    type Compared<'py> = (Flat<'py>, Flat<'py>, Vec<([i32; 2], f64)>);

    /// Each current and each reference row's mean values over its pairs, and the pairs' squares.
    #[pyfunction]
    fn paired_values<'py>(
        model: &PyModel,
        tables: [(Table<'py>, Vector<'py>); 2],
        players: Vec<usize>,
        rounds: u64,
        seed: u64,
        job: &PyJob,
    ) -> PyResult<(PyMatrix<'py>, PyMatrix<'py>, Flat<'py>)> {
        let (py, players) = (tables[0].0.py(), Players::new(players).map_err(raise)?);
        let weighted = |side: usize| -> PyResult<_> {
            Ok(Weighted { rows: rows(&tables[side].0)?, weights: tables[side].1.as_slice()? })
        };
        let tables = [weighted(0)?, weighted(1)?];
        let PairedValues { by_row: [current, reference], pair_squares } = job.run(py, |job| {
            shift::paired_values(model.get(), tables, &players, (rounds, seed), job)
        })?;
        Ok((to_numpy(py, current)?, to_numpy(py, reference)?, pair_squares.into_pyarray(py)))
    }

    /// Each column's mean, and the second to fourth power sums of its weighted, centred values.
    #[pyfunction]
    fn moments<'py>(
        values: Table<'py>,
        weights: Vector<'py>,
        job: &PyJob,
    ) -> PyResult<PyMatrix<'py>> {
        let (py, values, weights) = (values.py(), rows(&values)?, weights.as_slice()?);
        to_numpy(py, job.run(py, |job| shift::moments(values, weights, job))?)
    }

    /// The estimated cycles of TreeSHAP and of one prediction, if the model ends in trees.
    #[pyfunction]
    fn tree_shap_cycles(
        py: Python<'_>,
        model: &PyModel,
        rows: usize,
        background: usize,
        job: &PyJob,
    ) -> PyResult<Option<(f64, f64)>> {
        job.run(py, |job| shift::tree_shap_cycles(model.get(), rows, background, job))
    }

    /// For each column, the weight in each bin and then of missing values, and the weighted sum.
    #[pyfunction]
    fn histograms<'py>(
        table: &PySource,
        cuts: Vec<Vector<'py>>,
        weights: Vector<'py>,
        job: &PyJob,
    ) -> PyResult<Vec<(Flat<'py>, f64)>> {
        let cuts = cuts.iter().map(|cuts| cuts.to_vec()).collect::<Result<Vec<_>, _>>()?;
        let (py, table, weights) = (weights.py(), table.get(), weights.as_slice()?);
        let counted = job.run(py, |job| histogram::histograms(table, &cuts, weights, job))?;
        Ok(counted.into_iter().map(|each| (each.weights.into_pyarray(py), each.sum)).collect())
    }

    /// Adds a model's values to the running means and squares. Returns its reasons and importances.
    #[pyfunction]
    fn add_model<'py>(
        values: Table<'py>,
        weights: Vector<'py>,
        top: usize,
        sign: i8,
        spread: (usize, PyReadwriteArray2<'py, f64>, PyReadwriteArray2<'py, f64>),
        job: &PyJob,
    ) -> PyResult<(Flat<'py, i32>, Flat<'py>)> {
        let (models, mut means, mut squares) = spread;
        let spread =
            Spread { models, means: means.as_slice_mut()?, squares: squares.as_slice_mut()? };
        let (py, values, weights) = (values.py(), rows(&values)?, weights.as_slice()?);
        let ranks = (top, direction_of(sign));
        let (reasons, sizes) =
            job.run(py, |job| stability::add_model(values, weights, ranks, spread, job))?;
        Ok((reasons.into_pyarray(py), sizes.into_pyarray(py)))
    }

    /// The agreement of the reasons that `add_model` gave.
    #[pyfunction]
    fn compare_reasons<'py>(
        reasons: Vec<PyReadonlyArray1<'py, i32>>,
        top: usize,
        weights: Vector<'py>,
        job: &PyJob,
    ) -> PyResult<Compared<'py>> {
        let reasons =
            reasons.iter().map(|array| array.as_slice()).collect::<Result<Vec<_>, _>>()?;
        let (py, weights) = (weights.py(), weights.as_slice()?);
        let Agreement { shares, overlap, swaps } =
            job.run(py, |job| stability::compare(&reasons, top, weights, job))?;
        Ok((shares.into_pyarray(py), overlap.into_pyarray(py), swaps.into_iter().collect()))
    }

    /// The association of each pair of binned columns.
    #[pyfunction]
    fn associations<'py>(
        py: Python<'py>,
        columns: Vec<PyReadonlyArray1<'py, u8>>,
        weights: Option<Vector<'py>>,
        job: &PyJob,
    ) -> PyResult<PyMatrix<'py>> {
        let columns =
            columns.iter().map(|codes| codes.as_slice()).collect::<Result<Vec<_>, _>>()?;
        let weights = weights.as_ref().map(|weights| weights.as_slice()).transpose()?;
        to_numpy(py, job.run(py, |job| association::associations(&columns, weights, job))?)
    }

    /// The sets of 0/1 columns that exclude one another.
    #[pyfunction]
    fn one_hot_sets(table: Table<'_>, job: &PyJob) -> PyResult<Vec<Vec<usize>>> {
        let rows = rows(&table)?;
        job.run(table.py(), |job| association::one_hot_sets(rows, job))
    }

    /// For each sweep, the sizes (rows × 2) and the points (rows × 2 × 2) of falls and rises.
    #[pyfunction]
    fn largest_moves<'py>(
        model: &PyModel,
        table: Table<'py>,
        sweeps: Vec<(Vec<usize>, Table<'py>)>,
        job: &PyJob,
    ) -> PyResult<Vec<(Flat<'py>, Flat<'py, u32>)>> {
        let (py, table) = (table.py(), rows(&table)?);
        let sweeps = sweeps
            .iter()
            .map(|(columns, points)| Ok(Sweep { columns, points: rows(points)?, weights: None }));
        let sweeps = sweeps.collect::<PyResult<Vec<_>>>()?;
        let found =
            job.run(py, |job| monotonicity::largest_moves(model.get(), table, &sweeps, job))?;
        let arrays = |moves: Vec<Moves>| {
            let each = || moves.iter().flatten();
            let points = each().flat_map(|each| each.points);
            (PyArray1::from_iter(py, each().map(|each| each.size)), PyArray1::from_iter(py, points))
        };
        Ok(found.into_iter().map(arrays).collect())
    }

    /// Each column's thresholds, if the model is made of trees on its columns.
    #[pyfunction]
    fn thresholds<'py>(py: Python<'py>, model: &PyModel) -> Option<Vec<Flat<'py>>> {
        let by_column = py.detach(|| monotonicity::thresholds::thresholds(model.get()))?;
        Some(by_column.into_iter().map(|array| array.into_pyarray(py)).collect())
    }

    /// Whether each row is known to be the same to the model as the one before, in one column.
    #[pyfunction]
    fn repeats(
        model: &PyModel,
        column: usize,
        table: Table<'_>,
        job: &PyJob,
    ) -> PyResult<Vec<bool>> {
        let rows = rows(&table)?;
        job.run(table.py(), |job| monotonicity::thresholds::repeats(model.get(), column, rows, job))
    }

    /// Whether the first output may fall, and may rise, for any row as a column takes these points.
    #[pyfunction]
    fn trend(model: &PyModel, column: usize, points: Vector<'_>) -> PyResult<proof::Trend> {
        let values = points.as_slice()?;
        Ok(points.py().detach(|| proof::trends(model.get(), column, values)[0]))
    }

    /// Whether the model's margins are affine in a column.
    #[pyfunction]
    fn is_affine(model: &PyModel, column: usize) -> bool {
        proof::is_affine(model.get(), column)
    }
}

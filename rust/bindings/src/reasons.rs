//! Each row's strongest features.

use whyfast_core::reasons::Direction;

/// Any direction for a sign of 0, and otherwise that of the sign.
pub fn direction_of(sign: i8) -> Direction {
    match sign {
        0 => Direction::Any,
        1.. => Direction::Up,
        _ => Direction::Down,
    }
}

/// Each row's strongest features.
#[pyo3::pymodule(submodule)]
pub mod reasons {
    use numpy::ndarray::Array2;
    use numpy::prelude::*;
    use numpy::{Element, PyArray2};
    use pyo3::prelude::*;
    use whyfast_core::reasons;

    use crate::arrays::{PyMatrix, Table, rows};
    use crate::errors::{InputError, raise};

    /// Positions, values, standard errors and ties, each (n, count).
    type Ranked<'py> =
        (Bound<'py, PyArray2<isize>>, PyMatrix<'py>, PyMatrix<'py>, Bound<'py, PyArray2<bool>>);

    /// Ranks by size if `sign` is 0, and otherwise by value times `sign`. `errors` has any strides.
    #[pyfunction]
    fn rank<'py>(
        values: Table<'py>,
        errors: Table<'py>,
        count: usize,
        sign: i8,
    ) -> PyResult<Ranked<'py>> {
        if errors.shape() != values.shape() {
            return Err(InputError::new_err("Expected a standard error for each value."));
        }
        let direction = super::direction_of(sign);
        let (py, rows, errors) = (values.py(), rows(&values)?, errors.as_array());
        let error = |row, feature| errors[[row, feature]];
        let ranking = reasons::rank(rows, error, count, direction).map_err(raise)?;
        let shape = [rows.len(), count];
        Ok((
            matrix(py, shape, ranking.positions),
            matrix(py, shape, ranking.values),
            matrix(py, shape, ranking.errors),
            matrix(py, shape, ranking.tied),
        ))
    }

    fn matrix<T: Element>(
        py: Python<'_>,
        shape: [usize; 2],
        cells: Vec<T>,
    ) -> Bound<'_, PyArray2<T>> {
        Array2::from_shape_vec(shape, cells).expect("each row has its reasons").into_pyarray(py)
    }
}

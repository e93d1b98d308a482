//! Functions of one column, which represent a Pipeline's transformers.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::data::matrix::{Distinct, Rows};
use crate::{Error, Result, require};

/// With fewer rows, the fixed cost of a call outweighs that of its rows.
const MIN_PACKED_ROWS: usize = 1024;

/// A column, cut into intervals.
#[derive(Clone, Debug)]
pub struct Intervals {
    /// The column.
    pub column: usize,
    /// The first value of each interval, ascending. The first interval also takes all lower values.
    pub starts: Vec<f64>,
}

impl Intervals {
    /// The number of intervals, with a last one for NaN.
    pub fn count(&self) -> usize {
        self.starts.len() + 1
    }

    /// The index of a row's interval.
    #[inline]
    pub fn of_row(&self, row: &[f64]) -> usize {
        self.index_of(row[self.column])
    }

    /// The index of a value's interval.
    #[inline]
    pub fn index_of(&self, value: f64) -> usize {
        // A category's code is the index of its interval.
        let code = value as u32 as usize;
        if self.starts.get(code) == Some(&value) {
            return code;
        }
        let count = self.starts.partition_point(|&start| start <= value);
        if value.is_nan() { self.starts.len() } else { count.saturating_sub(1) }
    }
}

/// Returns the values of each curve for each row. It is only called on the job's calling thread.
pub type CurveFunction = Arc<dyn Fn(Rows<'_>) -> Result<Vec<f64>> + Send + Sync>;

/// Arbitrary functions of single columns, computed by a callback.
#[derive(Clone)]
pub struct Curves {
    /// The column of each.
    pub columns: Vec<usize>,
    /// Their values.
    pub function: CurveFunction,
}

impl Curves {
    /// Returns `outputs` values for each row and curve.
    ///
    /// Methods build their rows from few distinct values, so each of those is computed once.
    pub fn evaluate(&self, rows: Rows<'_>, outputs: usize) -> Result<Vec<f64>> {
        if rows.len() < MIN_PACKED_ROWS {
            return self.call(rows, outputs);
        }
        let mut by_column = BTreeMap::new();
        for &column in &self.columns {
            let distinct = || Distinct::of(rows.select_columns(&[column]).view());
            if 2 * by_column.entry(column).or_insert_with(distinct).firsts.len() > rows.len() {
                return self.call(rows, outputs);
            }
        }
        // Row i holds the ith distinct value of every column.
        let count = by_column.values().map(|distinct| distinct.firsts.len()).max().unwrap_or(0);
        let mut packed = rows.select(0..count);
        for (&column, Distinct { firsts, .. }) in &by_column {
            for (index, &first) in firsts.iter().enumerate() {
                packed.row_mut(index)[column] = rows.row(first)[column];
            }
        }
        let (found, width) = (self.call(packed.view(), outputs)?, self.columns.len() * outputs);
        let mut values = vec![0.0; rows.len() * width];
        for cell in 0..width {
            let inverse = &by_column[&self.columns[cell / outputs]].inverse;
            let each = values[cell..].iter_mut().step_by(width).zip(inverse);
            each.for_each(|(value, index)| *value = found[index * width + cell]);
        }
        Ok(values)
    }

    fn call(&self, rows: Rows<'_>, outputs: usize) -> Result<Vec<f64>> {
        let values = (self.function)(rows)?;
        let expected = rows.len() * self.columns.len() * outputs;
        require!(values.len() == expected, "The curves have the wrong shape.");
        Ok(values)
    }
}

/// The error for rows whose terms have no finite sum.
pub(crate) fn not_finite() -> Error {
    let message = "The rows hold NaN or infinity, which the model cannot take. Impute them, or \
                   pass the Pipeline that does.";
    Error::Input(message.into())
}

//! A transform made of blocks, which remembers the features of the values that it has seen.
//!
//! Methods build their rows from few distinct values: grid points, shuffles, a background. A feature
//! of one input is therefore computed once for each value, and then looked up. Where most values
//! are new, a block is called on the rows themselves.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::data::matrix::{Distinct, Matrix, Rows};
use crate::models::model::Model;
use crate::runtime::batching::BATCH_CELLS;
use crate::runtime::job::Job;
use crate::{Result, require};

/// The fixed cost of calling a step, in rows.
const CALL_ROWS: usize = 1024;
/// The values and features that all blocks remember together: about 64 MB.
const CACHE_ENTRIES: usize = 1 << 21;
/// The number of features that one worker writes at a time.
const TASK_CELLS: usize = 1 << 15;

/// A function from some inputs to some features.
pub struct Part {
    /// The columns that it reads.
    pub inputs: Vec<usize>,
    /// The features that it returns.
    pub features: Vec<usize>,
    /// The function.
    pub function: Arc<dyn Model + Send + Sync>,
}

/// A block, divided into features that can be remembered and features that cannot.
pub struct Columnwise {
    /// The features of one input each. It reads all of the block's inputs.
    pub single: Part,
    /// The input of each of those features.
    pub sources: Vec<usize>,
    /// The features of several inputs, if there are any.
    pub derived: Option<Part>,
    /// For dependencies that were found by trial: a function of the block's inputs that is 1 where
    /// they hold, and the number of rows that it transforms for each row.
    pub check: Option<(Arc<dyn Model + Send + Sync>, usize)>,
}

/// Some steps that are called together.
pub struct Block {
    whole: Part,
    columnwise: Option<Columnwise>,
    cache: Mutex<Cache>,
}

/// Blocks that together give each feature once.
pub struct Blocks {
    inputs: usize,
    features: usize,
    blocks: Vec<Block>,
}

#[derive(Default)]
struct Cache {
    /// For each of the block's inputs, each value's range of `entries`.
    ranges: Vec<FxHashMap<u64, (u32, u32)>>,
    /// Features and their values. Zeros are left out, as they fill most of an encoder's output.
    entries: Vec<(usize, f64)>,
    /// The rows that may be spent on new values: half of those that were transformed directly.
    budget: usize,
    /// Whether some values contradicted the dependencies.
    is_refuted: bool,
}

impl Part {
    fn fits(&self, inputs: usize, features: usize) -> bool {
        (self.function.inputs(), self.function.outputs())
            == (self.inputs.len(), self.features.len())
            && self.inputs.iter().all(|&input| input < inputs)
            && self.features.iter().all(|&feature| feature < features)
    }

    /// Writes the part's features of all rows. Rows that agree in its inputs are computed once.
    fn write(&self, rows: Rows<'_>, features: &mut Matrix, job: &Job) -> Result<()> {
        let mut arguments = rows.select_columns(&self.inputs);
        let Distinct { firsts, inverse } = Distinct::of(arguments.view());
        if firsts.len() < rows.len() {
            arguments = arguments.view().select(firsts);
        }
        let values = call(&*self.function, arguments, job)?;
        for (row, &index) in inverse.iter().enumerate() {
            let (row, values) = (features.row_mut(row), values.row(index));
            self.features.iter().zip(values).for_each(|(&feature, &value)| row[feature] = value);
        }
        Ok(())
    }
}

/// Calls a function on one batch, without counting it as rows of the user's model.
fn call(function: &dyn Model, rows: Matrix, job: &Job) -> Result<Matrix> {
    let values = match function.prefers_columns() {
        true => function.predict_columns(rows.view().transposed(), job)?,
        false => function.predict(rows, job)?,
    };
    Ok(Matrix::new(values, function.outputs()))
}

impl Block {
    /// A block that is always called, unless `columnwise` divides it.
    pub fn new(whole: Part, columnwise: Option<Columnwise>) -> Self {
        let ranges = vec![FxHashMap::default(); whole.inputs.len()];
        let cache = Cache { ranges, budget: 2 * CALL_ROWS, ..Cache::default() };
        Self { whole, columnwise, cache: Mutex::new(cache) }
    }

    fn fits(&self, inputs: usize, features: usize) -> bool {
        let divides = |Columnwise { single, sources, derived, check }: &Columnwise| {
            single.fits(inputs, features)
                && single.inputs == self.whole.inputs
                && sources.len() == single.features.len()
                && sources.iter().all(|source| single.inputs.contains(source))
                && derived.iter().all(|part| part.fits(inputs, features))
                && check.iter().all(|(function, _)| function.inputs() == single.inputs.len())
        };
        self.whole.fits(inputs, features) && self.columnwise.iter().all(divides)
    }

    fn write(&self, rows: Rows, features: &mut Matrix, capacity: usize, job: &Job) -> Result<()> {
        // A second thread, or a child that was forked during a call, does without the cache.
        if let (Some(columnwise), Ok(mut cache)) = (&self.columnwise, self.cache.try_lock())
            && !cache.is_refuted
        {
            let inputs = &self.whole.inputs;
            if cache.write(inputs, rows, features, job)
                || cache.extend(columnwise, rows, capacity, job)?
                    && cache.write(inputs, rows, features, job)
            {
                return columnwise.derived.iter().try_for_each(|p| p.write(rows, features, job));
            }
        }
        self.whole.write(rows, features, job)
    }
}

/// A value's bits, mixed, since those of round numbers end in zeros.
#[inline]
fn key(value: f64) -> u64 {
    value.to_bits() ^ value.to_bits() >> 32
}

impl Cache {
    /// Writes the features of the rows over zeros. Returns whether all their values were known.
    fn write(&self, inputs: &[usize], rows: Rows<'_>, features: &mut Matrix, job: &Job) -> bool {
        let (width, is_known) = (features.view().width(), AtomicBool::new(true));
        let size = TASK_CELLS.div_ceil(width.max(inputs.len()));
        let write = |(rows, features): (&[f64], &mut [f64]), row_width: usize| {
            for (&input, ranges) in inputs.iter().zip(&self.ranges) {
                let values = Rows::new(rows, row_width).column(input);
                for (value, row) in values.zip(features.chunks_exact_mut(width)) {
                    let Some(&(start, end)) = ranges.get(&key(value)) else {
                        return is_known.store(false, Relaxed);
                    };
                    let entries = &self.entries[start as usize..end as usize];
                    entries.iter().for_each(|&(feature, value)| row[feature] = value);
                }
            }
        };
        if rows.len() <= size {
            write((rows.cells(), features.cells_mut()), rows.width());
        } else {
            let tasks = rows.cells().par_chunks(size * rows.width());
            let tasks = tasks.zip(features.cells_mut().par_chunks_mut(size * width));
            let tasks = tasks.filter(|_| is_known.load(Relaxed));
            job.parallel(|| tasks.for_each(|task| write(task, rows.width())));
        }
        is_known.into_inner()
    }

    /// Adds the rows' new values, if that is cheap enough. Returns whether it did.
    fn extend(
        &mut self,
        block: &Columnwise,
        rows: Rows,
        capacity: usize,
        job: &Job,
    ) -> Result<bool> {
        if self.entries.len() + self.ranges.iter().map(FxHashMap::len).sum::<usize>() > capacity {
            self.entries.clear();
            self.ranges.iter_mut().for_each(FxHashMap::clear);
        }
        let (inputs, checked_rows) = (&block.single.inputs, block.check.as_ref().map(|c| c.1));
        let (fixed_cost, row_cost) = checked_rows.map_or((0, 1), |rows| (CALL_ROWS, 1 + rows));
        self.budget += (CALL_ROWS + rows.len()) / 2;
        let affordable = self.budget.saturating_sub(fixed_cost) / row_cost;
        let new_values = |(&input, known): (&usize, &FxHashMap<u64, _>)| {
            let mut seen = FxHashSet::default();
            let is_new = |&value: &f64| !known.contains_key(&key(value)) && seen.insert(key(value));
            let values: Vec<_> = rows.column(input).filter(is_new).take(affordable + 1).collect();
            (values.len() <= affordable).then_some(values)
        };
        let new: Option<Vec<_>> = inputs.iter().zip(&self.ranges).map(new_values).collect();
        let Some(new) = new else { return Ok(false) };

        // Row i holds the ith new value of every input.
        let count = new.iter().map(Vec::len).max().unwrap_or(0);
        let mut packed = rows.slice(0..count).select_columns(inputs);
        for (column, values) in new.iter().enumerate() {
            values.iter().enumerate().for_each(|(row, &value)| packed.row_mut(row)[column] = value);
        }
        self.budget -= fixed_cost + count * row_cost;
        if let Some((check, _)) = &block.check
            && call(&**check, packed.clone(), job)?.view().cells().contains(&0.0)
        {
            self.is_refuted = true;
            return Ok(false);
        }
        let computed = call(&*block.single.function, packed, job)?;
        for ((values, input), ranges) in new.iter().zip(inputs).zip(&mut self.ranges) {
            let read: Vec<_> =
                (0..block.sources.len()).filter(|&i| block.sources[i] == *input).collect();
            for (&value, row) in values.iter().zip(computed.view().iter()) {
                let start = self.entries.len() as u32;
                let entries = read.iter().map(|&i| (block.single.features[i], row[i]));
                self.entries.extend(entries.filter(|(_, value)| value.to_bits() != 0));
                ranges.insert(key(value), (start, self.entries.len() as u32));
            }
        }
        Ok(true)
    }
}

impl Blocks {
    /// Takes blocks that read `inputs` columns.
    pub fn new(inputs: usize, blocks: Vec<Block>) -> Result<Self> {
        let features = blocks.iter().map(|block| block.whole.features.len()).sum();
        let fits = features > 0 && blocks.iter().all(|block| block.fits(inputs, features));
        require!(fits, "The blocks do not fit their inputs and features.");
        Ok(Self { inputs, features, blocks })
    }
}

impl Model for Blocks {
    fn inputs(&self) -> usize {
        self.inputs
    }

    fn outputs(&self) -> usize {
        self.features
    }

    fn predict(&self, rows: Matrix, job: &Job) -> Result<Vec<f64>> {
        self.predict_borrowed(rows.view(), job)
    }

    fn predict_borrowed(&self, rows: Rows<'_>, job: &Job) -> Result<Vec<f64>> {
        let mut features = Matrix::zeros(rows.len(), self.features);
        for block in self.blocks.iter().filter(|_| !rows.is_empty()) {
            block.write(rows, &mut features, CACHE_ENTRIES / self.blocks.len(), job)?;
        }
        Ok(features.into_cells())
    }

    fn batch_rows(&self) -> usize {
        (BATCH_CELLS / self.features).clamp(1, 1 << 15)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;

    use super::*;
    use crate::models::model::RowFunction;
    use crate::runtime::job::Workers;

    type Function = Arc<dyn Model + Send + Sync>;

    /// A transform of two inputs whose one feature is taken to depend on the first.
    fn claiming_first(function: Function, check: Option<Function>) -> Blocks {
        let part = || Part { inputs: vec![0, 1], features: vec![0], function: function.clone() };
        let check = check.map(|check| (check, 2));
        let columnwise = Columnwise { single: part(), sources: vec![0], derived: None, check };
        Blocks::new(2, vec![Block::new(part(), Some(columnwise))]).unwrap()
    }

    #[test]
    fn each_value_is_transformed_once() {
        static ROWS: AtomicUsize = AtomicUsize::new(0);
        let function = |row: &[f64]| {
            ROWS.fetch_add(1, Relaxed);
            row[0] * row[0]
        };
        let blocks = claiming_first(Arc::new(RowFunction { inputs: 2, function }), None);
        let job = Job::quiet(Workers::new(Some(2)).unwrap());
        let cells: Vec<_> = (0..50_000).flat_map(|i| [i % 7, i % 11].map(f64::from)).collect();
        let rows = Rows::new(&cells, 2);
        for _ in 0..2 {
            let squares: Vec<_> = rows.column(0).map(|value| value * value).collect();
            assert_eq!(blocks.predict_borrowed(rows, &job).unwrap(), squares);
        }
        assert_eq!(ROWS.load(Relaxed), 11);
    }

    #[test]
    fn a_value_that_fails_the_check_is_not_looked_up() {
        let function = |row: &[f64]| if row[1] > 2.0 { 9.0 } else { row[0] };
        let check = RowFunction { inputs: 2, function: |row: &[f64]| f64::from(row[1] <= 2.0) };
        let function = Arc::new(RowFunction { inputs: 2, function });
        let blocks = claiming_first(function, Some(Arc::new(check)));
        let job = Job::quiet(Workers::new(Some(1)).unwrap());
        let predict = |cells: &[f64]| blocks.predict_borrowed(Rows::new(cells, 2), &job).unwrap();
        assert_eq!(predict(&[1.0, 0.0, 2.0, 1.0]), [1.0, 2.0]);
        assert_eq!(predict(&[1.0, 3.0, 2.0, 0.0]), [9.0, 2.0]);
    }
}

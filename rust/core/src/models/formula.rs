//! Links, steps and losses as one list of operations on vectors of margins.
//!
//! A [`Head`] or a [`Step`] transforms one row at a time. A formula transforms a column of each
//! margin at a time, which is about ten times faster on the millions of margins of coalitions.

use std::sync::Arc;

use fearless_simd::{f64x8, prelude::*};

use super::combination::Step;
use super::link::{Head, Link, Selection};
use crate::data::matrix::{Matrix, Rows};
use crate::runtime::simd::{Lanes, exp, ln};

/// The number of vectors that pass through all operations together, within the first-level cache.
const CHUNK: usize = 16;
/// The number of equal cells in which a curve's segments are looked up.
const GRID_CELLS: usize = 4096;

/// The index of an intermediate result.
pub type Register = usize;

/// Writes the registers after those of the operation before it.
#[derive(Clone)]
enum Operation {
    Margin(usize),
    Sum { terms: Vec<(Register, f64)>, constant: f64 },
    Unary(Register, Function),
    Softmax(Vec<Register>),
    Normalize(Vec<Register>, f64),
    Head(Vec<Register>, Head),
    Step(Vec<Register>, Arc<Step>),
}

/// A function of one value.
#[derive(Clone)]
pub(super) enum Function {
    Logistic(f64),
    Exponential(f64),
    /// As [`Step::Logarithm`].
    Logarithm {
        noise: f64,
        min: f64,
        offset: f64,
    },
    Square,
    /// The line through two points, constant beyond them.
    Ramp {
        x: [f64; 2],
        y: [f64; 2],
    },
    Curve(Arc<Curve>),
}

/// A piecewise linear function, with an index that finds a value's segment in about one step.
pub(super) struct Curve {
    segments: Vec<Segment>,
    bounds: [f64; 2],
    cells_per_unit: f64,
    /// For each cell of the grid, the first segment that reaches into it.
    grid: Box<[u32; GRID_CELLS]>,
}

struct Segment {
    start: f64,
    end: f64,
    value: f64,
    slope: f64,
}

impl Curve {
    /// Takes ascending points, of which the first and the last differ.
    fn new(x: &[f64], y: &[f64]) -> Self {
        let last = x.len() - 1;
        let segment = |i: usize| {
            let (end, next) = if i < last { (x[i + 1], y[i + 1]) } else { (f64::INFINITY, y[i]) };
            let slope = if end > x[i] { (next - y[i]) / (end - x[i]) } else { 0.0 };
            Segment { start: x[i], end, value: y[i], slope }
        };
        let cells_per_unit = (GRID_CELLS - 1) as f64 / (x[last] - x[0]);
        let first_in = |cell: usize| {
            let starts_before = |&start: &f64| (((start - x[0]) * cells_per_unit) as usize) < cell;
            x.partition_point(starts_before).saturating_sub(1) as u32
        };
        Self {
            segments: (0..=last).map(segment).collect(),
            bounds: [x[0], x[last]],
            cells_per_unit,
            grid: Box::new(std::array::from_fn(first_in)),
        }
    }

    #[inline(always)]
    fn apply<S: Simd>(&self, simd: S, values: &[Lanes], results: &mut [Lanes]) {
        let [low, high] = self.bounds.map(|bound| f64x8::splat(simd, bound));
        let mut cells = [[0; 8]; CHUNK];
        for ((result, value), cells) in results.iter_mut().zip(values).zip(&mut cells) {
            let value = value.load(simd).max(low).min(high);
            value.store_slice(&mut result.0);
            // Adding 2^52 leaves an integer in the lowest bits.
            let shifted = ((value - low) * self.cells_per_unit).floor() + (1u64 << 52) as f64;
            *cells = shifted.to_array().map(f64::to_bits);
        }
        for (result, cells) in results.iter_mut().zip(&cells) {
            for (value, &cell) in result.0.iter_mut().zip(cells) {
                let mut index = self.grid[cell as usize % GRID_CELLS] as usize;
                while *value >= self.segments[index].end {
                    index += 1;
                }
                let segment = &self.segments[index];
                *value = segment.value + segment.slope * (*value - segment.start);
            }
        }
    }
}

impl Function {
    fn interpolation(x: &[f64], y: &[f64]) -> Self {
        let last = x.len() - 1;
        match x[0] < x[last] {
            true if last > 1 => Self::Curve(Arc::new(Curve::new(x, y))),
            true => Self::Ramp { x: [x[0], x[1]], y: [y[0], y[1]] },
            false => Self::Ramp { x: [0.0, 1.0], y: [y[last]; 2] },
        }
    }

    #[inline(always)]
    fn apply<S: Simd>(&self, simd: S, values: &[Lanes], results: &mut [Lanes]) {
        let splat = |value| f64x8::splat(simd, value);
        // Each case has a separate loop, so that the choice is made once.
        macro_rules! each {
            ($value:ident => $result:expr) => {
                for (result, value) in results.iter_mut().zip(values) {
                    let $value = value.load(simd);
                    $result.store_slice(&mut result.0);
                }
            };
        }
        match *self {
            Self::Logistic(scale) => each!(v => splat(1.0) / (exp(simd, v * -scale) + 1.0)),
            Self::Exponential(scale) => each!(v => exp(simd, v * scale)),
            Self::Logarithm { noise, min, offset } => each!(v => {
                let kept = v.simd_lt(splat(noise)).select(splat(0.0), v);
                ln(simd, kept.max(splat(min)) + offset)
            }),
            Self::Square => each!(v => v * v),
            Self::Ramp { x, y } => {
                let slope = (y[1] - y[0]) / (x[1] - x[0]);
                each!(v => (v.max(splat(x[0])).min(splat(x[1])) - x[0]).mul_add(slope, y[0]))
            }
            Self::Curve(ref curve) => curve.apply(simd, values, results),
        }
    }
}

/// Operations that turn margins into outputs.
#[derive(Clone, Default)]
pub struct Formula {
    /// Each with its number of results.
    operations: Vec<(Operation, usize)>,
    registers: usize,
    margins: usize,
    /// The registers that it returns.
    pub outputs: Vec<Register>,
}

/// The memory of an evaluation, which the next one reuses.
#[derive(Default)]
pub struct Registers(Vec<[Lanes; CHUNK]>);

impl Formula {
    /// The number of margins that it reads.
    pub fn margins(&self) -> usize {
        self.margins
    }

    /// Reads `count` more margins.
    pub fn add_margins(&mut self, count: usize) -> Vec<Register> {
        self.margins += count;
        let added = self.margins - count..self.margins;
        added.map(|margin| self.push(Operation::Margin(margin), 1)[0]).collect()
    }

    /// Adds a weighted sum.
    pub fn sum(&mut self, terms: Vec<(Register, f64)>, constant: f64) -> Register {
        match terms[..] {
            [(register, 1.0)] if constant == 0.0 => register,
            _ => self.push(Operation::Sum { terms, constant }, 1)[0],
        }
    }

    /// Adds a head, and returns its outputs.
    pub fn head(&mut self, margins: Vec<Register>, head: &Head) -> Vec<Register> {
        let linked = match (head.link(), head.selection()) {
            (_, Selection::Label(_)) => None,
            (Link::Identity, _) => Some(margins.clone()),
            (Link::Logistic(scale), _) => Some(self.each(&margins, Function::Logistic(scale))),
            (Link::Exponential(scale), _) => {
                Some(self.each(&margins, Function::Exponential(scale)))
            }
            (Link::Softmax, _) => {
                Some(self.push(Operation::Softmax(margins.clone()), margins.len()))
            }
            _ => None,
        };
        match (linked, head.selection()) {
            (Some(linked), Selection::Outputs(chosen)) => {
                chosen.iter().map(|&k| linked[k]).collect()
            }
            (Some(linked), &Selection::Complement(total)) => {
                vec![self.sum(vec![(linked[0], -1.0)], total)]
            }
            _ => self.push(Operation::Head(margins, head.clone()), head.outputs()),
        }
    }

    /// Adds a step with `width` results.
    pub fn step(&mut self, values: Vec<Register>, step: &Step, width: usize) -> Vec<Register> {
        match *step {
            Step::Interpolation(ref curves) => (values.iter().zip(curves))
                .map(|(&value, (x, y))| self.unary(value, Function::interpolation(x, y)))
                .collect(),
            Step::Logarithm { noise, min, offset } => {
                self.each(&values, Function::Logarithm { noise, min, offset })
            }
            Step::Normalize(otherwise) => self.push(Operation::Normalize(values, otherwise), width),
            _ => self.push(Operation::Step(values, Arc::new(step.clone())), width),
        }
    }

    pub(super) fn unary(&mut self, value: Register, function: Function) -> Register {
        self.push(Operation::Unary(value, function), 1)[0]
    }

    fn each(&mut self, values: &[Register], function: Function) -> Vec<Register> {
        values.iter().map(|&value| self.unary(value, function.clone())).collect()
    }

    fn push(&mut self, operation: Operation, results: usize) -> Vec<Register> {
        self.operations.push((operation, results));
        self.registers += results;
        (self.registers - results..self.registers).collect()
    }

    /// Takes a column of each margin, one after another, and writes a column of each output.
    #[inline(always)]
    pub fn evaluate<S: Simd>(
        &self,
        simd: S,
        margins: &[Lanes],
        outputs: &mut Vec<Lanes>,
        Registers(registers): &mut Registers,
    ) {
        let len = margins.len() / self.margins;
        outputs.resize(len * self.outputs.len(), Lanes::default());
        registers.resize(self.registers, [Lanes::default(); CHUNK]);
        for first in (0..len).step_by(CHUNK) {
            let (count, mut written) = (CHUNK.min(len - first), 0);
            for (operation, width) in &self.operations {
                let (known, free) = registers.split_at_mut(written);
                let results = &mut free[..*width];
                match *operation {
                    Operation::Margin(margin) => {
                        copy(simd, &margins[margin * len + first..][..count], &mut results[0]);
                    }
                    _ => operation.apply(simd, known, results, count),
                }
                written += width;
            }
            for (column, &register) in outputs.chunks_exact_mut(len).zip(&self.outputs) {
                copy(simd, &registers[register][..count], &mut column[first..]);
            }
        }
    }

    /// The outputs of rows of margins.
    pub fn evaluate_rows(&self, level: fearless_simd::Level, margins: Rows<'_>) -> Matrix {
        let mut results = Matrix::zeros(margins.len(), self.outputs.len());
        let (mut columns, mut outputs, mut registers) = Default::default();
        let blocks = margins.cells().chunks(8 * CHUNK * self.margins);
        for (block, results) in
            blocks.zip(results.cells_mut().chunks_mut(8 * CHUNK * self.outputs.len()))
        {
            let block = Rows::new(block, self.margins);
            to_columns(block, &mut columns);
            fearless_simd::dispatch!(level, simd => {
                self.evaluate(simd, &columns, &mut outputs, &mut registers)
            });
            let len = block.len().div_ceil(8);
            for (row, results) in results.chunks_exact_mut(self.outputs.len()).enumerate() {
                let cells = outputs[row / 8..].iter().step_by(len);
                results
                    .iter_mut()
                    .zip(cells)
                    .for_each(|(result, lanes)| *result = lanes.0[row % 8]);
            }
        }
        results
    }
}

impl Operation {
    /// Computes the first `count` vectors of its results from the registers before them.
    #[inline(always)]
    fn apply<S: Simd>(
        &self,
        simd: S,
        known: &[[Lanes; CHUNK]],
        results: &mut [[Lanes; CHUNK]],
        count: usize,
    ) {
        let splat = |value| f64x8::splat(simd, value);
        match self {
            Self::Margin(_) => {}
            Self::Sum { terms, constant } => {
                for (i, result) in results[0][..count].iter_mut().enumerate() {
                    let mut sum = splat(*constant);
                    for &(register, weight) in terms {
                        sum = known[register][i].load(simd).mul_add(weight, sum);
                    }
                    sum.store_slice(&mut result.0);
                }
            }
            Self::Unary(value, function) => {
                function.apply(simd, &known[*value][..count], &mut results[0][..count]);
            }
            Self::Softmax(margins) => {
                for i in 0..count {
                    let (mut largest, mut total) = (splat(f64::NEG_INFINITY), splat(0.0));
                    for &margin in margins {
                        largest = largest.max(known[margin][i].load(simd));
                    }
                    for (&margin, result) in margins.iter().zip(results.iter_mut()) {
                        let power = exp(simd, known[margin][i].load(simd) - largest);
                        power.store_slice(&mut result[i].0);
                        total += power;
                    }
                    let scale = splat(1.0) / total;
                    for result in results.iter_mut() {
                        (result[i].load(simd) * scale).store_slice(&mut result[i].0);
                    }
                }
            }
            Self::Normalize(values, otherwise) => {
                for i in 0..count {
                    let mut total = splat(0.0);
                    for &value in values {
                        total += known[value][i].load(simd);
                    }
                    let is_zero = total.simd_eq(splat(0.0));
                    for (&value, result) in values.iter().zip(results.iter_mut()) {
                        let fraction = known[value][i].load(simd) / total;
                        is_zero.select(splat(*otherwise), fraction).store_slice(&mut result[i].0);
                    }
                }
            }
            Self::Head(margins, head) => {
                by_row(known, margins, results, count, |mut rows, width| {
                    let mut outputs = vec![0.0; 8 * count * width];
                    head.apply(&mut rows, &mut outputs);
                    outputs
                })
            }
            Self::Step(values, step) => by_row(known, values, results, count, |rows, width| {
                step.apply(Rows::new(&rows, values.len()), width)
            }),
        }
    }
}

/// Applies a function of rows, which also takes the width of its results, to some registers.
#[inline(never)]
fn by_row(
    known: &[[Lanes; CHUNK]],
    arguments: &[Register],
    results: &mut [[Lanes; CHUNK]],
    count: usize,
    function: impl Fn(Vec<f64>, usize) -> Vec<f64>,
) {
    let mut rows = vec![0.0; 8 * count * arguments.len()];
    for (column, &register) in arguments.iter().enumerate() {
        let cells = rows[column..].iter_mut().step_by(arguments.len());
        cells.enumerate().for_each(|(row, cell)| *cell = known[register][row / 8].0[row % 8]);
    }
    let width = results.len();
    let outputs = function(rows, width);
    for (column, result) in results.iter_mut().enumerate() {
        let cells = outputs[column..].iter().step_by(width);
        cells.enumerate().for_each(|(row, &cell)| result[row / 8].0[row % 8] = cell);
    }
}

/// Writes the columns of some rows, each padded to whole vectors.
fn to_columns(rows: Rows<'_>, columns: &mut Vec<Lanes>) {
    let len = rows.len().div_ceil(8);
    columns.resize(len * rows.width(), Lanes::default());
    for (index, column) in columns.chunks_exact_mut(len).enumerate() {
        rows.column(index).enumerate().for_each(|(row, cell)| column[row / 8].0[row % 8] = cell);
    }
}

#[inline(always)]
fn copy<S: Simd>(simd: S, from: &[Lanes], to: &mut [Lanes]) {
    to.iter_mut().zip(from).for_each(|(to, from)| from.load(simd).store_slice(&mut to.0));
}

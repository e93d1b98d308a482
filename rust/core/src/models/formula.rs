//! Links, steps and losses as one list of operations on vectors of margins.
//!
//! A [`Head`] or a [`Step`] transforms one row at a time. A formula transforms a column of each
//! margin at a time, which is about ten times faster on the millions of margins of coalitions.

use std::sync::Arc;

use fearless_simd::{f64x8, prelude::*};

use super::combination::Step;
use super::curve::Curve;
use super::link::{Head, Link, Selection};
use crate::data::matrix::{Matrix, Rows};
use crate::runtime::simd::{Lanes, exp, exp_each, falling_logistic, ln};

/// The number of vectors that pass through all operations together, within the first-level cache.
const CHUNK: usize = 32;
/// The number of vectors whose long chains of operations are interleaved.
const GROUP: usize = 4;

/// A margin or a result, times a scale plus a shift, which are applied as it is read.
#[derive(Clone, Copy)]
pub struct Register {
    source: Source,
    scale: f64,
    shift: f64,
}

#[derive(Clone, Copy)]
enum Source {
    Margin(usize),
    Result(usize),
}

impl From<Source> for Register {
    fn from(source: Source) -> Self {
        Self { source, scale: 1.0, shift: 0.0 }
    }
}

impl Register {
    fn is_plain(self) -> bool {
        (self.scale, self.shift) == (1.0, 0.0)
    }

    #[inline(always)]
    fn load<S: Simd>(self, simd: S, lanes: &Lanes) -> f64x8<S> {
        lanes.load(simd).mul_add(self.scale, self.shift)
    }

    #[inline(always)]
    fn logistic<S: Simd, const N: usize>(
        self,
        simd: S,
        column: &[Lanes; N],
        results: &mut [Lanes; N],
    ) {
        let mut group = [f64x8::splat(simd, 0.0); N];
        for i in 0..N {
            group[i] = self.load(simd, &column[i]);
        }
        falling_logistic(simd, &mut group);
        for i in 0..N {
            group[i].store_slice(&mut results[i].0);
        }
    }
}

/// What an operation can read of one chunk.
#[derive(Clone, Copy)]
struct Known<'a> {
    /// From the chunk's start in the first column on.
    margins: &'a [Lanes],
    /// The length of a column of margins.
    stride: usize,
    results: &'a [[Lanes; CHUNK]],
    count: usize,
}

impl<'a> Known<'a> {
    /// The values of a register, before its scale and shift.
    #[inline(always)]
    fn column(self, register: Register) -> &'a [Lanes] {
        match register.source {
            Source::Margin(margin) => &self.margins[margin * self.stride..][..self.count],
            Source::Result(result) => &self.results[result][..self.count],
        }
    }

    #[inline(always)]
    fn copy<S: Simd>(self, simd: S, register: Register, column: &mut [Lanes]) {
        for (lanes, target) in self.column(register).iter().zip(column) {
            register.load(simd, lanes).store_slice(&mut target.0);
        }
    }

    /// The values of some registers, row by row.
    #[inline(always)]
    fn rows<S: Simd>(self, simd: S, registers: &[Register]) -> Vec<f64> {
        let width = registers.len();
        let mut rows = vec![0.0; 8 * self.count * width];
        for (column, &register) in registers.iter().enumerate() {
            for (lanes, rows) in self.column(register).iter().zip(rows.chunks_exact_mut(8 * width))
            {
                let value = register.load(simd, lanes).to_array();
                (0..8).for_each(|lane| rows[lane * width + column] = value[lane]);
            }
        }
        rows
    }
}

/// Writes the results after those of the operation before it.
#[derive(Clone)]
enum Operation {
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
    fn apply<S: Simd>(
        &self,
        simd: S,
        (column, value): (&[Lanes], Register),
        results: &mut [Lanes],
    ) {
        let splat = |value| f64x8::splat(simd, value);
        // Each case has a separate loop, so that the choice is made once.
        macro_rules! each {
            ($value:ident => $result:expr) => {
                for (lanes, result) in column.iter().zip(results) {
                    let $value = value.load(simd, lanes);
                    $result.store_slice(&mut result.0);
                }
            };
        }
        match *self {
            Self::Logistic(scale) => {
                let value =
                    Register { scale: -scale * value.scale, shift: -scale * value.shift, ..value };
                let (groups, rest) = column.as_chunks::<GROUP>();
                let (whole, last) = results.as_chunks_mut::<GROUP>();
                for (group, results) in groups.iter().zip(whole) {
                    value.logistic(simd, group, results);
                }
                for (lanes, result) in rest.iter().zip(last) {
                    value.logistic(simd, std::array::from_ref(lanes), std::array::from_mut(result));
                }
            }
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
            Self::Curve(ref curve) => curve.apply(
                simd,
                #[inline(always)]
                |i| value.load(simd, &column[i]),
                results,
            ),
        }
    }
}

/// Operations that turn margins into outputs.
#[derive(Clone, Default)]
pub struct Formula {
    /// Each with its number of results.
    operations: Vec<(Operation, usize)>,
    results: usize,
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
        added.map(|margin| Source::Margin(margin).into()).collect()
    }

    /// Adds a weighted sum.
    pub fn sum(&mut self, terms: Vec<(Register, f64)>, constant: f64) -> Register {
        match terms[..] {
            [(register, 1.0)] if constant == 0.0 => register,
            [(register, scale)] if register.is_plain() => {
                Register { scale, shift: constant, ..register }
            }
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
        self.results += results;
        (self.results - results..self.results).map(|result| Source::Result(result).into()).collect()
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
        registers.resize(self.results, [Lanes::default(); CHUNK]);
        for first in (0..len).step_by(CHUNK) {
            let (margins, count, mut written) = (&margins[first..], CHUNK.min(len - first), 0);
            for (operation, width) in &self.operations {
                let (results, free) = registers.split_at_mut(written);
                let known = Known { margins, stride: len, results, count };
                operation.apply(simd, known, &mut free[..*width]);
                written += width;
            }
            let known = Known { margins, stride: len, results: registers, count };
            for (output, &register) in self.outputs.iter().enumerate() {
                known.copy(simd, register, &mut outputs[output * len + first..]);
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
    /// Computes one chunk of its results.
    #[inline(always)]
    fn apply<S: Simd>(&self, simd: S, known: Known<'_>, results: &mut [[Lanes; CHUNK]]) {
        let (splat, count) = (|value| f64x8::splat(simd, value), known.count);
        match self {
            Self::Sum { terms, constant } => {
                results[0][..count].fill(Lanes([*constant; 8]));
                for &(register, weight) in terms {
                    for (lanes, sum) in known.column(register).iter().zip(&mut results[0]) {
                        let value = register.load(simd, lanes);
                        value.mul_add(weight, sum.load(simd)).store_slice(&mut sum.0);
                    }
                }
            }
            Self::Unary(value, function) => {
                function.apply(simd, (known.column(*value), *value), &mut results[0][..count]);
            }
            Self::Softmax(margins) => {
                for (&margin, result) in margins.iter().zip(results.iter_mut()) {
                    known.copy(simd, margin, result);
                }
                softmax(simd, results, count);
            }
            Self::Normalize(values, otherwise) => {
                for (&value, result) in values.iter().zip(results.iter_mut()) {
                    known.copy(simd, value, result);
                }
                for i in 0..count {
                    let mut total = splat(0.0);
                    for value in results.iter() {
                        total += value[i].load(simd);
                    }
                    let is_zero = total.simd_eq(splat(0.0));
                    for result in results.iter_mut() {
                        let fraction = result[i].load(simd) / total;
                        is_zero.select(splat(*otherwise), fraction).store_slice(&mut result[i].0);
                    }
                }
            }
            Self::Head(margins, head) => {
                let (mut rows, mut outputs) =
                    (known.rows(simd, margins), vec![0.0; 8 * count * results.len()]);
                head.apply(&mut rows, &mut outputs);
                write_rows(&outputs, results);
            }
            Self::Step(values, step) => {
                let rows = known.rows(simd, values);
                write_rows(&step.apply(Rows::new(&rows, values.len()), results.len()), results);
            }
        }
    }
}

/// Replaces margins with their softmax, in the first `count` vectors and up to a whole group.
#[inline(always)]
fn softmax<S: Simd>(simd: S, columns: &mut [[Lanes; CHUNK]], count: usize) {
    for group in 0..count.div_ceil(GROUP) {
        let mut largest = [f64x8::splat(simd, f64::NEG_INFINITY); GROUP];
        let mut totals = [f64x8::splat(simd, 0.0); GROUP];
        for column in columns.iter() {
            for i in 0..GROUP {
                largest[i] = largest[i].max(column[group * GROUP + i].load(simd));
            }
        }
        for column in columns.iter_mut() {
            let (column, mut powers) = (&mut column[group * GROUP..][..GROUP], largest);
            for i in 0..GROUP {
                powers[i] = column[i].load(simd) - largest[i];
            }
            exp_each(simd, &mut powers);
            for i in 0..GROUP {
                powers[i].store_slice(&mut column[i].0);
                totals[i] += powers[i];
            }
        }
        for total in &mut totals {
            *total = f64x8::splat(simd, 1.0) / *total;
        }
        for column in columns.iter_mut() {
            for (lanes, &scale) in column[group * GROUP..].iter_mut().zip(&totals) {
                (lanes.load(simd) * scale).store_slice(&mut lanes.0);
            }
        }
    }
}

/// Writes rows with a cell for each result.
fn write_rows(rows: &[f64], results: &mut [[Lanes; CHUNK]]) {
    let width = results.len();
    for (column, result) in results.iter_mut().enumerate() {
        let cells = rows[column..].iter().step_by(width);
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

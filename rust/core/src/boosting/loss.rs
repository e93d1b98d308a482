//! The losses, each with the least that a row must hold to give its derivatives in every bag.
//!
//! Under a log or logit link a row holds the exponential of its margin. A step then multiplies it
//! by a factor that is computed once for each bin, so no row needs an exponential.

use super::bags::{Bags, Derivatives};
use super::training::TrainingRows;

/// Exponentials stay between this and its inverse, so that their products fit a float32.
const SMALLEST: f32 = 1e-15;

/// A loss, as a function of one margin.
pub(super) trait RowLoss: Sync {
    /// What a row holds of its margin. A step is converted to the same type.
    type State: Copy + Send + Sync;

    /// The most that one step changes a margin, where Newton's method could overshoot.
    const MAX_STEP: f32 = 1.0;

    fn change(&self, step: Bags) -> Self::State;

    fn apply(state: &mut Self::State, change: &Self::State);

    fn derivatives(&self, state: &Self::State, row: usize) -> Derivatives;
}

/// The rows of a fit: the states of one output's margins, and how to turn to another output.
pub(super) trait Margins: Sync {
    type Loss: RowLoss;

    /// Makes [`Self::parts`] those of an output.
    fn select(&mut self, _output: usize) {}

    fn parts(&mut self) -> (&Self::Loss, &mut [<Self::Loss as RowLoss>::State]);
}

impl<L: RowLoss> Margins for (L, Vec<L::State>) {
    type Loss = L;

    fn parts(&mut self) -> (&L, &mut [L::State]) {
        (&self.0, &mut self.1)
    }
}

/// Squared error. A row holds its residual.
pub(super) struct SquaredError<'a> {
    weights: &'a [f32],
}

impl<'a> SquaredError<'a> {
    /// The margins of the best constant, that constant, and the unit that margins are counted in.
    pub fn start(rows: &'a TrainingRows) -> ((Self, Vec<Bags>), f64, f64) {
        let mean = rows.mean(|y, offset| y - offset);
        let unit = rows.mean(|y, offset| (y - offset - mean).abs()).max(f64::MIN_POSITIVE);
        let residual = |(y, offset): (&f64, &f64)| Bags::splat(((y - offset - mean) / unit) as f32);
        let residuals = rows.targets.iter().zip(&rows.offsets).map(residual).collect();
        ((Self { weights: &rows.weights }, residuals), mean, unit)
    }
}

impl RowLoss for SquaredError<'_> {
    type State = Bags;
    const MAX_STEP: f32 = f32::MAX;

    #[inline(always)]
    fn change(&self, step: Bags) -> Bags {
        step
    }

    #[inline(always)]
    fn apply(residual: &mut Bags, step: &Bags) {
        *residual = *residual - *step;
    }

    #[inline(always)]
    fn derivatives(&self, residual: &Bags, row: usize) -> Derivatives {
        let weight = Bags::splat(self.weights[row]);
        Derivatives { gradient: *residual * weight, hessian: weight }
    }
}

/// The Tweedie deviance of a power p from 1 (Poisson) to 2 (gamma), with a log link.
///
/// A row of weight w and mean μ holds w·y·μ^(1−p) and w·μ^(2−p).
pub(super) struct Tweedie {
    power: f32,
}

impl Tweedie {
    /// The margins of the best constant, and that constant.
    pub fn start(rows: &TrainingRows, power: f64) -> ((Self, Vec<[Bags; 2]>), f64) {
        let centre = rows.mean(|_, offset| offset);
        let observed = |y: f64, offset: f64| y * ((1.0 - power) * (offset - centre)).exp();
        let expected = |_, offset: f64| ((2.0 - power) * (offset - centre)).exp();
        let means = [rows.mean(observed), rows.mean(expected)];
        // Scaling the loss so that both parts have a mean of 1 keeps them within float32.
        let state = |row: usize| {
            let (y, offset) = (rows.targets[row], rows.offsets[row]);
            [observed(y, offset) / means[0], expected(y, offset) / means[1]]
                .map(|part| Bags::splat(part as f32 * rows.weights[row]))
        };
        let states = (0..rows.len()).map(state).collect();
        ((Self { power: power as f32 }, states), (means[0] / means[1]).ln() - centre)
    }
}

impl RowLoss for Tweedie {
    type State = [Bags; 2];

    #[inline(always)]
    fn change(&self, step: Bags) -> [Bags; 2] {
        [(step * (1.0 - self.power)).exp(), (step * (2.0 - self.power)).exp()]
    }

    #[inline(always)]
    fn apply(state: &mut [Bags; 2], factors: &[Bags; 2]) {
        *state = [multiplied(state[0], factors[0]), multiplied(state[1], factors[1])];
    }

    #[inline(always)]
    fn derivatives(&self, &[observed, expected]: &[Bags; 2], _: usize) -> Derivatives {
        let hessian = expected * (2.0 - self.power) + observed * (self.power - 1.0);
        Derivatives { gradient: observed - expected, hessian }
    }
}

/// The log loss of one class against the rest. A row holds the odds of that class.
pub(super) struct Logistic {
    /// For each row, its weight as a member of the class and as one of the rest. One is zero.
    weights: Vec<[f32; 2]>,
}

impl Logistic {
    /// The margins of class 1 at its overall odds, and the constant that gives them.
    pub fn start(rows: &TrainingRows) -> ((Self, Vec<Bags>), f64) {
        let share = rows.mean(|y, _| y);
        let constant = (share / (1.0 - share)).ln() - rows.mean(|_, offset| offset);
        let odds = |offset| multiplied(Bags::splat(f64::exp(constant + offset) as f32), ONE);
        ((Self::of_class(rows, 1), rows.offsets.iter().map(odds).collect()), constant)
    }

    fn of_class(rows: &TrainingRows, class: usize) -> Self {
        let split = |(&y, &weight)| if y == class as f64 { [weight, 0.0] } else { [0.0, weight] };
        Self { weights: rows.targets.iter().zip(&rows.weights).map(split).collect() }
    }
}

impl RowLoss for Logistic {
    type State = Bags;

    #[inline(always)]
    fn change(&self, step: Bags) -> Bags {
        step.exp()
    }

    #[inline(always)]
    fn apply(odds: &mut Bags, factor: &Bags) {
        *odds = multiplied(*odds, *factor);
    }

    #[inline(always)]
    fn derivatives(&self, &odds: &Bags, row: usize) -> Derivatives {
        let [inside, outside] = self.weights[row];
        let complement = ONE / (odds + 1.0);
        let probability = odds * complement;
        Derivatives {
            gradient: complement * inside - probability * outside,
            hessian: probability * complement * (inside + outside),
        }
    }
}

/// The log loss of several classes. While the others are held, it is [`Logistic`] in each margin.
pub(super) struct Softmax<'a> {
    rows: &'a TrainingRows,
    /// For each class and row, the exponential of the margin, divided by `rest` if it is selected.
    exponentials: Vec<Vec<Bags>>,
    /// For each row, the sum of the other classes' exponentials.
    rest: Vec<Bags>,
    selected: (usize, Logistic),
}

impl<'a> Softmax<'a> {
    /// The margins of the classes' shares, and the constants that give them.
    pub fn start(rows: &'a TrainingRows, classes: usize) -> (Self, Vec<f64>) {
        let share = |class| rows.mean(|y, _| f64::from(y == class as f64));
        let shares: Vec<_> = (0..classes).map(share).collect();
        let exponentials =
            shares.iter().map(|&s| vec![Bags::splat(s as f32); rows.len()]).collect();
        let (rest, selected) = (vec![ONE; rows.len()], (0, Logistic::of_class(rows, 0)));
        (Self { rows, exponentials, rest, selected }, shares.into_iter().map(f64::ln).collect())
    }
}

impl Margins for Softmax<'_> {
    type Loss = Logistic;

    fn select(&mut self, class: usize) {
        for (odds, rest) in self.exponentials[self.selected.0].iter_mut().zip(&mut self.rest) {
            *odds = multiplied(*odds, std::mem::take(rest));
        }
        for (_, other) in self.exponentials.iter().enumerate().filter(|&(k, _)| k != class) {
            self.rest.iter_mut().zip(other).for_each(|(rest, &value)| *rest += value);
        }
        for (value, &rest) in self.exponentials[class].iter_mut().zip(&self.rest) {
            *value = multiplied(*value, ONE / rest);
        }
        self.selected = (class, Logistic::of_class(self.rows, class));
    }

    fn parts(&mut self) -> (&Logistic, &mut [Bags]) {
        (&self.selected.1, &mut self.exponentials[self.selected.0])
    }
}

const ONE: Bags = Bags([1.0; super::bags::BAGS]);

#[inline(always)]
fn multiplied(value: Bags, factor: Bags) -> Bags {
    (value * factor).clamp(SMALLEST, 1.0 / SMALLEST)
}

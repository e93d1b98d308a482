//! One number for each bag, laid out so that the compiler turns arithmetic into vector instructions.

use std::array::from_fn;
use std::ops::{Add, AddAssign, Div, Mul, Sub};

/// The number of bags. Each holds out one fold of the rows.
pub const BAGS: usize = 8;

/// A value for each bag.
#[derive(Clone, Copy, Debug, Default)]
#[repr(align(32))]
pub struct Bags(pub [f32; BAGS]);

impl Bags {
    pub const ZERO: Self = Self([0.0; BAGS]);

    #[inline(always)]
    pub fn splat(value: f32) -> Self {
        Self([value; BAGS])
    }

    #[inline(always)]
    pub fn sum(self) -> f32 {
        self.0.iter().sum()
    }

    #[inline(always)]
    pub fn max(self, other: Self) -> Self {
        Self(from_fn(|i| if self.0[i] > other.0[i] { self.0[i] } else { other.0[i] }))
    }

    #[inline(always)]
    pub fn min(self, other: Self) -> Self {
        Self(from_fn(|i| if self.0[i] < other.0[i] { self.0[i] } else { other.0[i] }))
    }

    #[inline(always)]
    pub fn clamp(self, low: f32, high: f32) -> Self {
        self.max(Self::splat(low)).min(Self::splat(high))
    }

    /// The exponential, to float32 precision for values from −2 to 2.
    #[inline(always)]
    pub fn exp(self) -> Self {
        let mut series = Self::splat(1.0);
        for power in (1..=8).rev() {
            series = series * self * (0.25 / power as f32) + 1.0;
        }
        let square = series * series;
        square * square
    }
}

macro_rules! operator {
    ($Trait:ident, $method:ident) => {
        impl $Trait for Bags {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(from_fn(|i| self.0[i].$method(other.0[i])))
            }
        }

        impl $Trait<f32> for Bags {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: f32) -> Self {
                self.$method(Self::splat(other))
            }
        }
    };
}

operator!(Add, add);
operator!(Sub, sub);
operator!(Mul, mul);
operator!(Div, div);

impl AddAssign for Bags {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

/// The loss's negative gradient and its Hessian, of a row or summed over rows.
#[derive(Clone, Copy, Debug, Default)]
#[repr(align(64))]
pub struct Derivatives {
    pub gradient: Bags,
    pub hessian: Bags,
}

impl Derivatives {
    /// The Newton step of these rows, under a ridge penalty.
    #[inline(always)]
    pub fn newton_step(self, penalty: f32) -> Bags {
        // A Hessian found by subtraction can be below zero by rounding.
        self.gradient / (self.hessian.max(Bags::ZERO) + penalty)
    }
}

impl Add for Derivatives {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self { gradient: self.gradient + other.gradient, hessian: self.hessian + other.hessian }
    }
}

impl Sub for Derivatives {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self { gradient: self.gradient - other.gradient, hessian: self.hessian - other.hessian }
    }
}

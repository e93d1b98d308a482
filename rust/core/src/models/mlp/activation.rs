//! Activation functions, for eight units at a time.

use fearless_simd::{f64x8, prelude::*};

use crate::runtime::simd::{Lanes, exp};

/// The function that all hidden units apply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    /// The sum itself.
    Identity,
    /// max(sum, 0).
    Relu,
    /// 1 / (1 + exp(−sum)).
    Logistic,
    /// tanh(sum).
    Tanh,
    /// A power of the sum.
    Power(u32),
    /// exp(−rate · sum), where the first layer adds squared distances in place of products.
    Gaussian(f64),
}

impl Activation {
    /// Passes the activation of each sum to `take`, along with the target that it is paired with.
    #[inline(always)]
    pub(super) fn apply<S: Simd, P>(
        self,
        simd: S,
        sums: impl Iterator<Item = (Lanes, P)>,
        take: impl Fn(f64x8<S>, P),
    ) {
        let one = f64x8::splat(simd, 1.0);
        // Each case has a separate loop, so that the choice is made once.
        macro_rules! each {
            ($sum:ident => $activation:expr) => {
                for (lanes, target) in sums {
                    let $sum = lanes.load(simd);
                    take($activation, target);
                }
            };
        }
        match self {
            Self::Identity => each!(sum => sum),
            Self::Relu => each!(sum => sum.max(f64x8::splat(simd, 0.0))),
            Self::Logistic => each!(sum => one / (one + exp(simd, -sum))),
            Self::Tanh => each!(sum => one - (one + one) / (one + exp(simd, sum + sum))),
            Self::Gaussian(rate) => each!(sum => exp(simd, sum * -rate)),
            Self::Power(degree) => each!(sum => {
                let mut power = one;
                for _ in 0..degree {
                    power *= sum;
                }
                power
            }),
        }
    }
}

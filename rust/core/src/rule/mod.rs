//! Conditions on features, and rules made of them.
//!
//! Every method that answers with rules finds its thresholds in [`cuts`], so that they are short
//! enough to print in full, and counts the rows that a rule covers in [`Bits`].

mod bits;
mod condition;
pub mod cuts;

pub use bits::Bits;
pub use condition::{Condition, Rule, Values};

/// What a column's numbers mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Any amount.
    Number,
    /// Whole numbers.
    Whole,
    /// Microseconds since 1970.
    Date,
    /// The codes of this many levels. A boolean has two.
    Category(u32),
}

impl Kind {
    /// Whether the numbers are codes of labels rather than amounts.
    pub fn is_category(self) -> bool {
        matches!(self, Self::Category(_))
    }
}

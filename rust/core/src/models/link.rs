//! Link functions: from a model's additive margins to the outputs that the user asks for.

use serde::{Deserialize, Serialize};

use crate::{Result, require};

/// Scores closer than this are tied, and the first class wins. A forest's votes often tie, and the
/// order in which they are added must not decide.
const TIE: f64 = 1e-12;

/// A function of one row's margins.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Link {
    /// The margins themselves.
    Identity,
    /// 1 / (1 + exp(−scale · margin)), for each margin.
    Logistic(f64),
    /// exp(margin), normalised over the row.
    Softmax,
    /// exp(scale · margin), for each margin.
    Exponential(f64),
    /// ln(1 + exp(margin)), for each margin.
    Softplus,
    /// margin · |margin|, for each margin.
    SignedSquare,
    /// −2^(−margin / typical) − offset: an isolation forest's score, from its mean path length.
    Isolation {
        /// The path length of a typical row.
        typical: f64,
        /// The score that divides outliers from the rest.
        offset: f64,
    },
}

impl Link {
    /// Transforms one row of margins in place.
    #[inline]
    pub fn apply(self, row: &mut [f64]) {
        match self {
            Self::Identity => {}
            Self::Logistic(scale) => {
                row.iter_mut().for_each(|m| *m = 1.0 / (1.0 + (-scale * *m).exp()))
            }
            Self::Exponential(scale) => row.iter_mut().for_each(|m| *m = (scale * *m).exp()),
            Self::Softplus => row.iter_mut().for_each(|m| *m = m.exp().ln_1p()),
            Self::SignedSquare => row.iter_mut().for_each(|m| *m *= m.abs()),
            Self::Isolation { typical, offset } => {
                row.iter_mut().for_each(|m| *m = -(-*m / typical).exp2() - offset)
            }
            Self::Softmax => {
                let largest = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
                row.iter_mut().for_each(|margin| *margin = (*margin - largest).exp());
                let total: f64 = row.iter().sum();
                row.iter_mut().for_each(|value| *value /= total);
            }
        }
    }
}

/// What a native model reports of its linked margins.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Selection {
    /// These outputs, in this order.
    Outputs(Vec<usize>),
    /// The given total minus the single output: the other class of a binary classifier.
    Complement(f64),
    /// The index of the class with the largest output. A single output is that of class 1, which
    /// wins above the given threshold.
    Label(f64),
}

/// An output that is `scale` times a margin, plus `offset`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Affine {
    /// The margin's index.
    pub margin: usize,
    /// Its factor.
    pub scale: f64,
    /// The constant.
    pub offset: f64,
}

/// The last step of a native model: a link, then a selection of its results.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Head {
    margins: usize,
    link: Link,
    selection: Selection,
}

impl Head {
    /// A head for rows of `margins` values.
    pub fn new(margins: usize, link: Link, selection: Selection) -> Result<Self> {
        let fits = match &selection {
            Selection::Outputs(chosen) => !chosen.is_empty() && chosen.iter().all(|&k| k < margins),
            Selection::Complement(_) => margins == 1,
            Selection::Label(_) => margins > 0,
        };
        require!(fits, "The model has {margins} outputs, and cannot report {selection:?}.");
        Ok(Self { margins, link, selection })
    }

    /// The head that reports all margins as they are.
    pub fn identity(margins: usize) -> Self {
        let selection = Selection::Outputs((0..margins).collect());
        Self { margins, link: Link::Identity, selection }
    }

    /// Whether the outputs are the margins, so that what adds up in one adds up in the other.
    pub fn is_identity(&self) -> bool {
        *self == Self::identity(self.margins)
    }

    /// Each output as a multiple of one margin plus a constant, if that is all that the head does.
    /// Such a head can be folded into the model, whose outputs then still add up.
    pub fn affine(&self) -> Option<Vec<Affine>> {
        let kept = |&margin| Affine { margin, scale: 1.0, offset: 0.0 };
        match (self.link, &self.selection) {
            (Link::Identity, Selection::Outputs(chosen)) => Some(chosen.iter().map(kept).collect()),
            (Link::Identity, &Selection::Complement(offset)) => {
                Some(vec![Affine { margin: 0, scale: -1.0, offset }])
            }
            _ => None,
        }
    }

    /// The link.
    pub fn link(&self) -> Link {
        self.link
    }

    /// What it reports of the link's results.
    pub fn selection(&self) -> &Selection {
        &self.selection
    }

    /// The number of margins that it takes for a row.
    pub fn margins(&self) -> usize {
        self.margins
    }

    /// The number of values that it gives for a row.
    pub fn outputs(&self) -> usize {
        match &self.selection {
            Selection::Outputs(chosen) => chosen.len(),
            Selection::Complement(_) | Selection::Label(_) => 1,
        }
    }

    /// Writes the outputs for rows of margins, which it overwrites.
    pub fn apply(&self, margins: &mut [f64], outputs: &mut [f64]) {
        match self.link {
            Link::Softmax => {
                margins.chunks_exact_mut(self.margins).for_each(|row| Link::Softmax.apply(row));
            }
            // The others are elementwise, so all rows are transformed at once.
            link => link.apply(margins),
        }
        let rows = margins.chunks_exact(self.margins);
        match &self.selection {
            Selection::Outputs(chosen) => {
                for (i, &margin) in chosen.iter().enumerate() {
                    let each = outputs.chunks_exact_mut(chosen.len()).zip(rows.clone());
                    each.for_each(|(out, row)| out[i] = row[margin]);
                }
            }
            Selection::Complement(total) => {
                outputs.iter_mut().zip(rows).for_each(|(out, row)| *out = total - row[0]);
            }
            &Selection::Label(threshold) => {
                let classes = rows.map(|row| predicted_class(row, threshold) as f64);
                outputs.iter_mut().zip(classes).for_each(|(out, class)| *out = class);
            }
        }
    }
}

/// The index of the largest score; for a single score, whether it exceeds `threshold`.
#[inline]
fn predicted_class(scores: &[f64], threshold: f64) -> usize {
    if let [only] = scores {
        return usize::from(*only > threshold + TIE);
    }
    (1..scores.len()).fold(0, |best, k| if scores[k] > scores[best] + TIE { k } else { best })
}

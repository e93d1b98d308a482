//! The terms that derived features of a linear model add to a game, such as a GLM's interactions.
//!
//! Features of k players have 2^k values for a row and a reference, which are computed in bulk.
//! Their Möbius transform gives a term for each set of players that come from the reference.

use super::game::{Game, Literal};
use super::parts::{Part, PartRows};
use crate::Result;
use crate::models::linear::DerivedTerms;
use crate::models::mixes::Mixes;
use crate::models::model::Model;
use crate::runtime::job::Job;

/// The values of one derivation's terms, for some rows and a block of references.
pub struct DerivedValues<'a> {
    part: &'a Part<DerivedTerms>,
    /// For each set of its players that come from the reference.
    mixes: Vec<Mixes>,
}

/// The memory of [`DerivedValues::add_terms`], which the next call reuses.
#[derive(Default)]
pub struct DerivedBuffers {
    values: Vec<f64>,
    literals: Vec<Literal>,
}

impl<'a> DerivedValues<'a> {
    /// Calls the derivation on this thread.
    pub fn new(part: &'a Part<DerivedTerms>, sides: [&PartRows; 2], job: &Job) -> Result<Self> {
        let terms = &part.sum;
        let arguments = sides.map(|rows| rows.features(part.table).arguments(&terms.derivation));
        let mix = |absent: usize| {
            Mixes::new((terms, &terms.argument_players), !absent, arguments.each_ref(), job)
        };
        Ok(Self { part, mixes: (0..1 << terms.players.len()).map(mix).collect::<Result<_>>()? })
    }

    /// Adds the terms of a row and a reference to their game.
    pub fn add_terms(
        &self,
        [row, reference]: [usize; 2],
        ranks: &[u16],
        game: &mut Game,
        DerivedBuffers { values, literals }: &mut DerivedBuffers,
    ) {
        let (players, margins) = (&self.part.sum.players, self.part.sum.outputs());
        for margin in 0..margins {
            values.clear();
            values.extend(self.mixes.iter().map(|Mixes { outputs, of_row, of_background }| {
                outputs.row(of_row[row])[of_background[reference] * margins + margin]
            }));
            for bit in (0..players.len()).map(|player| 1 << player) {
                for set in (0..values.len()).filter(|set| set & bit != 0) {
                    values[set] -= values[set ^ bit];
                }
            }
            // The value of the empty set is in the row's own margin.
            for (set, &value) in values.iter().enumerate().skip(1).filter(|(_, v)| **v != 0.0) {
                let members = players.iter().enumerate().filter(|(i, _)| set >> i & 1 == 1);
                literals.clear();
                literals.extend(members.map(|(_, &player)| 2 * Literal::from(ranks[player]) + 1));
                game.push(self.part.first_margin + margin, value, literals);
            }
        }
    }
}

//! The margins of all coalitions of one row and one reference, as a constant plus terms.
//!
//! A *term* adds its value to a margin in the coalitions that take some players from the row and
//! some from the reference. Each such condition is a *literal*.

use fearless_simd::prelude::*;

use super::masks::{MASK_PLAYERS, MaskedTerms, Moves, ROW_SHIFT};

/// With up to this many players in a model, each has one bit in all games, which are enumerated.
pub const NARROW_PLAYERS: usize = MASK_PLAYERS;

/// Twice a player's rank, plus 1 if it must come from the reference.
pub type Literal = u32;

/// The terms with one number of literals.
#[derive(Default)]
pub struct TermList {
    pub values: Vec<f64>,
    pub literals: Vec<Literal>,
}

/// The terms of one margin: as masks if they are to be enumerated, and otherwise as lists.
#[derive(Default)]
pub struct Terms {
    pub constant: f64,
    /// First what the row's scanned splits may add to any game, and then this game's other values.
    pub values: Vec<f64>,
    scanned: usize,
    pub masked: MaskedTerms,
    /// By the number of literals.
    pub lists: Vec<TermList>,
}

impl Terms {
    /// Starts the games of a row, and returns zeros for the values of its scanned splits.
    pub fn start_row(&mut self, scanned: usize) -> &mut [f64] {
        self.scanned = scanned;
        self.values.clear();
        self.values.resize(scanned, 0.0);
        &mut self.values
    }

    /// The list of the terms with `size` literals, and the values of the scanned splits.
    #[inline(always)]
    pub fn list(&mut self, size: usize) -> (&mut TermList, &[f64]) {
        if self.lists.len() <= size {
            self.lists.resize_with(size + 1, TermList::default);
        }
        (&mut self.lists[size], &self.values)
    }
}

/// A game, and the memory that the next one reuses.
#[derive(Default)]
pub struct Game {
    pub margins: Vec<Terms>,
    /// The ranks of the players that are in some term, rising. A player's index is its *slot*.
    pub players: Vec<usize>,
    pub is_narrow: bool,
    /// For each literal of the model: whether it occurs, and later its bit in a mask.
    bits: Vec<u32>,
}

impl Game {
    /// Starts a game of a model with this many players.
    pub fn reset(&mut self, players: usize, constants: &[f64]) {
        self.is_narrow = players <= NARROW_PLAYERS;
        self.bits.clear();
        self.bits.resize(2 * players, 0);
        for (terms, &constant) in self.margins.iter_mut().zip(constants) {
            terms.constant = constant;
            terms.values.truncate(terms.scanned);
            terms.masked.len = 0;
            for list in &mut terms.lists {
                list.values.clear();
                list.literals.clear();
            }
        }
    }

    /// Adds a term.
    #[inline(always)]
    pub fn push(&mut self, margin: usize, value: f64, literals: &[Literal]) {
        let terms = &mut self.margins[margin];
        if literals.is_empty() {
            terms.constant += value;
        } else if self.is_narrow {
            let mask = literals.iter().fold(0, |mask, &literal| mask | bit_of(literal));
            terms.masked.push(mask, terms.values.len());
            terms.values.push(value);
        } else {
            let (list, _) = terms.list(literals.len());
            list.values.push(value);
            list.literals.extend(literals.iter().copied());
        }
    }

    /// Finds the players, once all terms are added.
    #[inline(always)]
    pub fn find_players<S: Simd>(&mut self, simd: S) {
        self.players.clear();
        if self.is_narrow {
            let mut used = 0;
            for terms in &mut self.margins {
                used |= terms.masked.players(simd);
            }
            self.players.extend((0..NARROW_PLAYERS).filter(|rank| used >> rank & 1 == 1));
            return;
        }
        for list in self.margins.iter().flat_map(|terms| &terms.lists) {
            list.literals.iter().for_each(|&literal| self.bits[literal as usize] = 1);
        }
        let sides = self.bits.as_chunks::<2>().0.iter().enumerate();
        self.players.extend(sides.filter(|(_, sides)| **sides != [0, 0]).map(|(rank, _)| rank));
    }

    /// Gives each term a mask of slots. Players beyond a mask come from the reference where
    /// `beyond` has their bit, and the terms that this rules out are left out.
    #[inline(always)]
    pub fn write_masks(&mut self, beyond: usize) -> Moves {
        const RULED_OUT: u32 = 1 << MASK_PLAYERS;
        if self.is_narrow {
            // Each player moves from its rank to its slot, in steps of 1, 2, 4 and 8 bits.
            let mut moved = [0; 4];
            for (slot, &rank) in self.players.iter().enumerate() {
                let distance = rank - slot;
                for (i, moved) in moved.iter_mut().enumerate() {
                    *moved |= (distance as u32 >> i & 1) << (rank - distance % (1 << i));
                }
            }
            return moved.map(|players| players | players << ROW_SHIFT);
        }
        for (slot, rank) in self.players.iter().enumerate() {
            let bits = [0, 1].map(|side| match slot.checked_sub(MASK_PLAYERS) {
                None => bit_of((2 * slot + side) as Literal),
                Some(position) => RULED_OUT * u32::from(beyond >> position & 1 != side),
            });
            self.bits[2 * rank..][..2].copy_from_slice(&bits);
        }
        for Terms { values, scanned, masked, lists, .. } in &mut self.margins {
            values.truncate(*scanned);
            masked.reserve(lists.iter().map(|list| list.values.len()).sum());
            let mut len = 0;
            for (size, list) in lists.iter().enumerate().skip(1) {
                for (term, index) in list.literals.chunks_exact(size).zip(values.len() as u32..) {
                    let mask = term.iter().fold(0, |mask, &l| mask | self.bits[l as usize]);
                    (masked.masks[len], masked.indices[len]) = (mask, index);
                    len += usize::from(mask & RULED_OUT == 0);
                }
                values.extend_from_slice(&list.values);
            }
            masked.len = len;
        }
        Moves::default()
    }
}

/// The bit of a literal in a mask.
#[inline(always)]
fn bit_of(literal: Literal) -> u32 {
    1 << (literal / 2 + (1 - literal % 2) * ROW_SHIFT)
}

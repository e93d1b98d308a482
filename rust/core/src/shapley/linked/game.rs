//! The margins of all coalitions of one row and one reference, as a constant plus terms.
//!
//! A *term* adds its value to a margin in the coalitions that take some players from the row and
//! some from the reference. Each such condition is a *literal*.

/// With up to this many players in a model, each has one bit in all games, which are enumerated.
pub const NARROW_PLAYERS: usize = 15;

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
    pub values: Vec<f64>,
    /// The players from the row, and 32 bits higher those from the reference.
    pub masks: Vec<u64>,
    /// By the number of literals.
    pub lists: Vec<TermList>,
}

impl Terms {
    /// The list of the terms with `size` literals.
    #[inline(always)]
    pub fn list(&mut self, size: usize) -> &mut TermList {
        if self.lists.len() <= size {
            self.lists.resize_with(size + 1, TermList::default);
        }
        &mut self.lists[size]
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
    bits: Vec<u64>,
}

impl Game {
    /// Starts a game of a model with this many players.
    pub fn reset(&mut self, players: usize, constants: &[f64]) {
        self.is_narrow = players <= NARROW_PLAYERS;
        self.bits.clear();
        self.bits.resize(2 * players, 0);
        self.margins.resize_with(constants.len(), Terms::default);
        for (terms, &constant) in self.margins.iter_mut().zip(constants) {
            terms.constant = constant;
            terms.values.clear();
            terms.masks.clear();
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
            terms.values.push(value);
            terms.masks.push(literals.iter().fold(0, |mask, l| mask | 1 << (l / 2 + l % 2 * 32)));
        } else {
            let list = terms.list(literals.len());
            list.values.push(value);
            list.literals.extend(literals.iter().copied());
        }
    }

    /// Finds the players, once all terms are added.
    #[inline(always)]
    pub fn find_players(&mut self) {
        self.players.clear();
        if self.is_narrow {
            let union = |terms: &Terms| terms.masks.iter().fold(0, |union, mask| union | mask);
            let used = self.margins.iter().fold(0, |used, terms| used | union(terms));
            self.players
                .extend((0..NARROW_PLAYERS).filter(|rank| (used | used >> 32) >> rank & 1 == 1));
            return;
        }
        for list in self.margins.iter().flat_map(|terms| &terms.lists) {
            list.literals.iter().for_each(|&literal| self.bits[literal as usize] = 1);
        }
        let sides = self.bits.as_chunks::<2>().0.iter().enumerate();
        self.players.extend(sides.filter(|(_, sides)| **sides != [0, 0]).map(|(rank, _)| rank));
    }

    /// Gives each term a mask of slots. There must be no more than 32 players.
    #[inline(always)]
    pub fn write_masks(&mut self) {
        if self.is_narrow {
            let end = self.players.last().copied().unwrap_or(0);
            for unused in (0..end).rev().filter(|rank| !self.players.contains(rank)) {
                let below = ((1u64 << unused) - 1) * (1 << 32 | 1);
                for terms in &mut self.margins {
                    terms
                        .masks
                        .iter_mut()
                        .for_each(|mask| *mask = *mask & below | (*mask & !below) >> 1);
                }
            }
            return;
        }
        for (slot, rank) in self.players.iter().enumerate() {
            self.bits[2 * rank..][..2].copy_from_slice(&[1 << slot, 1 << (slot + 32)]);
        }
        for Terms { values, masks, lists, .. } in &mut self.margins {
            for (size, list) in lists.iter().enumerate().skip(1) {
                let mask =
                    |term: &[Literal]| term.iter().fold(0, |m, &l| m | self.bits[l as usize]);
                values.extend_from_slice(&list.values);
                masks.extend(list.literals.chunks_exact(size).map(mask));
            }
        }
    }
}

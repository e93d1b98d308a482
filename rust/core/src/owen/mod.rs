//! Owen values: Shapley values that respect a hierarchy of the players.

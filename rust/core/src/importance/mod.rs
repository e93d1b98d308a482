//! Permutation importance and feature deletion.

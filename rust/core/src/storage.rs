//! The bytes in which a saved explainer keeps a part of its model: its serde form, in postcard.
//!
//! That form has no names, so the order of a stored type's fields and variants is part of the file
//! format. A new variant goes last.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// Encodes a part of a model.
pub fn to_bytes(part: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(part).expect("every sequence knows its length")
}

/// Decodes a part of a model, in memory proportional to the bytes.
pub fn from_bytes<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|error| Error::Model(error.to_string()))
}

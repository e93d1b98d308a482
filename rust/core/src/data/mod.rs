//! Tables, backgrounds and groups of columns.

pub mod background;
pub mod copy;
pub mod matrix;
pub(crate) mod one_hot;
pub mod players;
pub mod unusual_rows;

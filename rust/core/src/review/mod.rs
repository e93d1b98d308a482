//! The kernels of a model's review: what changed, and whether its shapes and reasons hold.

pub mod association;
pub mod histogram;
pub mod monotonicity;
pub mod row_loss;
pub mod shift;
pub mod stability;

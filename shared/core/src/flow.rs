//! What a crate of flows builds on. To use batches, chains and steps, see `lambda-jobs-flows`.

pub use crate::client::Store;

//! What a crate of flows builds on. To use batches, chains and steps, see `lambda-jobs-flows`.

pub use crate::app::Journal;
pub use crate::client::{Coordinator, Ending, FollowUp, InFlow, Store};
pub use crate::job::read_data;
pub use crate::text::{derived_uuid, digest};
pub use crate::wire::{Role, Signal, Suspension};

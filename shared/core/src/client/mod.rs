//! What programs call: the dispatcher, which sends jobs, and the admin API, which looks after them.

pub mod admin;
mod coordinator;
mod dispatch;
mod endings;
mod ids;
mod parking;
mod payloads;
mod registry;
mod resources;
mod rules;
mod run_times;
mod store;
mod tracking;

pub use self::admin::Admin;
pub(crate) use self::coordinator::NO_COORDINATOR;
pub use self::coordinator::{Coordinator, Ending};
pub(crate) use self::dispatch::UniqueLease;
pub use self::dispatch::{Dispatch, DispatchError, Dispatched, Dispatcher, FollowUp, InFlow};
pub(crate) use self::endings::End;
pub(crate) use self::ids::HeldId;
pub(crate) use self::parking::{Entry, HORIZON, Parking, Start, ToPark};
pub(crate) use self::registry::{Declaration, Registry};
pub(crate) use self::resources::Resources;
pub(crate) use self::rules::{Rules, Ruling, Subject};
pub use self::store::Store;

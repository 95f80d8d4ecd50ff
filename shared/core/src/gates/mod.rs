//! The rules that can keep a job from running.

mod control;
mod debounce;
mod firing;
mod flow;
mod id;
mod lease;
mod limits;
mod once;
mod overlap;
mod track;
mod unique;

use crate::client::Resources;
use crate::engine::Gates;

/// Every gate, in the order in which it is asked.
pub(crate) fn all_gates(resources: &Resources) -> Gates {
    let control = || Box::new(control::Control::new(resources.rules.clone()));
    Gates {
        on_arrival: vec![
            Box::new(unique::FreeAtEnd),
            Box::new(limits::PassOnWake),
            Box::new(firing::Firing),
            Box::new(flow::NeedsFlows),
            Box::new(id::HoldId),
            control(),
            Box::new(id::AwaitOtherDispatch),
        ],
        // Limits and the last two come late, because what they do is not undone if the job is then held.
        before_start: vec![
            Box::new(debounce::Debounce),
            Box::new(once::Once),
            Box::new(overlap::NoOverlap),
            Box::new(limits::Limits::default()),
            // Again, because the job may have waited for the app's state or for a limit.
            control(),
            Box::new(id::ConfirmLock),
            Box::new(track::Track),
            Box::new(debounce::DropOvertaken),
            Box::new(unique::FreeAtStart),
        ],
    }
}

//! A forwarded job that ends without a run: its app is told first, so that it can tidy up as for any job that fails.

use super::Engine;
use super::result::RunResult;
use super::run::Run;
use crate::app::OutsideEnding;

/// Gives the result that then stands. The app may know better: a run that nobody waited for may have succeeded.
pub(super) async fn tell_app(engine: &Engine, run: &Run, result: RunResult) -> RunResult {
    let ending = match result {
        RunResult::Fatal(_) => OutsideEnding::Failed,
        RunResult::Expired => OutsideEnding::Expired,
        RunResult::Cancelled(_) => OutsideEnding::Cancelled,
        _ => return result,
    };
    let (delivery, registry) = (run.delivery(), &engine.resources().registry);
    let is_the_apps = delivery.job().is_some_and(|job| registry.is_the_apps_job(job, &delivery.policy));
    let lacks_its_payload = delivery.extras().is_some_and(|extras| extras.pointer.is_some());
    let is_duplicate = run.scope.has_id_record() && run.scope.held_id().is_none();
    if !is_the_apps || lacks_its_payload || is_duplicate {
        return result;
    }
    run.scope.set_outside_ending(ending);
    let Ok(found) = engine.handlers().find(registry, delivery) else { return result };
    let Ok(prepared) = (found.handler)(run.scope.clone()).await else { return result };
    match prepared.job.await.map_or_else(RunResult::from, |()| RunResult::Completed) {
        told @ (RunResult::Completed | RunResult::Snoozed(_) | RunResult::Unavailable(_)) => told,
        _ => result,
    }
}

//! Your jobs. To add one, write it in a file here and register it below.

mod check_port;
mod log;
mod total_invoice;

use lambda_jobs::{App, BoxError};

pub use self::check_port::CheckPort;
pub use self::total_invoice::{InvoiceLine, TotalInvoice};

/// What jobs share, such as database pools and HTTP clients. It is built just before the first job runs.
pub struct State {}

impl State {
    async fn connect() -> Result<Self, BoxError> {
        Ok(Self {})
    }
}

/// The app that every handler and the `jobs` command run.
pub fn app() -> App<State> {
    App::new(State::connect)
        .config(include_str!("../jobs.toml"))
        .extend(lambda_jobs_laravel::extension)
        .untyped("log", log::log)
        .job(check_port::check_port)
        .job(total_invoice::total_invoice)
}

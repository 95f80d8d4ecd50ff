//! Your jobs. To add one, write it in a file here and register it below.

mod fulfil;
mod import;
mod log;
mod shop;
mod total_invoice;

use lambda_jobs::{App, BoxError};

pub use self::fulfil::Fulfil;
pub use self::import::Import;
pub use self::shop::Shop;
pub use self::total_invoice::{InvoiceLine, TotalInvoice};

/// What jobs share, such as database pools and HTTP clients. It is built just before the first job runs.
pub struct State {
    /// The services that the examples call.
    pub shop: Box<dyn Shop>,
}

impl State {
    async fn connect() -> Result<Self, BoxError> {
        Ok(Self { shop: Box::new(shop::DemoShop) })
    }
}

/// The app that every handler and the `jobs` command run.
pub fn app() -> App<State> {
    App::new(State::connect)
        .config(include_str!("../jobs.toml"))
        .extend(lambda_jobs_laravel::extension)
        .flows(lambda_jobs_flows::Flows)
        .untyped("log", log::log)
        .job(import::import)
        .job(import::import_row)
        .job(import::send_summary)
        .job(fulfil::fulfil)
        .on_failure(fulfil::tell_the_owner)
        .job(total_invoice::total_invoice)
}

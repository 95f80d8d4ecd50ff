//! Hears of each ending, and gives it to its batch or its chain.

use async_trait::async_trait;
use futures_util::FutureExt;
use lambda_jobs::flow::{Coordinator, Ending};
use lambda_jobs::ports::side_by_side;
use lambda_jobs::{Dispatcher, Error};

use crate::chain;
use crate::part::Part;

/// What moves batches and chains on. Give it to [`App::flows`](lambda_jobs::App::flows).
pub struct Flows;

#[async_trait]
impl Coordinator for Flows {
    async fn ended(&self, endings: &[Ending<'_>]) -> Vec<Result<(), Error>> {
        let (mut results, mut calls) = (vec![Ok(()); endings.len()], Vec::new());
        for (place, ending) in endings.iter().enumerate() {
            match Part::of(ending.role) {
                Ok(Part::Link(rest)) => {
                    calls.push(chain::send_next(ending, rest).map(move |sent| (vec![place], sent)).boxed());
                }
                Err(error) => results[place] = Err(error),
            }
        }
        for (places, result) in side_by_side(calls).await {
            places.into_iter().for_each(|place| results[place] = result.clone());
        }
        results
    }

    async fn sweep(&self, _: &Dispatcher) -> Result<(), Error> {
        Ok(())
    }
}

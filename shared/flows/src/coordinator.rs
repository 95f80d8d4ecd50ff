//! Hears of each ending, and gives it to its batch or its chain.

use std::collections::BTreeMap;

use async_trait::async_trait;
use futures_util::FutureExt;
use lambda_jobs::flow::{Coordinator, Ending};
use lambda_jobs::ports::side_by_side;
use lambda_jobs::{Dispatcher, Error};

use crate::batch::{self, Tally};
use crate::chain;
use crate::part::Part;

/// What moves batches and chains on. Give it to [`App::flows`](lambda_jobs::App::flows).
pub struct Flows;

#[async_trait]
impl Coordinator for Flows {
    async fn ended(&self, endings: &[Ending<'_>]) -> Vec<Result<(), Error>> {
        let (mut results, mut calls) = (vec![Ok(()); endings.len()], Vec::new());
        // The members of one page share a write.
        let mut batches: BTreeMap<_, (Vec<usize>, BTreeMap<_, Tally>)> = BTreeMap::new();
        for (place, ending) in endings.iter().enumerate() {
            match Part::of(ending.role) {
                Ok(Part::Member(member)) => {
                    let (places, pages) = batches.entry(member.batch).or_default();
                    places.push(place);
                    pages.entry(member.page).or_default().add(member.index, ending.has_succeeded);
                }
                Ok(Part::Link(rest)) => {
                    calls.push(chain::send_next(ending, rest).map(move |sent| (vec![place], sent)).boxed());
                }
                Ok(Part::Callback(_)) => {}
                Err(error) => results[place] = Err(error),
            }
        }
        for (key, (places, pages)) in batches {
            let recording = batch::members_ended(&endings[places[0]].dispatcher, key, pages);
            calls.push(recording.map(|recorded| (places, recorded)).boxed());
        }
        for (places, result) in side_by_side(calls).await {
            places.into_iter().for_each(|place| results[place] = result.clone());
        }
        results
    }

    async fn sweep(&self, dispatcher: &Dispatcher) -> Result<(), Error> {
        batch::sweep(dispatcher).await
    }
}

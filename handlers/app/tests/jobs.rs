//! The example jobs, on the test kit.

use std::sync::Arc;
use std::time::Duration;

use app::{Fulfil, Import, InvoiceLine, Shop, State, TotalInvoice, app};
use async_trait::async_trait;
use lambda_jobs::BoxError;
use lambda_jobs::Outcome::{Completed, Failed};
use lambda_jobs::testing::TestQueue;
use lambda_jobs_flows::FlowDispatcher;
use parking_lot::Mutex;

/// Notes each call. Order 13 cannot be shipped.
#[derive(Clone, Default)]
struct FakeShop(Arc<Mutex<Vec<String>>>);

impl FakeShop {
    fn note(&self, call: &str) -> Result<(), BoxError> {
        self.0.lock().push(call.into());
        Ok(())
    }
}

#[async_trait]
impl Shop for FakeShop {
    async fn charge(&self, _: u64, _: &str) -> Result<String, BoxError> {
        self.note("charge").map(|()| "c1".into())
    }

    async fn refund(&self, charge: &str, _: &str) -> Result<(), BoxError> {
        self.note(&format!("refund {charge}"))
    }

    async fn ship(&self, order: u64, _: &str) -> Result<(), BoxError> {
        if order == 13 { Err("no van".into()) } else { self.note("ship") }
    }

    async fn set_stock(&self, product: &str, _: u32) -> Result<(), BoxError> {
        match product {
            "p1" => Err("down".into()),
            "p2" => panic!("a bug"),
            "p3" => std::future::pending().await,
            _ => Ok(()),
        }
    }

    async fn mail(&self, text: &str, _: &str) -> Result<(), BoxError> {
        self.note(text)
    }
}

fn kit() -> (TestQueue, FakeShop) {
    let shop = FakeShop::default();
    (TestQueue::new(app().with_state(State { shop: Box::new(shop.clone()) })), shop)
}

fn stock() -> Import {
    Import {
        name: "stock".into(),
        list: (0..499).map(|n| format!("p{n},{n}\r\n")).chain(["\nno comma".into()]).collect(),
    }
}

#[tokio::test(start_paused = true)]
async fn an_import_sends_one_summary_whichever_rows_fail_panic_or_time_out() {
    let (queue, shop) = kit();
    for _ in 0..2 {
        queue.dispatch(stock()).await.unwrap();
    }
    queue.drain().await;
    assert_eq!(*shop.0.lock(), ["stock: 496 of 500 rows imported"]);
}

#[tokio::test(start_paused = true)]
async fn an_import_shows_its_progress_and_can_be_cancelled() {
    let (queue, shop) = kit();
    queue.dispatch(Import { name: "stock".into(), list: "p0,1\np1,1".into() }).await.unwrap();
    queue.run().await;
    let batch = queue.dispatcher().batch("stock");
    assert_eq!(batch.status().await.unwrap().map(|status| (status.completed, status.pending)), Some((1, 1)));
    batch.cancel().await.unwrap();
    queue.drain().await;
    assert_eq!((queue.failed().len(), &*shop.0.lock()[0]), (0, "stock: 1 of 2 rows imported"));
}

#[tokio::test(start_paused = true)]
async fn an_order_is_charged_once_and_then_shipped_refunded_or_reported() {
    for (order, hours, expected) in [(7, 71, "ship"), (7, 73, "refund c1"), (13, 1, "order 13 is stuck: no van")] {
        let (queue, shop) = kit();
        for _ in 0..2 {
            queue.dispatch(Fulfil { order, cents: 500 }).id("order").await.unwrap();
        }
        queue.run().await;
        queue.advance(Duration::from_hours(hours));
        queue.dispatcher().signal("order", "confirmed", ()).await.unwrap();
        queue.drain().await;
        assert_eq!(*shop.0.lock(), ["charge", expected]);
    }
}

#[tokio::test]
async fn a_negative_invoice_fails_at_once() {
    let queue = TestQueue::new(app());
    for cents in [250, -250] {
        queue.dispatch(TotalInvoice { lines: vec![InvoiceLine { quantity: 2, cents }] }).await.unwrap();
    }
    assert_eq!(queue.drain().await.iter().map(|report| report.outcome).collect::<Vec<_>>(), [Completed, Failed]);
    assert_eq!(queue.failed().len(), 1);
}

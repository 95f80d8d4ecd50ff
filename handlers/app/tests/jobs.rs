//! The example jobs, on the test kit.

use std::net::TcpListener;
use std::time::Duration;

use app::{CheckPort, InvoiceLine, TotalInvoice, app};
use lambda_jobs::Outcome::{self, Completed, Expired, Failed, Retried};
use lambda_jobs::Report;
use lambda_jobs::testing::TestQueue;

fn outcomes(reports: Vec<Report>) -> Vec<Outcome> {
    reports.into_iter().map(|report| report.outcome).collect()
}

fn check(server: &TcpListener) -> CheckPort {
    CheckPort { host: "127.0.0.1".into(), port: server.local_addr().unwrap().port() }
}

#[tokio::test]
async fn a_check_succeeds_while_the_port_is_open_and_uses_its_tries_once_it_closes() {
    let (queue, server) = (TestQueue::new(app()), TcpListener::bind("127.0.0.1:0").unwrap());
    queue.dispatch(check(&server)).await.unwrap();
    assert_eq!(outcomes(queue.run().await), [Completed]);

    queue.dispatch(check(&server)).await.unwrap();
    drop(server);
    assert_eq!(outcomes(queue.drain().await), [Retried, Retried, Failed]);
}

#[tokio::test]
async fn a_stale_check_expires() {
    let queue = TestQueue::new(app());
    queue.dispatch(check(&TcpListener::bind("127.0.0.1:0").unwrap())).await.unwrap();
    queue.advance(Duration::from_mins(6));
    assert_eq!(outcomes(queue.run().await), [Expired]);
}

#[tokio::test]
async fn a_negative_invoice_fails_at_once() {
    let queue = TestQueue::new(app());
    for cents in [250, -250] {
        queue.dispatch(TotalInvoice { lines: vec![InvoiceLine { quantity: 2, cents }] }).await.unwrap();
    }
    assert_eq!(outcomes(queue.drain().await), [Completed, Failed]);
    assert_eq!(queue.failed().len(), 1);
}

//! Topics, routed queues and EventBridge events.

use lambda_jobs::Outcome::{Completed, Expired};
use serde_json::{Value, json};

use crate::support::{Bench, MINUTE, assert_mentions};

const ROUTES: &str = r#"
    defaults = { retention = "5m", tries = 1 }
    route = [
        { topic = "*User[A-Z]*", job = "job" },
        { topic = "prod-*", job = "other" },
        { queue = "raw-?", job = "other" },
        { event = "Order *", job = "job" },
    ]
"#;

fn envelope(topic: &str, extra: Value) -> Value {
    let arn = format!("arn:aws:sns:us-east-1:000000000000:{topic}");
    let mut envelope =
        json!({ "Type": "Notification", "MessageId": "sns-1", "TopicArn": arn, "Message": "{\"id\":7}" });
    envelope.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    envelope
}

#[tokio::test]
async fn the_first_matching_route_wins_and_otherwise_the_topic_names_the_job() {
    let bench = Bench::with(ROUTES, &["job", "other", "Plain", "App\\Jobs\\Legacy"], &[]);
    for topic in ["prod-UserCreated", "prod-usercreated", "Plain", "Plain.fifo", "Legacy"] {
        bench.queue.publish(topic, "not JSON").await;
    }
    let names: Vec<_> = bench.contexts().iter().map(|run| run.name().to_owned()).collect();
    assert_eq!(names, ["job", "other", "Plain", "Plain", "App\\Jobs\\Legacy"]);
    assert_eq!(bench.data()[0], "not JSON");
}

#[tokio::test]
async fn a_job_learns_its_topic_subject_and_attributes() {
    let bench = Bench::new(ROUTES);
    let extra = json!({ "Subject": "hi", "MessageAttributes": { "plan": { "Type": "String", "Value": "gold" } } });
    bench.send_body(envelope("prod-x", extra)).await.unwrap();
    bench.send_body(envelope("prod-x", json!({ "Subject": null, "SequenceNumber": "1" }))).await.unwrap();
    assert_eq!(bench.run().await, [Completed; 2]);
    let run = &bench.contexts()[0];
    assert_eq!(
        (run.id(), run.topic(), run.subject(), run.attribute("plan")),
        ("sns-1", Some("prod-x"), Some("hi"), Some("gold"))
    );
}

#[tokio::test]
async fn retention_counts_from_the_publish() {
    let bench = Bench::new(ROUTES);
    let published = bench.queue.engine().now().timestamp();
    bench.queue.advance(6 * MINUTE);
    bench.send_body(envelope("prod-x", json!({ "Timestamp": published }))).await.unwrap();
    assert_eq!(bench.run().await, [Expired]);
}

#[tokio::test]
async fn queue_and_event_routes_choose_the_job_whatever_the_body_says() {
    let (bench, posing) = (Bench::new(ROUTES), json!({ "job": "job", "data": 1 }));
    bench.send_body(&posing).queue("raw-1").await.unwrap();
    bench.run().await;
    bench.send_body(json!({ "detail-type": "Order Placed", "detail": { "id": 7 } })).await.unwrap();
    bench.run().await;
    assert_eq!(bench.data(), [posing, json!({ "id": 7 })]);
    assert_eq!((bench.contexts()[0].name(), bench.contexts()[1].name()), ("other", "job"));
}

#[tokio::test]
async fn what_has_no_job_is_kept_with_a_reason_that_says_what_to_do() {
    let confirmation =
        envelope("prod-x", json!({ "Type": "SubscriptionConfirmation", "SubscribeURL": "http://127.0.0.1:9" }));
    let cases = [
        ("jobs", confirmation.clone(), "confirm-subscription"),
        ("raw-1", confirmation, "confirm-subscription"),
        ("jobs", envelope("Nobody", json!({})), "topic `Nobody`"),
        ("jobs", json!({ "detail-type": "Refund", "detail": {} }), "event `Refund`"),
    ];
    for (queue, body, reason) in cases {
        let bench = Bench::new(ROUTES);
        bench.send_body(&body).queue(queue).await.unwrap();
        assert_mentions(&bench.queue.run().await[0].reason, &[reason]);
        assert_eq!(bench.queue.failed()[0].body, body.to_string());
    }
}

//! One suite for every store: in memory, Redis, Redis Cluster and DynamoDB. `make test-rust` starts the servers.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use lambda_jobs::ports::{Claim, Expected, Leases, Record, Records, Turns};
use lambda_jobs::testing::{MemoryRecords, MemoryStore};
use lambda_jobs::{Clock, Services, Settings, Time};

const MINUTE: Duration = Duration::from_mins(1);
const SHORT: Duration = Duration::from_millis(300);

fn services(variable: &str) -> Services {
    let url = std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set; run `make test-rust`"));
    Services::aws(&Settings::new("", [("JOBS_STORE_URL", &url), ("JOBS_RECORDS_URL", &url)]).unwrap()).unwrap()
}

fn unused_key() -> String {
    format!("{{{}}}", fastrand::u64(..))
}

async fn keeps_leases(store: Arc<dyn Leases>) {
    let holder =
        async |key: &str, owner: &str, ttl, capacity| match store.acquire(key, owner, ttl, capacity).await.unwrap() {
            Claim::Acquired => owner.to_owned(),
            Claim::Held { by, free_in } => Some(by).filter(|_| free_in <= MINUTE).unwrap(),
        };
    // Only the owner releases or hands over, and it may acquire again.
    let key = unused_key();
    assert_eq!([holder(&key, "a", MINUTE, 1).await, holder(&key, "a", MINUTE, 1).await], ["a", "a"]);
    assert!(!store.release(&key, "b").await.unwrap());
    assert!(!store.transfer(&key, "b", "c", MINUTE).await.unwrap());
    assert_eq!(holder(&key, "b", MINUTE, 1).await, "a");
    assert!(store.transfer(&key, "a", "done", MINUTE).await.unwrap());
    assert_eq!(holder(&key, "a", MINUTE, 1).await, "done");
    assert!(store.release(&key, "done").await.unwrap());
    assert_eq!(holder(&key, "b", MINUTE, 1).await, "b");

    // A lease lapses unless it is renewed, and cannot be renewed afterwards.
    let key = unused_key();
    holder(&key, "renewed", MINUTE / 2, 2).await;
    holder(&key, "killed", SHORT, 2).await;
    assert!(store.transfer(&key, "renewed", "renewed", MINUTE).await.unwrap());
    tokio::time::sleep(SHORT + SHORT / 4).await;
    assert!(!store.transfer(&key, "killed", "killed", MINUTE).await.unwrap());
    assert_eq!([holder(&key, "next", MINUTE, 2).await, holder(&key, "late", MINUTE, 2).await], ["next", "renewed"]);

    // Racers fill a key exactly.
    for capacity in [1, 5] {
        let (key, owners): (_, Vec<_>) = (unused_key(), (0..20).map(|n| format!("owner.{n}")).collect());
        let claims = join_all(owners.iter().map(|owner| store.acquire(&key, owner, MINUTE, capacity))).await;
        assert_eq!(
            claims.into_iter().filter(|claim| *claim.as_ref().unwrap() == Claim::Acquired).count(),
            capacity as usize
        );
    }
}

async fn keeps_records(records: Arc<dyn Records>) {
    let expiry = Time((Clock::default().now() + MINUTE).0 / 1000 * 1000);
    let record = |key: &str, value: &str| Record::new(key, value, expiry);
    let all = async |partition: &str| records.read(partition, "!"..="~", 100).await.unwrap();

    // A write finds what it expects, or its own version. A delete spares another version.
    let (partition, first, second) = (unused_key(), record("a", "one\0é"), record("a", "two"));
    let write = async |record, expected| records.write(&partition, record, expected).await.unwrap();
    assert!(!write(&first, Expected::Version(7)).await);
    assert!(write(&first, Expected::Nothing).await && write(&first, Expected::Nothing).await);
    assert!(!write(&second, Expected::Nothing).await && !write(&second, Expected::Version(7)).await);
    assert_eq!(all(&partition).await, std::slice::from_ref(&first));
    for _ in 0..2 {
        assert!(write(&second, Expected::Version(first.version)).await);
    }
    records.delete(&partition, "a", Some(first.version)).await.unwrap();
    assert_eq!(all(&partition).await, std::slice::from_ref(&second));
    for version in [Some(second.version), Some(second.version), None] {
        records.delete(&partition, "a", version).await.unwrap();
        assert_eq!(all(&partition).await, []);
    }

    // Ranges include both ends, and may span more than one of DynamoDB's pages.
    let (partition, large) = (unused_key(), "x".repeat(300_000));
    for key in ["b", "a", "c", "ab", "B", "a:1"] {
        assert!(records.write(&partition, &record(key, &large), Expected::Anything).await.unwrap());
    }
    for (range, limit, expected) in [("!"..="~", 9, "B a a:1 ab b c"), ("a"..="a", 9, "a"), ("a!"..="b", 2, "a:1 ab")] {
        let found = records.read(&partition, range, limit).await.unwrap();
        assert_eq!(found.iter().map(|record| &*record.key).collect::<Vec<_>>().join(" "), expected);
    }

    // Of racers, one writes, and each reserves a number of its own.
    let (partition, rivals): (_, Vec<_>) = (unused_key(), (0..20).map(|_| record("a", "")).collect());
    let written = join_all(rivals.iter().map(|rival| records.write(&partition, rival, Expected::Nothing))).await;
    assert_eq!(written.into_iter().filter(|written| *written == Ok(true)).count(), 1);
    let (counter, base) = (unused_key(), 1_800_000_000_000_001);
    let reserve = async |within| records.reserve(&counter, within, 10, expiry).await.unwrap();
    let mut numbers: Vec<_> =
        join_all((0..20).map(|_| reserve(base..=base + 145))).await.into_iter().flatten().collect();
    numbers.sort_unstable();
    assert_eq!(numbers, (0..15).map(|n| base + 10 * n).collect::<Vec<_>>());
    assert_eq!(reserve(base..=base + 150).await, Some(base + 150));
    assert_eq!(reserve(base + 900..=base + 999).await, Some(base + 900));
    records.check(&partition).await.unwrap();
}

/// Redis keeps records in memory, so it must drop them when it may.
async fn frees_memory(records: Arc<dyn Records>) {
    let (retired, shortened, mixed, now) = (unused_key(), unused_key(), unused_key(), Clock::default().now());
    let write = async |partition, key, kept_for| {
        records.write(partition, &Record::new(key, "", now + kept_for), Expected::Anything).await.unwrap()
    };
    for partition in [&retired, &shortened, &mixed] {
        write(partition, "a", MINUTE).await;
    }
    records.retire(&retired, now + SHORT).await.unwrap();
    write(&shortened, "a", SHORT).await;
    write(&mixed, "b", SHORT).await;
    tokio::time::sleep(2 * SHORT).await;
    let has_first = async |partition| !records.read(partition, "a"..="a", 1).await.unwrap().is_empty();
    assert_eq!([has_first(&retired).await, has_first(&shortened).await, has_first(&mixed).await], [false, false, true]);
}

/// Makes the same random calls on Redis and in memory, and expects the same answers.
async fn takes_turns_like_the_kit(real: Arc<dyn Turns>) {
    let (model, line, mut dice) = (MemoryStore::new(Clock::default()), unused_key(), fastrand::Rng::with_seed(1));
    let (mut ids, mut leased) = (Vec::<String>::new(), 0);
    // Every call first lines up what is due, and so little comes due at once that the order is the same.
    for step in 1..1500 {
        let now = Time(step * 1000);
        let some_id = dice.choice(&ids).cloned().unwrap_or_default();
        match dice.u8(..8) {
            0..=3 => {
                let due = now.0 + if dice.u8(..5) == 0 { 7000 } else { 0 };
                ids.push(format!("{}:{due:015}{step:08}", dice.choice(["", "a", "ab", "b"]).unwrap()));
                let mut jobs = vec![(ids.last().unwrap().clone(), format!("job {step}"))];
                // As when the answer to an earlier push was lost.
                jobs.extend((step % 5 == 0 && !some_id.is_empty()).then(|| (some_id, "again".into())));
                tokio::try_join!(real.push(&line, &jobs, now), model.push(&line, &jobs, now)).unwrap();
            }
            4 | 5 => {
                let until = Time(now.0 + 20_000);
                let (ours, theirs) =
                    tokio::try_join!(real.lease(&line, 1, now, until), model.lease(&line, 1, now, until)).unwrap();
                leased += ours.jobs.len();
                assert_eq!((ours.jobs, ours.last_lapse), (theirs.jobs, theirs.last_lapse), "step {step}");
            }
            6 => {
                let gone = [some_id.as_str()];
                tokio::try_join!(real.remove(&line, &gone), model.remove(&line, &gone)).unwrap();
            }
            _ => {
                let lease = [(some_id.as_str(), Time(now.0 + 50_500 + step))];
                tokio::try_join!(real.extend(&line, &lease), model.extend(&line, &lease)).unwrap();
            }
        }
        assert_eq!(real.backlog(&line, 10, now).await, model.backlog(&line, 10, now).await, "step {step}");
    }
    assert!(leased > 300);
}

#[tokio::test]
async fn in_memory() {
    keeps_leases(Arc::new(MemoryStore::new(Clock::default()))).await;
    keeps_records(Arc::new(MemoryRecords::default())).await;
}

#[tokio::test]
async fn on_dynamodb() {
    keeps_leases(services("TEST_DYNAMODB").leases.unwrap()).await;
    keeps_records(services("TEST_DYNAMODB_RECORDS").records.unwrap()).await;
}

#[tokio::test]
async fn on_redis_and_on_a_cluster() {
    for Services { leases, turns, records, .. } in ["TEST_REDIS", "TEST_REDIS_CLUSTER"].map(services) {
        keeps_leases(leases.unwrap()).await;
        keeps_records(records.clone().unwrap()).await;
        frees_memory(records.unwrap()).await;
        takes_turns_like_the_kit(turns.unwrap()).await;
    }
}

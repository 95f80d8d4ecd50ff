"""`artisan lambda-jobs:inspect`: its verdicts, and that what it prints compiles and takes real payloads."""

import json

import pytest
from test_adoption import cargo

from harness.processes import ROOT

MANIFEST = """
package = { name = "moved", edition = "2024" }

[dependencies]
lambda-jobs = { path = "ROOT/shared/core" }
lambda-jobs-laravel = { path = "ROOT/shared/laravel" }
serde = { version = "1", features = ["derive"] }
serde_json = "1"
tokio = { version = "1", features = ["macros"] }
"""
MAIN = """
use lambda_jobs::testing::TestQueue;
use lambda_jobs::{App, Context, Dispatch, Job, JobResult};

mod bare;
mod receipt;
mod thank;

async fn print(job: impl Job, _: Context) -> JobResult {
    Ok(println!("{}", serde_json::to_string(&job)?))
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let app = App::stateless().config(include_str!("jobs.toml")).extend(lambda_jobs_laravel::extension);
    let app = app.job::<thank::Thank, _, _>(print);
    let queue = TestQueue::new(app.job::<receipt::SendReceipt, _, _>(print).job::<bare::Bare, _, _>(print));
    for body in include_str!("bodies").lines() {
        queue.dispatch(Dispatch::plain(body)).await.unwrap();
        assert_eq!(queue.run().await[0].reason, "");
    }
}
"""


def inspect(laravel, name, status=0):
    return laravel.php("artisan", f"lambda-jobs:inspect {name}", status=status)


def test_what_it_prints_compiles_and_takes_the_jobs_payloads(world, laravel):
    source = world.folder / "moved/src"
    source.mkdir(parents=True)
    printed = inspect(laravel, "App/Jobs/SendReceipt")
    toml = "".join(line[2:] for line in printed.splitlines(True) if line.startswith("//   "))
    assert printed.startswith("// Safe to move") and "retention = 300" in toml
    laravel.php("dispatch", "movable")
    bodies = "\n".join(message["MessageBody"] for message in laravel.sent())
    files = {"receipt.rs": printed, "bare.rs": inspect(laravel, "Bare"), "jobs.toml": toml, "bodies": bodies}
    files |= {
        "thank.rs": inspect(laravel, "Thank"),
        "main.rs": MAIN,
        "../Cargo.toml": MANIFEST.replace("ROOT", str(ROOT)),
    }
    for name, text in files.items():
        (source / name).write_text(text)
    defaults, changed, bare, listener = map(json.loads, cargo("run", "--quiet", cwd=source).splitlines())
    assert defaults == {
        "copyToSales": True,
        "limit": 10,
        "rate": 1.0,
        "plan": "PastDue",
        "tags": {"a": ["Paid"]},
        "neverSet": None,
        "untyped": None,
        "type": '"#quoted" \\ é\n',
        "self": 0,
        "user": {"class": "App\\Cases\\User", "id": 7, "connection": None},
        "note": None,
        "placedAt": "2026-07-01T00:00:00+00:00",
        "lines": [1],
    }
    differences = {"copyToSales": False, "limit": None, "plan": "Paid", "tags": [], "self": "x"}
    assert (changed, bare, listener) == (defaults | differences, {}, {"data": [7]})


@pytest.mark.parametrize(
    "name, obstacle",
    [
        ("NeverOverlaps", "middleware()"),
        ("Succeeds", "failed()"),
        ("IsUnique", "unique lock"),
        ("HasMaxExceptions", "maxExceptions"),
        ("FailsOnTimeout", "failOnTimeout"),
    ],
)
def test_it_says_why_a_job_must_stay(laravel, name, obstacle):
    printed = inspect(laravel, f"App/Cases/{name}", status=1)
    assert printed.startswith("// NOT safe") and obstacle in printed and "forward = true" in printed


def test_it_says_what_to_do_about_mail_and_an_unknown_class(laravel):
    assert "only PHP can run" in inspect(laravel, "Welcome", status=1)
    assert "give its namespace" in inspect(laravel, "Nothing", status=2)

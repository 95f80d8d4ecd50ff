//! The library through its public API. `make test-rust` starts the servers that `stores` needs.

mod config;
mod dispatch;
mod fairness;
mod fuzz;
mod guards;
mod laravel;
mod operate;
mod outcomes;
mod routes;
mod schedule;
mod simulation;
mod stored;
mod stores;
mod support;
mod threads;
mod worker;

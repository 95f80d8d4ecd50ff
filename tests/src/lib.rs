//! Compiles the Rust examples of the README and the docs, as doctests.

#![cfg(doctest)]

#[doc = include_str!("../../README.md")]
mod readme {}

#[doc = include_str!("../../docs/jobs.md")]
mod jobs {}

#[doc = include_str!("../../docs/dispatching.md")]
mod dispatching {}

#[doc = include_str!("../../docs/laravel.md")]
mod laravel {}

#[doc = include_str!("../../docs/flows.md")]
mod flows {}

//! What the tests share: stores, servers, processes, faults and tasks that can be watched.

#![cfg(unix)]

pub mod backend;
#[cfg(doctest)]
mod docs;
pub mod fleet;
pub mod ledger;
pub mod probe;
pub mod proxy;
pub mod redis_server;
pub mod tap;

use std::fmt::Display;
use std::time::{Duration, Instant};

pub use backend::Backend;
pub use probe::Probe;

/// Long enough that only a hang reaches it.
const PATIENCE: Duration = Duration::from_secs(60);

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Waits until the condition holds.
pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !holds().await {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(ms(10)).await;
    }
}

/// Asserts that a message has each of these parts.
#[track_caller]
pub fn assert_mentions(message: impl Display, parts: &[&str]) {
    let message = message.to_string();
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in {message:?}");
    }
}

/// `full` under `tests/run --full`, and otherwise `scaled_down`.
pub fn volume(full: u64, scaled_down: u64) -> u64 {
    if std::env::var_os("FULL_SIZE").is_some() { full } else { scaled_down }
}

/// Runs a test to its end, or fails it if it hangs.
pub fn run_test(test: impl Future<Output = ()>) {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let tokio = builder.worker_threads(2).enable_all().build().unwrap();
    let limit = secs(volume(1800, 180));
    tokio.block_on(async { tokio::time::timeout(limit, test).await }).expect("the test hung");
}

/// Makes a test for each store out of an `async fn(Backend)`.
#[macro_export]
macro_rules! on_each_store {
    ($test:ident) => {
        mod $test {
            #[test]
            fn sqlite() {
                $crate::run_test(super::$test($crate::Backend::sqlite()));
            }

            #[test]
            #[ignore = "needs a server: tests/run starts it"]
            fn redis() {
                $crate::run_test(super::$test($crate::Backend::redis()));
            }
        }
    };
}

/// Makes a test out of an `async fn()` that needs a Redis server.
#[macro_export]
macro_rules! on_redis {
    ($test:ident) => {
        mod $test {
            #[test]
            #[ignore = "needs a server: tests/run starts it"]
            fn redis() {
                $crate::run_test(super::$test());
            }
        }
    };
}

/// Makes a test out of an `async fn(Backend)` that is about SQLite, or about no store in particular.
#[macro_export]
macro_rules! on_sqlite {
    ($test:ident) => {
        mod $test {
            #[test]
            fn sqlite() {
                $crate::run_test(super::$test($crate::Backend::sqlite()));
            }
        }
    };
}

/// A variable that `tests/servers` sets. Without it the test fails; it is never skipped.
pub fn provided(variable: &str) -> String {
    std::env::var(variable)
        .unwrap_or_else(|_| panic!("{variable} isn't set; run the tests with tests/run"))
}

//! What the tests share: stores, servers, processes, faults and tasks that can be watched.

#![cfg(unix)]
#![recursion_limit = "256"]

pub mod backend;
pub mod browser;
pub mod certificates;
#[cfg(doctest)]
mod docs;
pub mod fleet;
pub mod inbox;
pub mod ledger;
pub mod log;
pub mod probe;
pub mod programs;
pub mod proxy;
pub mod server;
pub mod sql;
pub mod switch;
pub mod tap;
pub mod topic;
pub mod web;

use std::fmt::Display;
use std::time::{Duration, Instant};

pub use backend::Backend;
pub use probe::Probe;
pub use topic::Topic;

/// Long enough that only a hang reaches it.
const PATIENCE: Duration = Duration::from_secs(60);

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Waits until the condition holds.
pub async fn until(what: &str, holds: impl AsyncFnMut() -> bool) {
    assert!(holds_within(PATIENCE, holds).await, "gave up waiting until {what}");
}

async fn holds_within(patience: Duration, mut holds: impl AsyncFnMut() -> bool) -> bool {
    let started = Instant::now();
    while !holds().await {
        if started.elapsed() >= patience {
            return false;
        }
        tokio::time::sleep(ms(10)).await;
    }
    true
}

/// Asserts that a message has each of these parts.
#[track_caller]
pub fn assert_mentions(message: impl Display, parts: &[&str]) {
    let message = message.to_string();
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in {message:?}");
    }
}

/// Letters that compression shrinks by less than a third.
pub fn noise(length: usize) -> String {
    use rand::SeedableRng;
    use rand::distr::{Alphanumeric, SampleString};

    Alphanumeric.sample_string(&mut rand::rngs::SmallRng::seed_from_u64(7), length)
}

/// `full` under `tests/run --full`, and otherwise `scaled_down`.
pub fn volume(full: u64, scaled_down: u64) -> u64 {
    if std::env::var_os("FULL_SIZE").is_some() { full } else { scaled_down }
}

/// Runs a test to its end, or fails it if it hangs.
pub fn run_test(test: impl Future<Output = ()>) {
    run_test_within(secs(volume(1800, 180)), test);
}

pub fn run_test_within(limit: Duration, test: impl Future<Output = ()>) {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let tokio = builder.worker_threads(2).enable_all().build().unwrap();
    tokio.block_on(async { tokio::time::timeout(limit, test).await }).expect("the test hung");
}

/// Makes a module of tests that need a server, each of which runs one future.
#[macro_export]
macro_rules! with_servers {
    ($test:ident { $($name:ident => $run:expr),* } $($more:item)?) => {
        mod $test {
            $(
                #[test]
                #[ignore = "needs a server: tests/run starts it"]
                fn $name() {
                    $crate::run_test(async { $run.await });
                }
            )*
            $($more)?
        }
    };
}

/// Makes a test for each server that `tests/servers` starts out of an `async fn(Backend)`.
#[macro_export]
macro_rules! on_each_shared_server {
    ($test:ident $($more:item)?) => {
        $crate::with_servers!($test {
            redis => super::$test($crate::Backend::redis()),
            postgres => super::$test($crate::Backend::postgres()),
            mysql => super::$test($crate::Backend::mysql())
        } $($more)?);
    };
}

/// The same, and one for SQLite.
#[macro_export]
macro_rules! on_each_store {
    ($test:ident) => {
        $crate::on_each_shared_server! {
            $test
            #[test]
            fn sqlite() {
                $crate::run_test(super::$test($crate::Backend::sqlite()));
            }
        }
    };
}

/// The same for the three SQL stores, each in a database of its own.
#[macro_export]
macro_rules! on_each_table {
    ($test:ident) => {
        $crate::with_servers!($test {
            sqlite => super::$test($crate::Backend::sqlite()),
            postgres => super::$test($crate::Backend::postgres().in_own_database()),
            mysql => super::$test($crate::Backend::mysql().in_own_database())
        });
    };
}

/// Makes a test for PostgreSQL and one for MySQL out of an `async fn(Backend)`.
#[macro_export]
macro_rules! on_each_sql_server {
    ($test:ident) => {
        $crate::with_servers!($test {
            postgres => super::$test($crate::Backend::postgres()),
            mysql => super::$test($crate::Backend::mysql())
        });
    };
}

/// The same out of an `async fn<DB: Application>(Backend)`.
#[macro_export]
macro_rules! on_each_sqlx {
    ($test:ident) => {
        $crate::with_servers!($test {
            postgres => super::$test::<sqlx::Postgres>($crate::Backend::postgres()),
            mysql => super::$test::<sqlx::MySql>($crate::Backend::mysql())
        });
    };
}

/// Makes a test for each kind of server out of an `async fn(Server)`, which gets a durable one of
/// its own.
#[macro_export]
macro_rules! on_each_server {
    ($test:ident) => {
        $crate::with_servers!($test {
            redis => super::$test($crate::server::Server::durable_redis().await),
            postgres => super::$test($crate::server::Server::postgres(&[]).await),
            mysql => super::$test($crate::server::Server::mysql(&[]).await)
        });
    };
}

/// Makes a test for Kafka and one for RocketMQ out of an `async fn(Topic)`, which gets a new topic
/// on the server that the tests share.
#[macro_export]
macro_rules! on_each_broker {
    ($test:ident) => {
        $crate::with_servers!($test {
            kafka => super::$test($crate::Topic::kafka().await),
            rocketmq => super::$test($crate::Topic::rocketmq().await)
        });
    };
}

/// The same out of an `async fn(Server)`, which gets a broker of its own.
#[macro_export]
macro_rules! on_each_broker_server {
    ($test:ident) => {
        $crate::with_servers!($test {
            kafka => super::$test($crate::server::Server::kafka(&[]).await),
            rocketmq => super::$test($crate::server::Server::rocketmq(&[]).await)
        });
    };
}

/// Makes a test out of an `async fn()` that needs a Redis server.
#[macro_export]
macro_rules! on_redis {
    ($test:ident) => {
        $crate::with_servers!($test { redis => super::$test() });
    };
}

/// Makes a test out of an `async fn()` that needs a PostgreSQL server.
#[macro_export]
macro_rules! on_postgres {
    ($test:ident) => {
        $crate::with_servers!($test { postgres => super::$test() });
    };
}

/// Makes a test out of an `async fn()` that needs a MySQL server.
#[macro_export]
macro_rules! on_mysql {
    ($test:ident) => {
        $crate::with_servers!($test { mysql => super::$test() });
    };
}

/// Makes a test out of an `async fn(Browser)`.
#[macro_export]
macro_rules! in_a_browser {
    ($test:ident) => {
        $crate::with_servers!($test { chromium => super::$test($crate::browser::Browser::open().await) });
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

//! What every store must do, tested through the `Store` trait alone.

#![cfg(unix)]

mod batches;
mod cells;
mod changes;
mod claims;
mod formats;
mod queries;
mod records;
mod slots;

use durable_tasks::store::{Claim, Lane, Lease, Outcome, Record, Set, Take, Target, Token, Write};
use durable_tasks::{Status, TaskId};
use support::backend::Raw;
use support::secs;

fn lane(name: &'static str) -> Lane {
    Lane::new(name)
}

fn take(name: &'static str, limit: usize) -> Take {
    Take::new(lane(name), limit)
}

fn claim_of(takes: impl Into<Vec<Take>>) -> Claim {
    let lease = Lease { token: Token::random(), duration: secs(60) };
    Claim { takes: takes.into(), max_bytes: usize::MAX, lease, due_by: None }
}

async fn claim(raw: &Raw, claim: Claim) -> Vec<Record> {
    match raw.write(Write::Claim(claim)).await {
        Outcome::Claimed(records) => records,
        other => panic!("{other:?}"),
    }
}

/// The ids of up to `limit` tasks claimed from the plain lane of this name.
async fn claim_ids(raw: &Raw, name: &'static str, limit: usize) -> Vec<TaskId> {
    ids(&claim(raw, claim_of([take(name, limit)])).await)
}

fn ids(records: &[Record]) -> Vec<TaskId> {
    records.iter().map(|record| record.id).collect()
}

fn set_status(record: &Record, status: Status) -> Set {
    Set::new(Target::from(record), record.state.with_status(status))
}

/// Asserts that an outcome matches a pattern.
macro_rules! assert_outcome {
    ($outcome:expr, $pattern:pat $(if $guard:expr)?) => {
        let outcome = $outcome;
        assert!(matches!(outcome, $pattern $(if $guard)?), "got {outcome:?}");
    };
}
use assert_outcome;

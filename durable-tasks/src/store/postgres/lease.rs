//! The statement that claims.

use super::arguments::Element::{Number, Text, Time};
use super::arguments::Statement;
use crate::record::Timestamp;
use crate::store::sql::{self, Scope, Value};
use crate::store::{Claim, Lane, Take};

/// Its rows are records, in any order.
pub(super) fn statement(
    scope: &Scope,
    claim: &Claim,
    takes: &[Take],
    max_bytes: usize,
) -> Statement {
    let values = [
        Value::text(&scope.namespace),
        Value::number(scope.format),
        Value::number(Timestamp::default().plus(claim.lease.duration).as_millis()),
        Value::number(claim.lease.token.0),
        Value::number(scope.node.0),
        Value::Time(claim.due_by),
        Value::number(max_bytes),
    ];
    let take = |Take { lane, limit, due_from, .. }: &Take| {
        let Lane { name, priority, crashes, unprepared } = lane;
        [
            Value::Text(Some(name.clone())),
            Value::number(*priority),
            Value::number(*crashes),
            Value::number(*unprepared),
            Value::number(*limit),
            Value::Time(*due_from),
        ]
    };
    let columns = sql::record_columns::<sqlx::Postgres>(true, true);
    Statement::new([include_str!("sql/lease.sql"), &columns].concat(), &values).bind_columns(
        [Text, Number, Number, Number, Number, Time],
        &Vec::from_iter(takes.iter().map(take)),
    )
}

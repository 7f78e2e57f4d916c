//! The statement that makes a whole batch, if that has only new tasks and successes.

use std::collections::HashSet;
use std::time::Duration;

use super::arguments::Element::{Bytes, Id, Number, Text};
use super::arguments::Statement;
use crate::record::{State, Timestamp, Token, When};
use crate::store::sql::{Scope, Value, escape_key, text_or_binary};
use crate::store::{Insert, Set, Write};

/// Far below where an interval loses precision, or takes a time past [`Timestamp::MAX`].
const LONGEST_SPAN: Duration = Duration::from_secs(10 * 365 * 86_400);

/// Its one row has an array of the ids that were added or changed. A node that is locked out gets
/// no row. `None` if some write is of another kind, or two name one task.
pub(super) fn statement(scope: &Scope, writes: &[Write]) -> Option<Statement> {
    let (mut successes, mut inserts) = (Vec::new(), Vec::new());
    let mut tasks = HashSet::with_capacity(writes.len());
    for write in writes {
        match write {
            _ if !tasks.insert(write.task()?) => return None,
            Write::Set(set) => successes.push(success_values(set)?),
            Write::Insert(insert) => inserts.push(insert_values(insert)?),
            _ => return None,
        }
    }
    let values =
        [Value::text(&scope.namespace), Value::number(scope.format), Value::number(scope.node.0)];
    let success_types = [Id, Number, Number, Number, Number, Text, Text];
    let insert_types = [Id, Text, Text, Number, Number, Number, Number, Text, Text, Bytes];
    let statement = Statement::new(include_str!("sql/plain.sql"), &values);
    Some(statement.bind_columns(success_types, &successes).bind_columns(insert_types, &inserts))
}

fn success_values(set @ Set { target, state, .. }: &Set) -> Option<[Value<'_>; 7]> {
    let [output, binary_output] = text_or_binary(state.output.as_deref());
    let fits = matches!(state, State { unprepared: false, key_rule: None, progress: None, .. });
    (set.is_a_plain_success() && fits && binary_output.is_null()).then(|| {
        [
            Value::Id(target.id),
            Value::number(target.token.0),
            Value::number(state.priority),
            Value::number(state.failures),
            Value::number(state.crashes),
            Value::Text(state.last_error.as_deref().map(Into::into)),
            output,
        ]
    })
}

fn insert_values(insert @ Insert { state, lease, .. }: &Insert) -> Option<[Value<'_>; 10]> {
    let When::After(delay) = insert.due else { return None };
    let lease_span = lease.map(|lease| lease.duration);
    let fits =
        insert.is_plain() && state.is_fresh() && lease_span.max(Some(delay)) <= Some(LONGEST_SPAN);
    let millis = |span| Timestamp::default().plus(span).as_millis().cast_signed();
    let [text, binary] = text_or_binary(Some(&insert.payload));
    fits.then(|| {
        [
            Value::Id(insert.id),
            Value::text(&insert.name),
            Value::Text(insert.key.as_deref().map(escape_key)),
            Value::number(state.priority),
            Value::Number(Some(millis(delay))),
            Value::Number(lease_span.map(millis)),
            Value::number(lease.map_or(Token::NONE, |lease| lease.token).0),
            Value::Text(state.trace.as_ref().map(|trace| trace.as_str().into())),
            text,
            binary,
        ]
    })
}

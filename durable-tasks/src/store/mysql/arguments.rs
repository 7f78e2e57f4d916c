//! Binding values.
//!
//! MySQL has no arrays, and a statement of each length must be prepared anew. So lists come only
//! in lengths that are powers of two.

use sqlx::mysql::MySqlArguments;
use sqlx::query::Query;
use sqlx::{AssertSqlSafe, MySql};

use crate::store::sql::Value;
use crate::store::time_text::format_time;

/// From SQL that the dialects share.
pub(super) fn bind(sql: &str, values: &[Value<'_>]) -> Query<'static, MySql, MySqlArguments> {
    let sql = sql.replace("/* by id */", "FORCE INDEX (PRIMARY)");
    let mut sql = sql.replace("/* by ", "FORCE INDEX (durable_tasks_").replace(" */", ")");
    if let Some(Value::Ids(ids)) = values.iter().find(|value| matches!(value, Value::Ids(_))) {
        sql = sql.replace("IN ?", &format!("IN ({})", list("?", ids.len().next_power_of_two())));
    }
    values.iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, value| match value {
        Value::Number(number) => query.bind(number),
        Value::Text(text) => query.bind(text.as_deref()),
        Value::Bytes(bytes) => query.bind(bytes),
        Value::Time(time) => query.bind(time.map(format_time)),
        Value::Id(id) => query.bind(id.to_string()),
        Value::Ids(ids) => {
            let padded = ids.iter().cycle().take(ids.len().next_power_of_two());
            padded.fold(query, |query, id| query.bind(id.to_string()))
        }
    })
}

pub(super) fn list(item: &str, times: usize) -> String {
    vec![item; times].join(", ")
}

//! Binding values, singly and as arrays.

use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::postgres::types::Oid;
use sqlx::postgres::{PgArgumentBuffer, PgArguments, PgConnection, PgHasArrayType, PgTypeInfo};
use sqlx::query::Query;
use sqlx::{AssertSqlSafe, Encode, Postgres, Type};
use uuid::Uuid;

use crate::record::{TaskId, Timestamp};
use crate::store::sql::{Failure, Result, Row, Value};

/// PostgreSQL counts microseconds from the year 2000.
pub(super) const EPOCH_MILLIS: i64 = 946_684_800_000;

pub(super) struct Statement(Query<'static, Postgres, PgArguments>);

/// The field of each value in a column, all of which are of one variant.
macro_rules! array {
    ($column:expr, $variant:pat => $element:expr) => {
        Vec::from_iter($column.map(|value| if let $variant = value { $element } else { None }))
    };
}

impl Statement {
    pub fn new(sql: String, values: &[Value<'_>]) -> Self {
        let query = sqlx::query(AssertSqlSafe(sql)).persistent(false);
        Self(values.iter().fold(query, |query, value| match value {
            Value::Number(number) => query.bind(number),
            Value::Text(text) => query.bind(text.as_deref()),
            Value::Bytes(bytes) => query.bind(bytes),
            Value::Time(time) => query.bind(time.map(Time)),
            Value::Id(id) => query.bind(uuid(id)),
            Value::Ids(ids) => query.bind(Vec::from_iter(ids.iter().map(uuid))),
        }))
    }

    /// From SQL that the dialects share.
    pub fn shared(sql: &str, values: &[Value<'_>]) -> Self {
        let sql = sql.replace("IN ?", "= ANY (?)");
        let mut pieces = sql.split('?');
        let first = pieces.next().unwrap_or_default().to_owned();
        let numbered = pieces.zip(1..).fold(first, |sql, (piece, n)| format!("{sql}${n}{piece}"));
        Self::new(numbered, values)
    }

    /// Binds an array for each column of these rows.
    pub fn columns<'a>(self, rows: impl Iterator<Item = &'a [Value<'a>]> + Clone) -> Self {
        let first = rows.clone().next().unwrap_or_default();
        Self(first.iter().enumerate().fold(self.0, |query, (index, example)| {
            let column = rows.clone().filter_map(|row| row.get(index));
            match example {
                Value::Number(_) => query.bind(array!(column, Value::Number(it) => *it)),
                Value::Text(_) => query.bind(array!(column, Value::Text(it) => it.as_deref())),
                Value::Bytes(_) => query.bind(array!(column, Value::Bytes(it) => *it)),
                Value::Time(_) => query.bind(array!(column, Value::Time(it) => it.map(Time))),
                Value::Id(_) | Value::Ids(_) => {
                    query.bind(array!(column, Value::Id(it) => Some(uuid(it))))
                }
            }
        }))
    }

    pub async fn fetch(self, connection: &mut PgConnection) -> Result<Vec<Row<Postgres>>> {
        let rows = self.0.fetch_all(connection).await.map_err(Failure::of::<Postgres>)?;
        Ok(rows.into_iter().map(Row).collect())
    }

    pub async fn execute(self, connection: &mut PgConnection) -> Result<u64> {
        Ok(self.0.execute(connection).await.map_err(Failure::of::<Postgres>)?.rows_affected())
    }
}

fn uuid(id: &TaskId) -> Uuid {
    Uuid::from_bytes(*id.as_bytes())
}

/// A `timestamptz`. sqlx has that type only through chrono and time, which we don't depend on.
struct Time(Timestamp);

impl Type<Postgres> for Time {
    fn type_info() -> PgTypeInfo {
        PgTypeInfo::with_oid(Oid(1184))
    }
}

impl PgHasArrayType for Time {
    fn array_type_info() -> PgTypeInfo {
        PgTypeInfo::with_oid(Oid(1185))
    }
}

impl Encode<'_, Postgres> for Time {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        let micros = (i64::try_from(self.0.as_millis())? - EPOCH_MILLIS) * 1000;
        Encode::<Postgres>::encode(micros, buffer)
    }
}

//! Binding values, singly and as arrays.

use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::postgres::types::Oid;
use sqlx::postgres::{
    PgArgumentBuffer, PgArguments, PgConnection, PgHasArrayType, PgRow, PgTypeInfo,
};
use sqlx::query::Query;
use sqlx::{AssertSqlSafe, Encode, Postgres, Type};
use uuid::Uuid;

use crate::record::{TaskId, Timestamp};
use crate::store::sql::{Failure, Result, Row, Value};

/// PostgreSQL counts microseconds from the year 2000.
pub(super) const EPOCH_MILLIS: i64 = 946_684_800_000;

pub(super) struct Statement(Query<'static, Postgres, PgArguments>);

/// The type of an array's values.
#[derive(Clone, Copy)]
pub(super) enum Element {
    Number,
    Text,
    Bytes,
    Time,
    Id,
}

impl Element {
    fn of(column: &[&Value<'_>]) -> Self {
        match column.first() {
            Some(Value::Number(_)) => Self::Number,
            Some(Value::Text(_)) => Self::Text,
            Some(Value::Bytes(_)) => Self::Bytes,
            Some(Value::Time(_)) => Self::Time,
            _ => Self::Id,
        }
    }
}

/// The field of each value in a column, all of which are of one variant.
macro_rules! array {
    ($column:expr, $variant:pat => $element:expr) => {
        Vec::from_iter($column.map(|value| if let $variant = value { $element } else { None }))
    };
}

impl Statement {
    pub fn new(sql: impl Into<String>, values: &[Value<'_>]) -> Self {
        let query = sqlx::query(AssertSqlSafe(sql.into())).persistent(false);
        values.iter().fold(Self(query), Self::bind)
    }

    /// From SQL that the dialects share.
    pub fn shared(sql: &str, values: &[Value<'_>]) -> Self {
        let sql = sql.replace("IN ?", "= ANY (?)");
        let mut pieces = sql.split('?');
        let first = pieces.next().unwrap_or_default().to_owned();
        let numbered = pieces.zip(1..).fold(first, |sql, (piece, n)| format!("{sql}${n}{piece}"));
        Self::new(numbered, values)
    }

    fn bind(self, value: &Value<'_>) -> Self {
        let Self(query) = self;
        Self(match value {
            Value::Number(number) => query.bind(number),
            Value::Text(text) => query.bind(text.as_deref()),
            Value::Bytes(bytes) => query.bind(bytes),
            Value::Time(time) => query.bind(time.map(Time)),
            Value::Id(id) => query.bind(uuid(id)),
            Value::Ids(ids) => query.bind(Vec::from_iter(ids.iter().map(uuid))),
        })
    }

    fn bind_array<'a>(self, element: Element, values: impl Iterator<Item = &'a Value<'a>>) -> Self {
        let Self(query) = self;
        Self(match element {
            Element::Number => query.bind(array!(values, Value::Number(it) => *it)),
            Element::Text => query.bind(array!(values, Value::Text(it) => it.as_deref())),
            Element::Bytes => query.bind(array!(values, Value::Bytes(it) => *it)),
            Element::Time => query.bind(array!(values, Value::Time(it) => it.map(Time))),
            Element::Id => query.bind(array!(values, Value::Id(it) => Some(uuid(it)))),
        })
    }

    /// Binds an array for each column.
    pub fn bind_columns<const N: usize>(
        self,
        types: [Element; N],
        rows: &[[Value<'_>; N]],
    ) -> Self {
        types.into_iter().enumerate().fold(self, |statement, (column, element)| {
            statement.bind_array(element, rows.iter().map(|row| &row[column]))
        })
    }

    /// Leaves the statement prepared in the session.
    pub async fn fetch_prepared(self, connection: &mut PgConnection) -> sqlx::Result<Vec<PgRow>> {
        self.0.persistent(true).fetch_all(connection).await
    }

    pub async fn fetch(self, connection: &mut PgConnection) -> Result<Vec<Row<Postgres>>> {
        let rows = self.0.fetch_all(connection).await.map_err(Failure::of::<Postgres>)?;
        Ok(rows.into_iter().map(Row).collect())
    }

    pub async fn execute(self, connection: &mut PgConnection) -> Result<u64> {
        Ok(self.0.execute(connection).await.map_err(Failure::of::<Postgres>)?.rows_affected())
    }
}

/// The parameters of a statement over many rows, one for each column. Most columns have the same
/// value in every row, and that is much cheaper for the server than an array. Ids are always one.
#[derive(Default)]
pub(super) struct Batch<'a>(Vec<Parameter<'a>>);

enum Parameter<'a> {
    Same(&'a Value<'a>),
    Array(Vec<&'a Value<'a>>),
}

impl<'a> Batch<'a> {
    /// Returns an expression for this column of these rows.
    pub fn add(&mut self, column: impl Iterator<Item = &'a Value<'a>> + Clone) -> String {
        let is_same = |&first: &&Value<'_>| {
            !matches!(first, Value::Id(_)) && column.clone().all(|it| it == first)
        };
        let (same, number) = (column.clone().next().filter(is_same), self.0.len() + 1);
        self.0.push(same.map_or_else(|| Parameter::Array(column.collect()), Parameter::Same));
        if same.is_some() { format!("${number}") } else { format!("batch.column{number}") }
    }

    /// What to select those expressions from.
    pub fn table(&self) -> String {
        let arrays = self.0.iter().zip(1..).filter(|(it, _)| matches!(it, Parameter::Array(_)));
        let list =
            |prefix| Vec::from_iter(arrays.clone().map(|(_, n)| format!("{prefix}{n}"))).join(", ");
        format!("unnest({}) AS batch ({})", list("$"), list("column"))
    }

    pub fn into_statement(self, sql: String) -> Statement {
        self.0.iter().fold(Statement::new(sql, &[]), |statement, parameter| match parameter {
            Parameter::Same(value) => statement.bind(value),
            Parameter::Array(column) => {
                statement.bind_array(Element::of(column), column.iter().copied())
            }
        })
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

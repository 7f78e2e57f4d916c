//! From a URL to a built-in store.

use super::{Migration, Store, StoreError};
use crate::scheme::{feature_for, feature_off, is_a_broker};

/// The built-in store that `url` names, not yet opened.
///
/// # Errors
///
/// If the URL is malformed, or its scheme is unknown or needs a Cargo feature that is off. The
/// message doesn't repeat the URL, which may hold a password.
pub fn from_url(url: &str) -> Result<Box<dyn Store>, StoreError> {
    from_url_with_migrations(url, &[])
}

/// The store as a later release with these further migrations would open it. For our tests.
pub fn from_url_with_migrations(
    url: &str,
    #[allow(unused_variables, reason = "with no store's feature on")] further: &[Migration],
) -> Result<Box<dyn Store>, StoreError> {
    let url = url.trim();
    match feature_for(url)? {
        #[cfg(feature = "sqlite")]
        "sqlite" => {
            Ok(Box::new(super::sqlite::SqliteStore::new(&url["sqlite:".len()..], further)?))
        }
        #[cfg(feature = "redis")]
        "redis" => Ok(Box::new(super::redis::RedisStore::new(url, further)?)),
        #[cfg(feature = "postgres")]
        "postgres" => Ok(Box::new(super::sql::SqlStore::<sqlx::Postgres>::at(url, further)?)),
        #[cfg(feature = "mysql")]
        "mysql" => Ok(Box::new(super::sql::SqlStore::<sqlx::MySql>::at(url, further)?)),
        _ if is_a_broker(url) => {
            Err(StoreError::misconfigured("this URL names a broker; use broker::from_url"))
        }
        feature => Err(feature_off(feature)),
    }
}

/// The SQL that brings a store from the format `from_version` to the latest, for those who start
/// with [`Builder::migrate(false)`](crate::Builder::migrate). An empty database has format 0.
///
/// Only the URL's scheme is read, so `"postgres://"` will do.
///
/// # Errors
///
/// If the scheme isn't that of a SQL store whose Cargo feature is on.
pub fn migration_sql(url: &str, from_version: u32) -> Result<String, StoreError> {
    #[cfg(any(feature = "postgres", feature = "mysql"))]
    use super::sql::Dialect;

    let (format_table, migrations) = match feature_for(url.trim())? {
        #[cfg(feature = "sqlite")]
        "sqlite" => Ok((super::sqlite::FORMAT_TABLE, super::sqlite::MIGRATIONS)),
        #[cfg(feature = "postgres")]
        "postgres" => Ok((sqlx::Postgres::FORMAT_TABLE, sqlx::Postgres::MIGRATIONS)),
        #[cfg(feature = "mysql")]
        "mysql" => Ok((sqlx::MySql::FORMAT_TABLE, sqlx::MySql::MIGRATIONS)),
        "redis" => Err(StoreError::misconfigured("Redis has no schema; name a SQL store")),
        _ if is_a_broker(url) => {
            Err(StoreError::misconfigured("a broker has no schema; name a SQL store"))
        }
        feature => Err(feature_off(feature)),
    }?;
    Ok(super::format::Migrations::new(migrations, &[]).as_sql(format_table, from_version))
}

//! From a URL to a built-in store.

use super::{Migration, Store, StoreError};

const EXAMPLES: &str = "write it like sqlite://tasks.db, redis://host, postgres://host/database \
                        or mysql://host/database";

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
        feature => Err(feature_off(feature)),
    }?;
    Ok(super::format::Migrations::new(migrations, &[]).as_sql(format_table, from_version))
}

fn feature_for(url: &str) -> Result<&'static str, StoreError> {
    let (scheme, rest) = url.split_once(':').unwrap_or_default();
    let problem = match scheme.to_ascii_lowercase().as_str() {
        "sqlite" => return Ok("sqlite"),
        "redis" | "redis+cluster" | "redis+sentinel" => return Ok("redis"),
        "rediss" | "rediss+cluster" | "rediss+sentinel" => return Ok("redis"),
        "postgres" | "postgresql" => return Ok("postgres"),
        "mysql" | "mariadb" => return Ok("mysql"),
        scheme if rest.starts_with("//") && looks_like_a_scheme(scheme) => {
            format!("this version of durable-tasks has no store for {scheme}:// URLs; {EXAMPLES}")
        }
        _ => format!("the store URL doesn't start with a scheme; {EXAMPLES}"),
    };
    Err(StoreError::misconfigured(problem))
}

fn looks_like_a_scheme(text: &str) -> bool {
    (1..=32).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte))
}

fn feature_off(feature: &str) -> StoreError {
    StoreError::misconfigured(format!(
        "this store needs the `{feature}` feature, which is off; \
         add features = [\"{feature}\"] to durable-tasks in Cargo.toml"
    ))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_scheme_works_exactly_when_its_feature_is_on() {
        for (url, feature, on) in [
            ("sqlite://tasks.db", "sqlite", cfg!(feature = "sqlite")),
            ("redis://:hunter2@localhost", "redis", cfg!(feature = "redis")),
            ("rediss://:hunter2@localhost", "redis", cfg!(feature = "redis")),
            ("redis+cluster://:hunter2@localhost:1,localhost:2", "redis", cfg!(feature = "redis")),
            ("redis+sentinel://:hunter2@localhost/shop", "redis", cfg!(feature = "redis")),
            ("postgresql://kim:hunter2@localhost/shop", "postgres", cfg!(feature = "postgres")),
            ("mariadb://kim:hunter2@localhost/shop", "mysql", cfg!(feature = "mysql")),
        ] {
            let problem = super::from_url(url).err().map(|error| error.to_string());
            assert_eq!(problem.is_none(), on, "{url}");
            if let Some(problem) = problem {
                assert!(problem.contains(&format!("features = [\"{feature}\"]")), "{problem}");
                assert!(!problem.contains("hunter2"), "{problem}");
            }
        }
    }
}

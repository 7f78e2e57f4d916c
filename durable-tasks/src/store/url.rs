//! From a URL to a built-in store.

use super::{Migration, Store, StoreError};

const EXAMPLES: &str = "write it like sqlite://tasks.db or redis://localhost:6379";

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
    #[cfg_attr(not(any(feature = "sqlite", feature = "redis")), allow(unused_variables))]
    further: &[Migration],
) -> Result<Box<dyn Store>, StoreError> {
    let url = url.trim();
    let (scheme, rest) = url.split_once(':').unwrap_or_default();
    let problem = match scheme.to_ascii_lowercase().as_str() {
        #[cfg(feature = "sqlite")]
        "sqlite" => return Ok(Box::new(super::sqlite::SqliteStore::new(rest, further)?)),
        #[cfg(not(feature = "sqlite"))]
        "sqlite" => feature_off("sqlite"),
        #[cfg(feature = "redis")]
        "redis" | "rediss" => return Ok(Box::new(super::redis::RedisStore::new(url, further)?)),
        #[cfg(not(feature = "redis"))]
        "redis" | "rediss" => feature_off("redis"),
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

#[cfg(not(all(feature = "sqlite", feature = "redis")))]
fn feature_off(feature: &str) -> String {
    format!(
        "this store needs the `{feature}` feature, which is off; \
         add features = [\"{feature}\"] to durable-tasks in Cargo.toml"
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_scheme_works_exactly_when_its_feature_is_on() {
        for (url, feature, on) in [
            ("sqlite://tasks.db", "sqlite", cfg!(feature = "sqlite")),
            ("redis://:hunter2@localhost", "redis", cfg!(feature = "redis")),
            ("rediss://:hunter2@localhost", "redis", cfg!(feature = "redis")),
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

//! Which built-in store or broker a URL names, by the Cargo feature that brings it.

use crate::store::StoreError;

const EXAMPLES: &str = "write it like sqlite://tasks.db, redis://host, postgres://host/database, \
                        mysql://host/database, kafka://host/topic or rocketmq://host/topic";

pub(crate) fn feature_for(url: &str) -> Result<&'static str, StoreError> {
    let (scheme, rest) = url.split_once(':').unwrap_or_default();
    let problem = match scheme.to_ascii_lowercase().as_str() {
        "sqlite" => return Ok("sqlite"),
        "redis" | "redis+cluster" | "redis+sentinel" => return Ok("redis"),
        "rediss" | "rediss+cluster" | "rediss+sentinel" => return Ok("redis"),
        "postgres" | "postgresql" => return Ok("postgres"),
        "mysql" | "mariadb" => return Ok("mysql"),
        "kafka" => return Ok("kafka"),
        "rocketmq" => return Ok("rocketmq"),
        scheme if rest.starts_with("//") && looks_like_a_scheme(scheme) => {
            format!("this version of durable-tasks has no store for {scheme}:// URLs; {EXAMPLES}")
        }
        _ => format!("the store URL doesn't start with a scheme; {EXAMPLES}"),
    };
    Err(StoreError::misconfigured(problem))
}

pub(crate) fn is_a_broker(url: &str) -> bool {
    matches!(feature_for(url.trim()), Ok("kafka" | "rocketmq"))
}

fn looks_like_a_scheme(text: &str) -> bool {
    (1..=32).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte))
}

pub(crate) fn feature_off(feature: &str) -> StoreError {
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
            ("Kafka://kim:hunter2@localhost/tasks", "kafka", cfg!(feature = "kafka")),
            ("rocketmq://kim:hunter2@localhost/tasks", "rocketmq", cfg!(feature = "rocketmq")),
        ] {
            let problem = if super::is_a_broker(url) {
                crate::broker::from_url(url).err()
            } else {
                crate::store::from_url(url).err()
            };
            let problem = problem.map(|error| error.to_string());
            assert_eq!(problem.is_none(), on, "{url}");
            if let Some(problem) = problem {
                assert!(problem.contains(&format!("features = [\"{feature}\"]")), "{problem}");
                assert!(!problem.contains("hunter2"), "{problem}");
            }
        }
    }
}

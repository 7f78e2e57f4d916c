//! What the errors of Redis and of its client mean to a user.

use redis::{ErrorKind, RedisError};

use crate::store::{StoreError, StoreErrorKind, format};

pub(super) const ACL_RULES: &str = "give the user ~{NAMESPACE}:* &{NAMESPACE}:* +@read +@write +@scripting +@pubsub +@connection \
     +time +info";

/// `known_format` is the latest that this node knows.
pub(super) fn explain(error: &RedisError, known_format: u32) -> StoreError {
    use StoreErrorKind::{Misconfigured, Unavailable};

    // Redis quotes the arguments of a command that it doesn't know: a password or a payload.
    let detail = error.detail().and_then(|detail| detail.split(", with args").next());
    let detail = detail.unwrap_or_default();
    let (kind, may_have_landed, message) = match (error.kind(), error.code()) {
        (ErrorKind::AuthenticationFailed, _) | (_, Some("WRONGPASS")) => (
            Misconfigured,
            false,
            "the server refused the user name or password; correct them in the URL".to_owned(),
        ),
        // The client passes it on as ERR when it comes in answer to SELECT.
        (_, Some(code)) if code == "NOAUTH" || detail.starts_with("Authentication required") => (
            Misconfigured,
            false,
            "the server needs a password; write the URL like redis://:password@host".to_owned(),
        ),
        (_, Some("LOCKEDOUT")) => {
            return format::locked_out(known_format, detail.trim().parse().unwrap_or(u32::MAX));
        }
        (_, Some("OOM")) => return full(),
        (_, Some("NOPERM")) => (Misconfigured, false, format!("{detail}; {ACL_RULES}")),
        (_, Some("READONLY")) => (
            Unavailable,
            false,
            "the server is a read-only replica; point the URL at the primary".to_owned(),
        ),
        (_, Some("MOVED" | "ASK" | "TRYAGAIN")) => (
            Unavailable,
            false,
            "the namespace's slot is moving to another node of the cluster, or has moved; wait for \
             that to end, and check that the URL starts with redis+cluster://"
                .to_owned(),
        ),
        (_, Some(code @ ("LOADING" | "BUSY" | "CLUSTERDOWN" | "MISCONF" | "MASTERDOWN" | "NOREPLICAS"))) => {
            (Unavailable, false, format!("the server can't take requests: {code} {detail}"))
        }
        // The client passes it on as ERR when it comes in answer to SELECT.
        (_, Some(_)) if detail.contains("is busy running") => {
            (Unavailable, false, format!("the server can't take requests: {detail}"))
        }
        (_, Some(_)) if detail.contains("max number of clients") => {
            (Unavailable, false, format!("{detail}; raise maxclients"))
        }
        (_, Some(code)) => (
            Misconfigured,
            true,
            format!("the server answered {code} {detail}; check the URL and the server's settings"),
        ),
        (ErrorKind::Io, _) if error.to_string().contains("invalid peer certificate") => (
            Misconfigured,
            false,
            format!(
                "{error}; use the host name that it is for, and name its authority with ?cacert=FILE"
            ),
        ),
        (ErrorKind::Io, _) => (
            Unavailable,
            true,
            format!(
                "the connection failed ({error}); check that the server is up at that address, \
                 and that the scheme is rediss:// exactly if it uses TLS"
            ),
        ),
        (ErrorKind::InvalidClientConfig, _) => {
            (Misconfigured, false, format!("{error}; correct the URL"))
        }
        // The client's own message would quote the reply, with any payloads in it.
        _ => return unexpected_reply(),
    };
    StoreError::new(kind, message).in_doubt(may_have_landed)
}

pub(super) fn full() -> StoreError {
    StoreError::new(
        StoreErrorKind::Full,
        "the server has reached maxmemory; raise it, or wait for the backlog to drain",
    )
}

pub(super) fn unexpected_reply() -> StoreError {
    StoreError::unavailable("the reply made no sense; check that the URL names a Redis server")
        .in_doubt(true)
}

//! Whether a server is fit to keep tasks, by what `INFO` says of it.

use redis::InfoDict;

use super::address::Topology;
use crate::store::StoreError;

pub(super) fn refuse_if_unfit(info: &InfoDict, topology: &Topology) -> Result<(), StoreError> {
    let mode: Option<String> = info.get("redis_mode").or_else(|| info.get("server_mode"));
    if let (Some(mode @ ("cluster" | "sentinel")), Topology::Standalone) =
        (mode.as_deref(), topology)
    {
        return Err(StoreError::misconfigured(format!(
            "the server runs in {mode} mode; start the URL with redis+{mode}://"
        )));
    }
    let version: String = info.get("redis_version").unwrap_or_default();
    if version.split('.').next().and_then(|major| major.parse::<u32>().ok()) < Some(7) {
        return Err(StoreError::misconfigured(format!(
            "the server is version {version:?}; upgrade it to Redis 7 or later, or use Valkey"
        )));
    }
    // The volatile-* policies evict only keys that expire, and ours never do.
    let policy: String = info.get("maxmemory_policy").unwrap_or_default();
    if policy.starts_with("allkeys") {
        return Err(StoreError::misconfigured(format!(
            "the server's maxmemory-policy is {policy}, under which it may evict tasks; \
             set it to noeviction, or use a server that isn't a cache"
        )));
    }
    Ok(())
}

pub(super) fn warn_if_forgetful(info: Option<&InfoDict>, store: &str) {
    match info {
        None => tracing::warn!(
            store,
            "the server doesn't allow INFO, so its settings can't be checked; \
             make sure that it has maxmemory-policy noeviction and appendonly yes"
        ),
        Some(info) if info.get::<u8>("aof_enabled") == Some(0) => tracing::warn!(
            store,
            "AOF is off, so a restart of the server loses the tasks since its last snapshot; \
             set appendonly yes"
        ),
        Some(_) => {}
    }
}

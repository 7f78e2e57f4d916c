//! The Lua scripts, and how they are called.

use std::sync::LazyLock;

use redis::aio::MultiplexedConnection;
use redis::{Cmd, ErrorKind, FromRedisValue, RedisResult, ServerErrorKind};

use crate::store::Migration;

/// Keys spring up as they are written, so the first format has nothing to create.
pub(super) const MIGRATIONS: &[Migration] = &[Migration { script: "", locks_out_older: true }];

const RECORDS: &str = include_str!("lua/records.lua");
const COMMITTING: [&str; 7] = [
    RECORDS,
    include_str!("lua/slots.lua"),
    include_str!("lua/batch.lua"),
    include_str!("lua/writes.lua"),
    include_str!("lua/runs.lua"),
    include_str!("lua/heads.lua"),
    include_str!("lua/commit.lua"),
];

/// A server that is out of memory refuses this one whole, before it has written anything.
pub(super) static COMMIT: LazyLock<Script> = LazyLock::new(|| Script::new("", &COMMITTING));
/// The same for a full server: told to refuse inserts, it lets the backlog drain.
pub(super) static COMMIT_WHEN_FULL: LazyLock<Script> =
    LazyLock::new(|| Script::new("allow-oom", &COMMITTING));
pub(super) static FIND: LazyLock<Script> =
    LazyLock::new(|| Script::new("allow-oom", &[RECORDS, include_str!("lua/find.lua")]));
pub(super) static SURVEY: LazyLock<Script> =
    LazyLock::new(|| Script::new("no-writes", &[RECORDS, include_str!("lua/survey.lua")]));
pub(super) static COUNTS: LazyLock<Script> =
    LazyLock::new(|| Script::new("no-writes", &[RECORDS, include_str!("lua/counts.lua")]));
pub(super) static REPORTS: LazyLock<Script> =
    LazyLock::new(|| Script::new("no-writes", &[RECORDS, include_str!("lua/reports.lua")]));
pub(super) static FINISH_TIME: LazyLock<Script> =
    LazyLock::new(|| Script::new("no-writes", &[RECORDS, include_str!("lua/finish_time.lua")]));
/// It writes nothing, but isn't marked so, in order that a replica refuses it.
pub(super) static INSPECT: LazyLock<Script> =
    LazyLock::new(|| Script::new("allow-oom", &[include_str!("lua/inspect.lua")]));

pub(super) fn migration(body: &str) -> Script {
    let parts = [RECORDS, "local function migrate()", body, "end", include_str!("lua/migrate.lua")];
    Script::new("allow-oom", &parts)
}

pub(super) struct Script {
    source: String,
    hash: String,
}

impl Script {
    fn new(flags: &str, parts: &[&str]) -> Self {
        let first_line =
            if flags.is_empty() { "#!lua".into() } else { format!("#!lua flags={flags}") };
        let source = format!("{first_line}\n{}", parts.join("\n"));
        Self { hash: redis::Script::new(&source).get_hash().to_owned(), source }
    }

    /// After a restart or `SCRIPT FLUSH`, it sends the source along with the call. Loading first
    /// and calling second, as `redis::Script` does, would leave a gap for the next flush.
    pub async fn call<T: FromRedisValue>(
        &self,
        connection: &mut MultiplexedConnection,
        keys: &[String],
        arguments: impl Fn(&mut Cmd),
    ) -> RedisResult<T> {
        let command = |name, script: &str| {
            let mut command = redis::cmd(name);
            arguments(command.arg(script).arg(keys.len()).arg(keys));
            command
        };
        match command("EVALSHA", &self.hash).query_async(connection).await {
            Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                command("EVAL", &self.source).query_async(connection).await
            }
            result => result,
        }
    }
}

//! The Redis store. Each operation is one script, so each is atomic and takes one round trip.

mod address;
mod checks;
mod codec;
mod error;
mod link;
mod pack;
mod primary;
mod scripts;
mod signal;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use redis::{Cmd, Value};

use self::address::Address;
use self::link::Link;
use self::pack::PackedWrites;
use self::signal::Signal;
use super::format::Migrations;
use super::{
    Cell, Count, Filter, Identity, Lane, LaneSurvey, Migration, Outcome, Page, Query, Report,
    Store, StoreError, StoreErrorKind, Survey, Write,
};
use crate::record::{Name, NodeId, Timestamp};

pub(super) struct RedisStore {
    address: Address,
    migrations: Migrations,
    opened: Option<Opened>,
}

struct Opened {
    link: Arc<Link>,
    prefix: String,
    node: NodeId,
    signal: OnceLock<Signal>,
    full: AtomicBool,
}

impl RedisStore {
    pub fn new(url: &str, further: &[Migration]) -> Result<Self, StoreError> {
        let migrations = Migrations::new(scripts::MIGRATIONS, further);
        Ok(Self { address: Address::parse(url)?, migrations, opened: None })
    }

    fn opened(&self) -> Result<&Opened, StoreError> {
        self.opened.as_ref().ok_or_else(StoreError::not_opened)
    }

    fn report_corrupt(&self, ids: Vec<Value>) {
        for id in ids.into_iter().filter_map(codec::task_id) {
            let store = &self.address.label;
            tracing::error!(store, %id, "the stored record is corrupt; the task is now failed");
        }
    }
}

/// The braces make a cluster keep a namespace in one slot, so the name itself must have none.
fn key_prefix(namespace: &str) -> String {
    let escaped = namespace.replace('%', "%25").replace('{', "%7B").replace('}', "%7D");
    format!("{{{escaped}}}:durable:")
}

fn name(raw: &[u8]) -> Name {
    String::from_utf8_lossy(raw).into_owned().into()
}

#[async_trait]
impl Store for RedisStore {
    fn label(&self) -> String {
        self.address.label.clone()
    }

    fn takes_two_commits(&self) -> bool {
        true
    }

    fn is_full(&self) -> bool {
        self.opened.as_ref().is_some_and(|opened| opened.full.load(Ordering::Relaxed))
    }

    async fn open(&mut self, identity: Identity, timeout: Duration) -> Result<(), StoreError> {
        let prefix = key_prefix(&identity.namespace);
        let link = Link::new(
            self.address.clone(),
            self.migrations.clone(),
            &prefix,
            identity.is_a_visitor,
            timeout,
        );
        link.connection().await?;
        self.opened = Some(Opened {
            link,
            prefix,
            node: identity.node,
            signal: OnceLock::new(),
            full: false.into(),
        });
        Ok(())
    }

    async fn commit(&self, writes: Arc<[Write]>) -> Result<Vec<Outcome>, StoreError> {
        let Opened { link, node, full, .. } = self.opened()?;
        let packed = PackedWrites::new(&writes);
        let arguments = |command: &mut Cmd, refuse_inserts: bool| {
            command
                .arg(self.migrations.latest())
                .arg(&node.0.to_be_bytes()[..])
                .arg(refuse_inserts);
            packed.add_to(command);
        };
        let mut reply = link.call(&scripts::COMMIT, |command| arguments(command, false)).await;
        let is_full = reply.as_ref().is_err_and(|error| error.kind() == StoreErrorKind::Full);
        full.store(is_full, Ordering::Relaxed);
        if is_full {
            reply = link.call(&scripts::COMMIT_WHEN_FULL, |command| arguments(command, true)).await;
        }
        let (letters, values, corrupt): (Vec<u8>, Vec<Value>, Vec<Value>) = reply?;
        self.report_corrupt(corrupt);
        codec::outcomes(&letters, values).ok_or_else(error::unexpected_reply)
    }

    async fn survey(&self) -> Result<Survey, StoreError> {
        type Lanes = Vec<(Vec<u8>, i8, u16, u64, usize)>;
        type Cells = Vec<(Vec<u8>, u64, Vec<u8>)>;
        let (now, lanes, running, cells): (u64, Lanes, Vec<(Vec<u8>, u64)>, Cells) =
            self.opened()?.link.call(&scripts::SURVEY, |_| {}).await?;
        let lanes = lanes.into_iter().map(|(raw, priority, crashes, first_due, due)| {
            let (crashes, unprepared) = codec::split_crashes(crashes);
            LaneSurvey {
                lane: Lane { name: name(&raw), priority, crashes, unprepared },
                first_due: Timestamp::from_millis(first_due),
                due: due.min(LaneSurvey::MANY),
            }
        });
        let cells = cells.into_iter().map(|(raw, version, value)| Cell {
            name: name(&raw),
            version,
            value: value.into(),
        });
        Ok(Survey {
            now: Timestamp::from_millis(now),
            lanes: lanes.collect(),
            running: running.into_iter().map(|(raw, tasks)| (name(&raw), tasks)).collect(),
            cells: cells.collect(),
        })
    }

    async fn find(&self, query: Query) -> Result<Page, StoreError> {
        let (filter, values): (_, Vec<Vec<u8>>) = match &query.filter {
            Filter::Ids(ids) => ("ids", ids.iter().map(|id| id.as_bytes().to_vec()).collect()),
            Filter::Key(key) if key.len() >= u16::MAX.into() => return Ok(Page::default()),
            Filter::Key(key) => ("key", vec![codec::marked(key)]),
            Filter::Status(status, name) => {
                let code = codec::status_code(*status).to_string().into_bytes();
                let name = name.iter().map(|name| name.as_bytes().to_vec());
                ("status", std::iter::once(code).chain(name).collect())
            }
            Filter::Lane(Lane { name, priority, crashes, unprepared }) => {
                let crashes = codec::join_crashes(*crashes, *unprepared);
                let values = [name.to_string(), priority.to_string(), crashes.to_string()];
                ("lane", values.map(String::into_bytes).into())
            }
            Filter::Abandoned { or_expired: true } => ("expired", Vec::new()),
            // Redis can't tell a dead node from a slow one.
            Filter::Abandoned { or_expired: false } => return Ok(Page::default()),
        };
        let arguments = |command: &mut Cmd| {
            let limit = query.limit.min(i32::MAX as usize);
            let cursor = query.after.as_deref().unwrap_or_default();
            let wanted =
                [if query.payloads { "p" } else { "" }, if query.outputs { "o" } else { "" }];
            command.arg(filter).arg(wanted.concat()).arg(limit).arg(cursor).arg(&values);
        };
        let (found, next, corrupt): (Value, Option<Vec<u8>>, Vec<Value>) =
            self.opened()?.link.call(&scripts::FIND, arguments).await?;
        self.report_corrupt(corrupt);
        let records = codec::records(found).ok_or_else(error::unexpected_reply)?;
        Ok(Page { records, next: next.map(Into::into) })
    }

    async fn counts(&self) -> Result<Vec<Count>, StoreError> {
        let indexes: Vec<(Vec<u8>, u8, u64)> =
            self.opened()?.link.call(&scripts::COUNTS, |_| {}).await?;
        let mut tally = BTreeMap::new();
        for (raw, code, tasks) in indexes.into_iter().filter(|&(_, _, tasks)| tasks > 0) {
            let status = codec::status_of(code).ok_or_else(error::unexpected_reply)?;
            *tally.entry((name(&raw), status)).or_default() += tasks;
        }
        Ok(tally.into_iter().map(|((name, status), tasks)| Count { name, status, tasks }).collect())
    }

    async fn reports(&self) -> Result<Vec<Report>, StoreError> {
        let reports: Vec<(Vec<u8>, u64, Vec<u8>)> =
            self.opened()?.link.call(&scripts::REPORTS, |_| {}).await?;
        let report = |(node, age, body): (Vec<u8>, u64, Vec<u8>)| {
            let node = NodeId(i64::from_be_bytes(node.try_into().ok()?));
            Some(Report { node, age: Duration::from_millis(age), body: body.into() })
        };
        Ok(reports.into_iter().filter_map(report).collect())
    }

    async fn finish_time(&self, nth: u64) -> Result<Option<Timestamp>, StoreError> {
        let arguments = |command: &mut Cmd| {
            command.arg(nth);
        };
        let millis: Option<u64> =
            self.opened()?.link.call(&scripts::FINISH_TIME, arguments).await?;
        Ok(millis.map(Timestamp::from_millis))
    }

    async fn changed(&self) {
        let Some(Opened { link, prefix, node, signal, .. }) = &self.opened else {
            return std::future::pending().await;
        };
        let listen = || Signal::listen(link.server.subscribe(), format!("{prefix}due"), *node);
        signal.get_or_init(listen).next().await;
    }

    async fn close(&self) {
        if let Some(opened) = &self.opened {
            opened.signal.get().inspect(|signal| signal.stop());
            opened.link.disconnect();
        }
    }
}

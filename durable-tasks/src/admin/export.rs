//! Reading out every task, in an order that an import can keep.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use super::{Admin, TaskFilter, TaskRecord};
use crate::chain::{Tier, in_groups};
use crate::compression::LARGEST;
use crate::error::Error;
use crate::record::{Record, Status, TaskId, Turn};
use crate::store::{Filter, Query};

const BATCH: usize = 1000;
const BATCH_BYTES: usize = 4 << 20;

/// The tasks that a filter matches, a batch at a time, from [`Admin::export`].
///
/// It is no snapshot: a task whose status changes meanwhile may come twice, or not at all.
#[must_use = "an export reads nothing until you call next_batch()"]
pub struct Export {
    admin: Admin,
    filter: TaskFilter,
    /// The first store first, since the tasks of a fallback would be forwarded behind its own.
    stores: VecDeque<StoreExport>,
    fetched: VecDeque<Record>,
}

struct StoreExport {
    store: Arc<Tier>,
    queries: VecDeque<Query>,
    listed: VecDeque<Place>,
    /// Those that wait in an `ordered` line, or may come to. A line is in the order of insertion,
    /// and a list isn't, so they come last, sorted by that.
    held_back: Vec<Place>,
}

struct Place {
    row: i64,
    id: TaskId,
    bytes: usize,
}

impl Export {
    pub(super) fn new(admin: Admin, filter: TaskFilter) -> Self {
        let query = |source: Filter| Query::new(source, BATCH);
        let of_store = |store: &Arc<Tier>| StoreExport {
            store: Arc::clone(store),
            queries: filter.sources(&Status::ALL).into_iter().map(query).collect(),
            listed: VecDeque::new(),
            held_back: Vec::new(),
        };
        let stores = admin.chain.stores.iter().map(of_store).collect();
        Self { admin, filter, stores, fetched: VecDeque::new() }
    }

    /// The next tasks, or `None` after the last.
    ///
    /// # Errors
    ///
    /// If a store can't be read. Another call tries again.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future skips no task.
    pub async fn next_batch(&mut self) -> Result<Option<Vec<TaskRecord>>, Error> {
        while self.fetched.is_empty() {
            let Some(store) = self.stores.front_mut() else { return Ok(None) };
            if !store.listed.is_empty() {
                self.fetched = store.fetch(&self.admin).await?.into();
            } else if !store.list(&self.admin, &self.filter).await? {
                self.stores.pop_front();
            }
        }
        // A compressed payload shows its size only here.
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while bytes < BATCH_BYTES
            && let Some(mut record) = self.fetched.pop_front()
        {
            // Its node will store it so, and it must not run again elsewhere.
            if record.state.status == Status::Running && record.token.is_cancelling() {
                record.state.status = Status::Cancelled;
            }
            let task = TaskRecord::new(record, LARGEST);
            bytes += task.payload.len();
            batch.push(task);
        }
        Ok(Some(batch))
    }
}

impl StoreExport {
    /// Lists one page, and gives false if there is none left.
    async fn list(&mut self, admin: &Admin, filter: &TaskFilter) -> Result<bool, Error> {
        let Some(query) = self.queries.front_mut() else { return Ok(false) };
        let (store, asked) = (Arc::clone(&self.store), query.clone());
        let page = admin.with_chain(|_| async move { Ok(store.find(asked, 0).await?) }).await?;
        for record in page.records.iter().filter(|record| filter.matches(record)) {
            let place = Place { row: record.row.unwrap_or(0), id: record.id, bytes: record.size() };
            if may_wait_in_line(record) {
                self.held_back.push(place)
            } else {
                self.listed.push_back(place)
            }
        }
        query.after = page.next;
        if query.after.is_none() {
            self.queries.pop_front();
        }
        if self.queries.is_empty() {
            self.held_back.sort_by_key(|place| place.row);
            self.listed.extend(std::mem::take(&mut self.held_back));
        }
        Ok(true)
    }

    async fn fetch(&mut self, admin: &Admin) -> Result<Vec<Record>, Error> {
        let sizes = self.listed.iter().take(BATCH).map(|place| (place.id, place.bytes));
        let (ids, bytes) = in_groups(sizes, BATCH_BYTES).into_iter().next().unwrap_or_default();
        let (store, taken) = (Arc::clone(&self.store), ids.len());
        let records =
            admin.with_chain(|_| async move { Ok(store.whole(ids, bytes).await?) }).await?;
        self.listed.drain(..taken);
        Ok(records)
    }
}

fn may_wait_in_line(Record { turn, state, .. }: &Record) -> bool {
    let may_yet_run = !matches!(state.status, Status::Success | Status::Cancelled);
    *turn != Turn::Holder && may_yet_run && (state.unprepared || state.key_rule.is_some())
}

impl fmt::Debug for Export {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Export").field("filter", &self.filter).finish_non_exhaustive()
    }
}

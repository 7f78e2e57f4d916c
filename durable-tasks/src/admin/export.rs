//! Reading out every task, in an order that an import can keep.

use std::collections::VecDeque;
use std::fmt;

use super::{Admin, Cursor, TaskFilter, TaskRecord};
use crate::chain::in_groups;
use crate::compression::LARGEST;
use crate::error::Error;
use crate::record::{Record, Status, TaskId};

const BATCH: usize = 1000;
const BATCH_BYTES: usize = 4 << 20;

/// The tasks that a filter matches, a batch at a time, from [`Admin::export`].
///
/// It is no snapshot: a task whose status changes meanwhile may come twice, or not at all.
#[must_use = "an export reads nothing until you call next_batch()"]
pub struct Export {
    admin: Admin,
    filter: TaskFilter,
    /// `None` once every page has been listed.
    cursor: Option<Cursor>,
    listed: VecDeque<Place>,
    fetched: VecDeque<Record>,
    /// They come last, in the order in which they joined their lines. A list has them in another.
    in_line: Vec<Place>,
}

struct Place {
    row: Option<i64>,
    id: TaskId,
    bytes: usize,
}

impl Export {
    pub(super) fn new(admin: Admin, filter: TaskFilter) -> Self {
        let filter = filter.outlines().limit(BATCH);
        let (listed, fetched, in_line) = Default::default();
        Self { admin, filter, cursor: Some(Cursor::default()), listed, fetched, in_line }
    }

    /// The next tasks, or `None` after the last.
    ///
    /// # Errors
    ///
    /// If the store can't be read. Another call tries again.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future skips no task.
    pub async fn next_batch(&mut self) -> Result<Option<Vec<TaskRecord>>, Error> {
        while self.fetched.is_empty() {
            match self.cursor.clone() {
                _ if !self.listed.is_empty() => self.fetch().await?,
                Some(cursor) => self.list(cursor).await?,
                None => return Ok(None),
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

    async fn list(&mut self, cursor: Cursor) -> Result<(), Error> {
        let page = self.admin.list(self.filter.clone().after(cursor)).await?;
        for task in page.tasks {
            let place = Place { row: task.inner.row, id: task.id, bytes: task.inner.bytes };
            if task.is_blocked { self.in_line.push(place) } else { self.listed.push_back(place) }
        }
        self.cursor = page.next;
        if self.cursor.is_none() {
            self.in_line.sort_by_key(|place| place.row);
            self.listed.extend(std::mem::take(&mut self.in_line));
        }
        Ok(())
    }

    async fn fetch(&mut self) -> Result<(), Error> {
        let sizes = self.listed.iter().take(BATCH).map(|place| (place.id, place.bytes));
        let (ids, bytes) = in_groups(sizes, BATCH_BYTES).into_iter().next().unwrap_or_default();
        let taken = ids.len();
        let reading = self.admin.with_chain(|chain| async move {
            let mut records = VecDeque::new();
            for store in chain.in_reading_order() {
                records.extend(store.whole(ids.clone(), bytes).await?);
            }
            Ok(records)
        });
        self.fetched = reading.await?;
        self.listed.drain(..taken);
        Ok(())
    }
}

impl fmt::Debug for Export {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Export").field("filter", &self.filter).finish_non_exhaustive()
    }
}

//! Reading a page of tasks.

use super::{Cursor, TaskFilter, TaskPage, TaskRecord};
use crate::chain::{Chain, in_groups};
use crate::record::{Record, Status};
use crate::store::{Filter, Query, StoreError};

const USUAL_PAGE: usize = 100;
const LONGEST_PAGE: usize = 1000;
/// A page ends with the task that brings it to this size.
const PAGE_BYTES: usize = 32 << 20;

pub(crate) async fn list(
    chain: &Chain,
    filter: &TaskFilter,
    max_payload: usize,
) -> Result<TaskPage, StoreError> {
    let sources = filter.sources(&Status::ALL);
    let all = chain.in_reading_order().flat_map(|tier| sources.iter().map(move |it| (tier, it)));
    let all = Vec::from_iter(all);
    let limit = filter.limit.unwrap_or(USUAL_PAGE).clamp(1, LONGEST_PAGE);
    let (mut tasks, mut bytes) = (Vec::<TaskRecord>::new(), 0);
    let mut cursor = filter.after.clone().unwrap_or_default();

    while let Some(&(tier, source)) = all.get(cursor.source) {
        if tasks.len() >= limit || bytes >= PAGE_BYTES {
            return Ok(TaskPage { tasks, next: Some(cursor) });
        }
        if !filter.reaches(chain, tier) {
            cursor = Cursor { source: cursor.source + 1, within: None };
            continue;
        }
        let query =
            |limit| Query { after: cursor.within.clone(), ..Query::new(source.clone(), limit) };
        // Of one key's tasks, few may have the name and status.
        let asked = if let Filter::Key(_) = source { LONGEST_PAGE } else { limit - tasks.len() };
        let mut page = tier.find(query(asked), 0).await?;
        let matches = page.records.iter().filter(|it| filter.matches(it));
        let (matches, left) = (Vec::from_iter(matches), limit - tasks.len());
        let (wanted, mut last) = (matches.iter().take(left), None);
        let groups = if filter.outlines {
            tasks.extend(wanted.clone().map(|&record| TaskRecord::outline(record.clone())));
            last = wanted.clone().next_back().map(|record| record.id);
            Vec::new()
        } else {
            in_groups(wanted.map(|it| (it.id, it.size())), tier.budget.bytes())
        };
        'full: for (ids, size) in groups {
            last = ids.last().copied();
            for record in tier.whole(ids, size).await?.into_iter().filter(|it| filter.matches(it)) {
                let (id, task) = (record.id, TaskRecord::new(record, max_payload));
                bytes += task.payload.len() + task.output.as_ref().map_or(0, Vec::len);
                tasks.push(task);
                if bytes >= PAGE_BYTES {
                    last = Some(id);
                    break 'full;
                }
            }
        }
        // The store's cursor for a place within its page.
        let was_cut = bytes >= PAGE_BYTES || matches.len() > left;
        let used = page.records.iter().position(|it| Some(it.id) == last).map(|index| index + 1);
        if let Some(used) = used.filter(|&used| was_cut && used < page.records.len()) {
            page.records.truncate(used);
            let mut shorter = tier.find(query(used), 0).await?;
            // If some have gone meanwhile, that reaches too far.
            let is_used = |record: &Record| page.records.iter().any(|it| it.id == record.id);
            loop {
                let still_there = shorter.records.iter().rposition(is_used).map_or(0, |at| at + 1);
                if still_there == shorter.records.len() {
                    break;
                }
                shorter = match still_there {
                    0 => return Ok(TaskPage { tasks, next: Some(cursor) }),
                    fewer => tier.find(query(fewer), 0).await?,
                };
            }
            page = shorter;
        }
        cursor =
            Cursor { source: cursor.source + usize::from(page.next.is_none()), within: page.next };
    }
    Ok(TaskPage { tasks, next: None })
}

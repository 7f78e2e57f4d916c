//! Reads that span every store.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::join_all;

use super::{Chain, Tier, together};
use crate::record::{Record, Status, TaskId};
use crate::store::{Count, Filter, Query, StoreError};

/// Records by id, without payloads or outputs.
#[derive(Default)]
pub(crate) struct Found {
    pub records: HashMap<TaskId, (Arc<Tier>, Record)>,
    /// The position of the first store that wasn't read, and why. If there is one, a task that is
    /// missing may still exist.
    pub gap: Option<(usize, StoreError)>,
}

#[derive(Default)]
pub(crate) struct Counts {
    pub stored: Vec<Count>,
    pub in_brokers: u64,
    /// The labels of the tiers that didn't answer.
    pub unreachable: Vec<String>,
}

impl Chain {
    /// Later tiers first: tasks move only to earlier ones, so none can slip past the reader.
    pub fn in_reading_order(&self) -> impl Iterator<Item = &Arc<Tier>> {
        self.stores.iter().rev()
    }

    /// While another tier is up, one that is down is waited for only if `thorough`.
    pub async fn find(&self, ids: &[TaskId], thorough: bool) -> Found {
        let mut found = Found::default();
        let query = Query::new(Filter::Ids(ids.to_vec()), ids.len());
        for tier in self.in_reading_order() {
            if !thorough && self.can_do_without(tier) {
                found.gap = Some((tier.position, tier.why_down()));
                continue;
            }
            match tier.find(query.clone(), 0).await {
                Ok(page) => page.records.into_iter().for_each(|record| found.add(tier, record)),
                Err(error) => found.gap = Some((tier.position, error)),
            }
        }
        found
    }

    /// One task, without its payload or output, and the tier that has it.
    pub async fn locate(&self, id: TaskId) -> Result<Option<(Arc<Tier>, Record)>, StoreError> {
        let mut thorough = false;
        loop {
            let Found { mut records, gap } = self.find(&[id], thorough).await;
            match (records.remove(&id), gap) {
                (None, Some((_, error))) if thorough || self.stores.len() == 1 => {
                    return Err(error);
                }
                (None, Some(_)) => thorough = true,
                (found, _) => return Ok(found),
            }
        }
    }

    /// One task, with its payload and its output.
    pub async fn record(&self, id: TaskId) -> Result<Option<Record>, StoreError> {
        while let Some((tier, outline)) = self.locate(id).await? {
            // Otherwise it has just been moved or removed.
            if let Some(record) = tier.whole(vec![id], outline.size()).await?.pop() {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    /// Fails if no store answers, or with none in the chain, if no broker does.
    pub async fn counts(&self) -> Result<Counts, StoreError> {
        let count = async |tier: &Arc<Tier>| match tier.is_broker {
            true => tier.backlog().await.map(|backlog| (Vec::new(), backlog.messages)),
            false => tier.counts_patiently().await.map(|stored| (stored, 0)),
        };
        let answers = join_all(self.tiers.iter().map(count)).await;
        let (mut counts, mut errors, mut is_enough) = (Counts::default(), Vec::new(), false);
        for (tier, answer) in self.tiers.iter().zip(answers) {
            match answer {
                Ok((stored, in_broker)) => {
                    counts.stored.extend(stored);
                    counts.in_brokers += in_broker;
                    is_enough |= !tier.is_broker || self.stores.is_empty();
                }
                Err(error) => {
                    counts.unreachable.push(tier.label().to_owned());
                    errors.push(error);
                }
            }
        }
        if is_enough { Ok(counts) } else { Err(together(errors)) }
    }
}

impl Found {
    /// Of two copies, the one in the earlier store counts, unless the other has succeeded.
    fn add(&mut self, tier: &Arc<Tier>, record: Record) {
        let has_succeeded = |record: &Record| record.state.status == Status::Success;
        let other = self.records.get(&record.id);
        if has_succeeded(&record) || other.is_none_or(|(_, other)| !has_succeeded(other)) {
            self.records.insert(record.id, (Arc::clone(tier), record));
        }
    }
}

/// Groups items of these sizes in order, ending a group with the item that brings it to `max_bytes`.
pub(crate) fn in_groups<T>(
    sizes: impl IntoIterator<Item = (T, usize)>,
    max_bytes: usize,
) -> Vec<(Vec<T>, usize)> {
    let mut groups: Vec<(Vec<T>, usize)> = Vec::new();
    for (item, size) in sizes {
        match groups.last_mut() {
            Some((group, bytes)) if *bytes < max_bytes => {
                group.push(item);
                *bytes += size;
            }
            _ => groups.push((vec![item], size)),
        }
    }
    groups
}

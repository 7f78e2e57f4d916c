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

impl Chain {
    /// Later tiers first: tasks move only to earlier ones, so none can slip past the reader.
    pub fn in_reading_order(&self) -> impl Iterator<Item = &Arc<Tier>> {
        self.tiers.iter().rev()
    }

    /// While another tier is up, one that is down is waited for only if `thorough`.
    pub async fn find(&self, ids: &[TaskId], thorough: bool) -> Found {
        let mut found = Found::default();
        let query = Query::new(Filter::Ids(ids.to_vec()), ids.len());
        for tier in self.in_reading_order() {
            if !thorough && tier.health.is_down() && self.first_up(0).is_some() {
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

    /// One task, with its payload and its output, and the tier that has it.
    pub async fn record(&self, id: TaskId) -> Result<Option<(Arc<Tier>, Record)>, StoreError> {
        let mut thorough = false;
        loop {
            let Found { mut records, gap } = self.find(&[id], thorough).await;
            match (records.remove(&id), gap) {
                (Some((tier, Record { payload_len, output_len, .. })), _) => {
                    let mut page = tier.find(Query::by_id(id), payload_len + output_len).await?;
                    // Otherwise it has just been moved or removed.
                    if let Some(record) = page.records.pop() {
                        return Ok(Some((tier, record)));
                    }
                }
                (None, None) => return Ok(None),
                (None, Some((_, error))) if thorough || self.tiers.len() == 1 => return Err(error),
                (None, Some(_)) => thorough = true,
            }
        }
    }

    /// The counts of each store that answers, and the labels of the others. Fails if none does.
    pub async fn counts(&self) -> Result<(Vec<Count>, Vec<String>), StoreError> {
        let answers = join_all(self.tiers.iter().map(|tier| tier.counts())).await;
        let (mut counts, mut unreachable, mut errors) = (Vec::new(), Vec::new(), Vec::new());
        for (tier, answer) in self.tiers.iter().zip(answers) {
            match answer {
                Ok(more) => counts.extend(more),
                Err(error) => {
                    unreachable.push(tier.label().to_owned());
                    errors.push(error);
                }
            }
        }
        if errors.len() == self.tiers.len() {
            Err(together(errors))
        } else {
            Ok((counts, unreachable))
        }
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

//! Counting the tasks that a change would reach.

use std::time::SystemTime;

use super::{Action, Stats, TaskFilter, list};
use crate::chain::Chain;
use crate::error::Error;

/// From [`Admin::preview`](super::Admin::preview).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Preview {
    /// How many tasks match, and have a status that the change applies to.
    pub tasks: u64,
    /// The store's time before they were counted, for [`TaskFilter::as_of`].
    pub as_of: SystemTime,
}

pub(super) async fn preview(
    chain: &Chain,
    action: Action,
    filter: TaskFilter,
) -> Result<Preview, Error> {
    if let Some(store) = chain.stores.iter().find(|store| chain.can_do_without(store)) {
        return Err(store.why_down().into());
    }
    let as_of = chain.first_store()?.survey().await?.now.into();
    let most = filter.limit.map_or(u64::MAX, |limit| limit as u64);
    if filter.key.is_none() {
        let stats = Stats::new(chain.counts().await?);
        if let Some(store) =
            chain.stores.iter().find(|it| stats.unreachable.iter().any(|label| label == it.label()))
        {
            return Err(store.why_down().into());
        }
        let statuses = action.statuses().iter().copied();
        let meant = statuses.filter(|&it| filter.status.is_none_or(|wanted| wanted == it));
        let tasks: u64 = meant.map(|status| stats.count(filter.name.as_deref(), status)).sum();
        return Ok(Preview { tasks: tasks.min(most), as_of });
    }
    let (mut filter, mut tasks) = (filter.outlines().limit(usize::MAX), 0);
    loop {
        let page = list(chain, &filter, 0).await?;
        tasks += page.tasks.iter().filter(|task| action.applies_to(task.status)).count() as u64;
        let Some(next) = page.next else { return Ok(Preview { tasks: tasks.min(most), as_of }) };
        filter = filter.after(next);
    }
}

//! The calls on a runtime that ask the store something.

use std::sync::Arc;
use std::time::Duration;

use super::node::Node;
use super::services::POLL;
use crate::chain::Landed;
use crate::error::Error;
use crate::lifecycle;
use crate::record::{Record, Status, TaskId, When};
use crate::store::{Outcome, Query, Set, Survey, Target, Write};

impl Node {
    pub async fn record(&self, id: TaskId) -> Result<Option<Record>, Error> {
        Ok(self.tier.find(Query::by_id(id)).await?.records.pop())
    }

    pub async fn retry(&self, id: TaskId) -> Result<(), Error> {
        let record = self.record(id).await?.ok_or(Error::NotFound(id))?;
        let status = record.state.status;
        if status != Status::Failed {
            return Err(Error::NotFailed { id, status });
        }
        let state = lifecycle::after_manual_retry(&record.state);
        let set = Set { due: Some(When::NOW), ..Set::new(Target::from(&record), state) };
        let Landed { outcome, resent } =
            self.tier.committer.request(Write::Set(set), record.payload_len).await?;

        if let (Outcome::Stale, false) = (outcome, resent) {
            // Someone else got to it first.
            let status = self.record(id).await?.ok_or(Error::NotFound(id))?.state.status;
            return Err(Error::NotFailed { id, status });
        }
        tracing::info!(task = &*record.name, %id, key = record.key, "failed task set to run again");
        self.results.reopen(id);
        self.stored_due.notify_one();
        Ok(())
    }

    pub async fn idle(self: &Arc<Self>) {
        let mut pause = Duration::from_millis(2);
        loop {
            let (arrivals, closed) =
                self.pool.wait_until(|it| it.is_empty().then_some((it.arrivals, it.closed))).await;
            if closed || self.settings.submit_only {
                return;
            }
            let look = |node: Arc<Self>| async move {
                let quiet = node.tier.survey().await.is_ok_and(|survey| !node.has_work(&survey))
                    && node.pool.read(|books| books.is_empty() && books.arrivals == arrivals);
                if !quiet {
                    tokio::time::sleep(pause).await;
                }
                Ok(quiet)
            };
            if self.on_services(look).await.unwrap_or(true) {
                return;
            }
            pause = (pause * 2).min(POLL / 5);
        }
    }

    fn has_work(&self, survey: &Survey) -> bool {
        let due = survey.lanes.iter().filter(|it| it.due > 0).map(|it| &it.lane.name);
        let running = survey.running.iter().map(|(name, _)| name);
        due.chain(running).any(|name| self.registry.get(name).is_some())
    }
}

//! The calls on a runtime that ask the store something.

use std::sync::Arc;
use std::time::Duration;

use super::node::Node;
use super::services::POLL;
use crate::chain::Landed;
use crate::error::Error;
use crate::lifecycle;
use crate::record::{Status, TaskId, When};
use crate::store::{Outcome, Set, Survey, Target, Write};

impl Node {
    pub async fn retry(&self, id: TaskId) -> Result<(), Error> {
        // Again if someone else got to it first, or it was moved out of a fallback store.
        let (tier, record) = loop {
            let (tier, record) = self.chain.record(id).await?.ok_or(Error::NotFound(id))?;
            let status = record.state.status;
            if status != Status::Failed {
                return Err(Error::NotFailed { id, status });
            }
            let state = lifecycle::after_manual_retry(&record.state);
            let set = Set { due: Some(When::NOW), ..Set::new(Target::from(&record), state) };
            let Landed { outcome, resent } =
                tier.committer.request(Write::Set(set), record.payload_len).await?;
            if resent || !matches!(outcome, Outcome::Stale) {
                break (tier, record);
            }
        };
        tracing::info!(task = &*record.name, %id, key = record.key, "failed task set to run again");
        self.results.reopen(id);
        tier.stored_due.notify_one();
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
                // Brokers first, because tasks move from them to the stores.
                let quiet = node.brokers_are_drained().await
                    && node.stores_are_quiet().await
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

    async fn brokers_are_drained(&self) -> bool {
        for broker in &self.chain.brokers {
            match broker.backlog().await {
                Ok(backlog) if backlog.messages == 0 => {}
                Err(_) if broker.health.is_down() => {}
                _ => return false,
            }
        }
        true
    }

    /// A store that is down holds nothing that this node could run, if it can run others' tasks.
    async fn stores_are_quiet(&self) -> bool {
        let mut any_answered = false;
        for tier in self.chain.in_reading_order() {
            match tier.survey().await {
                Ok(survey) if !self.has_work(&survey) => any_answered = true,
                // It may have come back this instant.
                Ok(_)
                    if tier.health.is_down()
                        && tier.committer.request(Write::Heartbeat, 0).await.is_err() => {}
                Err(_) if tier.health.is_down() => {}
                _ => return false,
            }
        }
        any_answered
    }

    fn has_work(&self, survey: &Survey) -> bool {
        let due = survey.lanes.iter().filter(|it| it.due > 0).map(|it| &it.lane.name);
        let running = survey.running.iter().map(|(name, _)| name);
        due.chain(running).any(|name| self.registry.get(name).is_some())
    }
}

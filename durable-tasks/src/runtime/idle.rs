//! Telling that a node has nothing left to do.

use std::sync::Arc;
use std::time::Duration;

use super::claim::Duty;
use super::node::Node;
use super::services::POLL;
use crate::chain::Tier;
use crate::store::{LaneSurvey, Survey, Write};

impl Node {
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
    async fn stores_are_quiet(self: &Arc<Self>) -> bool {
        let mut any_answered = false;
        for tier in self.chain.in_reading_order() {
            match self.survey(tier).await {
                Ok(survey) if !self.has_work(tier, &survey) => any_answered = true,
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

    fn has_work(&self, tier: &Tier, survey: &Survey) -> bool {
        let window = &self.replay_windows[tier.position];
        let is_work = |it: &LaneSurvey| match self.duty(tier, &it.lane) {
            Duty::Run { entry, .. } => it.due > 0 && window.admits(entry.options(), it.first_due),
            Duty::Prepare(_) => it.due > 0,
            Duty::None => false,
        };
        let queue_of = |name: &str| self.pool.queue_named(self.registry.get(name)?.options().queue);
        survey.lanes.iter().any(is_work)
            || survey.running.iter().any(|(name, _)| queue_of(name).is_some())
    }
}

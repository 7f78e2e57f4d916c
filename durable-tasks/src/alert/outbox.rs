//! The alerts that wait for one sink. News of one thing merges, so a dead sink piles nothing up.

use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::Alert;
use super::sink::{Sink, Undelivered};
use crate::sync::{lock, wait_for};

const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

pub(crate) struct Outbox {
    sink: Box<dyn Sink>,
    contents: Mutex<Contents>,
    changed: Notify,
}

#[derive(Default)]
struct Contents {
    unsent: Vec<Alert>,
    unresolved: Vec<Alert>,
    /// How many flushes were asked for, and how many of those have been tried.
    flushes: (u64, u64),
}

impl Contents {
    fn must_flush(&self) -> bool {
        self.flushes.0 > self.flushes.1
    }

    fn queue(&mut self, mut alert: Alert) {
        let is_same = |it: &Alert| (it.subject(), it.resolved) == (alert.subject(), alert.resolved);
        if let Some(earlier) = self.unsent.iter().position(is_same) {
            alert.count += self.unsent.remove(earlier).count;
        }
        self.unsent.push(alert);
    }
}

impl Outbox {
    pub fn new(sink: Box<dyn Sink>) -> Self {
        Self { sink, contents: Mutex::default(), changed: Notify::new() }
    }

    pub fn post(&self, alert: &Alert) {
        let mut contents = lock(&self.contents);
        contents.unresolved.retain(|other| other.subject() != alert.subject());
        if alert.kind.is_a_condition() && !alert.resolved {
            contents.unresolved.push(alert.clone());
        }
        contents.queue(alert.clone());
        self.changed.notify_waiters();
    }

    /// Has what waits sent at once, and returns when that has been tried.
    pub async fn flush(&self) {
        let this_flush = {
            let mut contents = lock(&self.contents);
            contents.flushes.0 += 1;
            contents.flushes.0
        };
        self.changed.notify_waiters();
        self.until(|contents| contents.flushes.1 >= this_flush).await;
    }

    /// It never returns.
    pub async fn deliver(&self) {
        let next_reminder = || self.sink.reminders().map(|period| Instant::now() + period);
        let (mut remind_at, mut backoff) = (next_reminder(), Duration::ZERO);
        loop {
            tokio::select! {
                biased;
                () = sleep_until(remind_at.unwrap_or_else(Instant::now)), if remind_at.is_some() => {
                    remind_at = next_reminder();
                    let mut contents = lock(&self.contents);
                    contents.unresolved.clone().into_iter().for_each(|alert| contents.queue(alert));
                }
                () = self.until(|contents| contents.must_flush() || !contents.unsent.is_empty()) => {}
            }
            let (alerts, flushes) = {
                let mut contents = lock(&self.contents);
                (std::mem::take(&mut contents.unsent), contents.flushes.0)
            };
            let sent = if alerts.is_empty() { Ok(()) } else { self.sink.send(&alerts).await };
            backoff = match sent {
                Ok(()) => Duration::ZERO,
                Err(Undelivered { reason, wait }) => {
                    if backoff.is_zero() {
                        tracing::warn!(
                            sink = self.sink.label(),
                            reason,
                            "alerts can't be delivered"
                        );
                    }
                    let mut contents = lock(&self.contents);
                    let newer = std::mem::replace(&mut contents.unsent, alerts);
                    newer.into_iter().for_each(|alert| contents.queue(alert));
                    (backoff * 2).max(self.sink.gap()).min(LONGEST_BACKOFF).max(wait)
                }
            };
            lock(&self.contents).flushes.1 = flushes;
            self.changed.notify_waiters();
            let pause = backoff.max(self.sink.gap());
            let _ = tokio::time::timeout(pause, self.until(Contents::must_flush)).await;
        }
    }

    async fn until(&self, holds: impl Fn(&Contents) -> bool) {
        wait_for(&self.changed, || holds(&lock(&self.contents)).then_some(())).await;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::alert::AlertKind;

    type Sent = Arc<Mutex<Vec<(u64, Vec<(AlertKind, bool, u64)>)>>>;

    /// Is down for the first 100 s, and notes the second at which it is sent each message.
    struct Recorder(Instant, Sent);

    #[async_trait::async_trait]
    impl Sink for Recorder {
        fn label(&self) -> String {
            String::new()
        }

        fn reminders(&self) -> Option<Duration> {
            Some(Duration::from_secs(200))
        }

        async fn send(&self, alerts: &[Alert]) -> Result<(), Undelivered> {
            let second = self.0.elapsed().as_secs();
            if second < 100 {
                return Err(Undelivered { reason: String::new(), wait: Duration::ZERO });
            }
            let alerts = alerts.iter().map(|it| (it.kind, it.resolved, it.count)).collect();
            lock(&self.1).push((second, alerts));
            Ok(())
        }
    }

    #[tokio::test(start_paused = true)]
    async fn news_merges_while_a_sink_is_down_and_what_lasts_is_repeated() {
        use AlertKind::{StoreDown, TasksFailed};

        let sent = Sent::default();
        let outbox = Outbox::new(Box::new(Recorder(Instant::now(), Arc::clone(&sent))));
        let sleep = |seconds| tokio::time::sleep(Duration::from_secs(seconds));
        let posting = async {
            for second in 0..51 {
                outbox.post(&Alert { count: 2, ..Alert::new(TasksFailed, "", "") });
                outbox.post(&Alert { resolved: second % 2 == 1, ..Alert::new(StoreDown, "", "") });
                sleep(1).await;
            }
            sleep(200).await;
            outbox.post(&Alert { resolved: true, ..Alert::new(StoreDown, "", "") });
            sleep(1000).await;
        };
        tokio::select! {
            () = outbox.deliver() => {}
            () = posting => {}
        }
        let (down, back) = ((StoreDown, false, 0), (StoreDown, true, 0));
        let first = vec![back, (TasksFailed, false, 102), down];
        assert_eq!(*lock(&sent), [(123, first), (200, vec![down]), (251, vec![back])]);
    }
}

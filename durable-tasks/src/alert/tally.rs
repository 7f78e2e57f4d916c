//! Counts refused and failed tasks by name, so that a flood of them makes few alerts.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::AlertKind;
use crate::record::Name;
use crate::sync::lock;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(crate) struct Tally(Mutex<BTreeMap<(AlertKind, Name), Entry>>);

struct Entry {
    untold: u64,
    /// It doubles with each alert, for as long as the trouble goes on.
    pause: Duration,
    told_at: Option<Instant>,
}

impl Tally {
    pub fn add(&self, kind: AlertKind, name: &Name) {
        let new = Entry { untold: 0, pause: Duration::ZERO, told_at: None };
        lock(&self.0).entry((kind, name.clone())).or_insert(new).untold += 1;
    }

    /// The counts whose pause is over at `now`, or if that is `None`, all.
    pub fn take(&self, now: Option<Instant>) -> Vec<(AlertKind, Name, u64)> {
        let mut due = Vec::new();
        lock(&self.0).retain(|(kind, name), entry| {
            let quiet_for = now.zip(entry.told_at).map_or(Duration::MAX, |(now, told)| now - told);
            if entry.untold > 0 && quiet_for >= entry.pause {
                due.push((*kind, name.clone(), std::mem::take(&mut entry.untold)));
                entry.pause = (entry.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
                entry.told_at = now;
                return true;
            }
            entry.untold > 0 || quiet_for < LONGEST_PAUSE * 2
        });
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_hour_of_failures_makes_twenty_alerts_and_a_quiet_spell_starts_afresh() {
        let (tally, start) = (Tally::default(), Instant::now());
        let at = |second| Some(start + Duration::from_secs(second));
        let fail_at = |second| {
            tally.add(AlertKind::TasksFailed, &"a".into());
            tally.take(at(second))
        };
        let mut alerts: Vec<_> = (0..3600).flat_map(fail_at).collect();
        assert_eq!(alerts.len(), 20);
        alerts.extend(tally.take(at(4000)));
        assert_eq!(alerts.iter().map(|alert| alert.2).sum::<u64>(), 3600);

        assert_eq!(tally.take(at(5000)), []);
        assert_eq!([5001, 5002].map(|second| fail_at(second).len()), [1, 1]);
    }
}

//! The rules of a task's life. Each is a pure function from a state and an event to the next state.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::record::{Record, State, Status, TaskId, When};
use crate::task::{Options, Retry};

/// After this many crashes, a task runs as the only such suspect on its node.
pub(crate) const SUSPECT_AFTER: u8 = 2;
/// After this many, its node runs nothing beside it.
pub(crate) const ALONE_AFTER: u8 = 4;
/// The crash that fails a task for good.
const FATAL_CRASH: u8 = ALONE_AFTER + 1;

const MAX_ERROR_BYTES: usize = 4096;

/// How a node's hold on a task ended.
pub(crate) enum Ending {
    Succeeded(Option<Bytes>),
    Failed {
        reason: String,
        retry: Retry,
    },
    /// It didn't start, or was stopped through no fault of its own.
    Released,
}

impl Ending {
    /// A failure that the task's `on_error` has no say in.
    pub fn failed(reason: String) -> Self {
        Self::Failed { reason, retry: Retry::Backoff }
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Next {
    pub state: State,
    /// `None` keeps the task's place in its lane.
    pub due: Option<When>,
}

/// `jitter` is a random number from 0 to 1.
pub(crate) fn after_run(held: &State, options: &Options, ending: Ending, jitter: f64) -> Next {
    let crashes = held.crashes.min(ALONE_AFTER);
    let (reason, retry) = match ending {
        Ending::Succeeded(output) => {
            let state = State { crashes, output, ..held.with_status(Status::Success) };
            return Next { state, due: None };
        }
        Ending::Released => return Next { state: after_release(held), due: None },
        Ending::Failed { reason, retry } => (reason, retry),
    };

    // It ran to an end without killing its process, so it is no longer a suspect.
    let mut state = State { crashes: 0, ..held.with_status(Status::Pending) };
    if let Retry::Snooze(wait) = retry {
        return Next { state, due: Some(When::delayed(wait)) };
    }
    state.failures = held.failures.saturating_add(1);
    state.last_error = Some(storable(&reason));
    let wait = match retry {
        _ if state.failures >= options.max_attempts => None,
        Retry::Backoff => Some(backoff(options.backoff, state.failures, jitter)),
        Retry::After(wait) | Retry::Snooze(wait) => Some(wait),
        Retry::Never => None,
    };
    if wait.is_none() {
        state.status = Status::Failed;
    }
    Next { state, due: wait.map(When::delayed) }
}

/// The state of a task that is given back through no fault of its own.
pub(crate) fn after_release(held: &State) -> State {
    State { crashes: held.crashes.min(ALONE_AFTER), ..held.with_status(Status::Pending) }
}

/// The state to store just before a task runs alone. It counts the last crash ahead of time, which
/// is the only way to get there: so a task can't be failed for a crash that it merely waited through.
pub(crate) fn before_running_alone(held: &State) -> State {
    State { crashes: FATAL_CRASH, ..held.clone() }
}

/// The state of a task whose node died or lost touch.
pub(crate) fn after_crash(held: &State) -> State {
    if held.crashes < FATAL_CRASH {
        let crashes = (held.crashes + 1).min(ALONE_AFTER);
        return State { crashes, ..held.with_status(Status::Pending) };
    }
    let reason = format!(
        "its process crashed {FATAL_CRASH} times, the last time while running nothing else; \
         look for an abort, a stack overflow or exhausted memory"
    );
    State { last_error: Some(reason.into()), ..held.with_status(Status::Failed) }
}

/// The state of a message that can't be run at all.
pub(crate) fn failed_on_arrival(reason: &str) -> State {
    State { status: Status::Failed, last_error: Some(storable(reason)), ..State::default() }
}

/// The state of a failed task that is given another go. It keeps its count of attempts.
pub(crate) fn after_manual_retry(failed: &State) -> State {
    State { crashes: failed.crashes.min(ALONE_AFTER), ..failed.with_status(Status::Pending) }
}

/// It keeps its last error, and the count of crashes that isn't fatal.
pub(crate) fn after_cancel(state: &State) -> State {
    let crashes = state.crashes.min(ALONE_AFTER);
    State { crashes, output: None, ..state.with_status(Status::Cancelled) }
}

/// The state of a `unique` task from outside whose key `first` has.
pub(crate) fn after_duplicate(state: &State, first: TaskId) -> State {
    let last_error = Some(format!("it is a duplicate of task {first}").into());
    State { last_error, ..after_cancel(state) }
}

/// Whether a task that is being forwarded has got further than the copy in the store that it is
/// going to. Such a twin comes of a write whose outcome was unknown, or of a forwarder's crash.
pub(crate) fn is_ahead_of_twin(forwarded: &Record, twin: &Record) -> bool {
    match (forwarded.state.status, twin.state.status) {
        // One lease, sent to both stores. It is the run in the fallback that took place.
        (_, Status::Running) => forwarded.token == twin.token,
        (Status::Success, Status::Pending | Status::Failed) => true,
        (Status::Cancelled, Status::Pending) => true,
        (Status::Failed, Status::Pending) => forwarded.state.failures > twin.state.failures,
        // It was retried by hand after it had been copied.
        (Status::Running, Status::Failed) => {
            forwarded.state.failures >= twin.state.failures && forwarded.state.last_error.is_some()
        }
        _ => false,
    }
}

/// Doubles from the first wait to the longest, give or take a tenth, and never leaves that range.
fn backoff((first, longest): (Duration, Duration), failures: u32, jitter: f64) -> Duration {
    let doublings = i32::try_from(failures.saturating_sub(1).min(128)).unwrap_or(128);
    let seconds = (first.as_secs_f64() * 2_f64.powi(doublings)).min(longest.as_secs_f64());
    let jittered = Duration::try_from_secs_f64(seconds * (0.9 + 0.2 * jitter));
    jittered.unwrap_or(longest).max(first).min(longest)
}

/// Error text that every store can hold: bounded, and without NUL.
pub(crate) fn storable(reason: &str) -> Arc<str> {
    let mut text = String::new();
    for character in reason.chars() {
        let character = if character == '\0' { char::REPLACEMENT_CHARACTER } else { character };
        if text.len() + character.len_utf8() > MAX_ERROR_BYTES - '…'.len_utf8() {
            text.push('…');
            break;
        }
        text.push(character);
    }
    text.into()
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const SIX_HOURS: Duration = Duration::from_secs(6 * 3600);

    pub fn options(max_attempts: u32) -> Options {
        Options {
            name: "t",
            aliases: &[],
            max_attempts,
            backoff: (SECOND, SIX_HOURS),
            timeout: None,
            priority: 0,
            queue: "default",
            has_key: false,
            key_rule: None,
            unique_for: None,
            concurrency: None,
            rate: None,
            cron: None,
            on_failed: None,
            file: "",
            line: 0,
        }
    }

    fn running(failures: u32, crashes: u8) -> State {
        State { status: Status::Running, failures, crashes, ..State::default() }
    }

    fn fail(held: &State, max_attempts: u32, retry: Retry) -> Next {
        after_run(held, &options(max_attempts), Ending::Failed { reason: "no".into(), retry }, 0.5)
    }

    #[test]
    fn backoff_doubles_and_thirty_attempts_span_about_four_days() {
        let wait = |failures| backoff((SECOND, SIX_HOURS), failures, 0.5);
        assert_eq!([1, 2, 3, 4].map(wait), [1, 2, 4, 8].map(Duration::from_secs));
        let days = (1..30).map(wait).sum::<Duration>().as_secs_f64() / 86_400.0;
        assert!((3.8..4.0).contains(&days), "{days}");
    }

    #[test]
    fn backoff_is_capped_at_any_attempt() {
        for failures in [64, 65, 2_000, u32::MAX] {
            assert_eq!(backoff((SECOND, SIX_HOURS), failures, 1.0), SIX_HOURS);
            assert_eq!(backoff((SECOND, SIX_HOURS), failures, 0.0), SIX_HOURS.mul_f64(0.9));
            assert!(backoff((SECOND, Duration::MAX), failures, 1.0).as_secs() > 1 << 63);
            assert_eq!(backoff((Duration::ZERO, Duration::ZERO), failures, 1.0), Duration::ZERO);
        }
    }

    #[test]
    fn a_fixed_backoff_has_no_jitter() {
        for jitter in [0.0, 0.3, 1.0] {
            assert_eq!(backoff((SECOND * 5, SECOND * 5), 7, jitter), SECOND * 5);
        }
    }

    #[test]
    fn the_last_attempt_fails_for_good_but_a_snooze_spends_none() {
        let last = running(2, 0);
        for retry in [Retry::Backoff, Retry::After(SECOND), Retry::Never] {
            let Next { state, due } = fail(&last, 3, retry);
            assert_eq!((state.status, state.failures, due), (Status::Failed, 3, None));
        }
        let Next { state, due } = fail(&last, 3, Retry::Snooze(SECOND));
        assert_eq!((state.status, state.failures), (Status::Pending, 2));
        assert_eq!(due, Some(When::delayed(SECOND)));
    }

    #[test]
    fn only_a_crash_while_running_alone_is_fatal() {
        let mut state = running(0, 0);
        for _ in 0..20 {
            state = after_crash(&state);
            assert_eq!((state.status, state.failures), (Status::Pending, 0));
        }
        assert_eq!(state.crashes, ALONE_AFTER);
        let fatal = after_crash(&before_running_alone(&state));
        assert_eq!((fatal.status, fatal.crashes), (Status::Failed, 5));
    }

    #[test]
    fn a_run_that_ends_takes_back_the_crash_counted_ahead() {
        let alone = before_running_alone(&running(0, ALONE_AFTER));
        for ending in [Ending::Released, Ending::Succeeded(None)] {
            assert_eq!(after_run(&alone, &options(3), ending, 0.5).state.crashes, ALONE_AFTER);
        }
        assert_eq!(fail(&alone, 3, Retry::Backoff).state.crashes, 0);
    }

    #[test]
    fn error_text_is_cut_at_a_character_boundary() {
        for padding in 0..4 {
            let text = storable(&format!("{}{}", "a".repeat(padding), "𝄞".repeat(300_000)));
            assert!((MAX_ERROR_BYTES - 4..=MAX_ERROR_BYTES).contains(&text.len()));
            assert!(text.ends_with("𝄞…"));
        }
        assert_eq!(&*storable("a\0b"), "a\u{fffd}b");
    }
}

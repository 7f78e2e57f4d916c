//! Changing all the tasks that match a search: counted, confirmed, and then made in the background.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant, UNIX_EPOCH};

use askama::Template;

use super::changes::Verb;
use super::frame::{Frame, Page, Problem, render};
use super::search::{Fields, Search};
use super::{Shared, text};
use crate::error::Error;
use crate::record::{Status, Timestamp};
use crate::sync::lock;

/// A change that takes longer gets a banner on every page.
const PATIENCE: Duration = Duration::from_secs(1);
const SUCCESS_SHOWN_FOR: Duration = Duration::from_secs(30);
const FAILURE_SHOWN_FOR: Duration = Duration::from_secs(600);

#[derive(Template)]
#[template(path = "confirm.html")]
struct Question<'a> {
    frame: Frame,
    verb: &'a Verb,
    search: Search,
    statuses: String,
    tasks: u64,
    as_of: u64,
}

pub(super) async fn ask(frame: Frame, fields: Fields, verb: &Verb) -> Page {
    let (search, Shared { admin, feeds, .. }) = (Search::read(&fields)?, &*frame.shared);
    let mut statuses = Vec::from(Status::ALL);
    statuses.retain(|&it| verb.action.applies_to(it) && search.status.is_none_or(|one| one == it));
    let counts = feeds.counts.fresh().await;
    // A store that is left out of the count may be back for the change.
    let is_whole = counts.value.as_ref().is_some_and(|it| it.stats.unreachable.is_empty())
        && feeds.overview.fresh().await.value.is_some_and(|it| it.unreachable.is_empty());
    let (tasks, as_of) = match counts
        .value
        .filter(|_| search.key.is_none() && counts.error.is_none() && is_whole)
    {
        Some(counts) => {
            let count = |&status| counts.stats.count(search.name.as_deref(), status);
            (statuses.iter().map(count).sum(), counts.as_of)
        }
        None => admin.preview(verb.action, search.filter()).await.map(|it| (it.tasks, it.as_of))?,
    };
    let statuses = Vec::from_iter(statuses.into_iter().map(Status::as_str)).join(", ");
    let as_of = Timestamp::not_before(as_of).as_millis();
    Ok(render(&Question { frame, verb, search, statuses, tasks, as_of }))
}

pub(super) async fn begin(frame: Frame, fields: Fields, verb: &'static Verb) -> Page {
    let (search, number) = (Search::read(&fields)?, |name| fields.get(name)?.parse::<u64>().ok());
    let (Some(as_of), Some(tasks)) = (number("as_of"), number("tasks")) else {
        return Err(Problem::bad_request("the change wasn't confirmed; begin it from a list"));
    };
    let as_of = UNIX_EPOCH + Duration::from_millis(as_of.min(Timestamp::MAX.as_millis()));
    let filter = search.filter().as_of(as_of).limit(tasks.try_into().unwrap_or(usize::MAX));
    let title = format!("{}: {}", verb.label, search.describe());
    let job = Arc::new(Job { title, tasks, changed: 0.into(), end: OnceLock::new() });

    let (admin, running, counted) =
        (frame.shared.admin.clone(), Arc::clone(&job), Arc::clone(&job));
    let count = move |_| _ = counted.changed.fetch_add(1, Ordering::Relaxed);
    // First, because the browser may leave while this waits.
    lock(&frame.shared.jobs.0).push(Arc::clone(&job));
    let changing = tokio::spawn(async move {
        let result = admin.apply(verb.action, filter, count).await;
        running.end.get_or_init(|| (Instant::now(), result.as_ref().err().cloned()));
        result
    });
    let list = format!("tasks?{}", search.query());
    let Ok(Ok(Ok(changed))) = tokio::time::timeout(PATIENCE, changing).await else {
        return Ok(frame.redirect(&list));
    };
    lock(&frame.shared.jobs.0).retain(|other| !Arc::ptr_eq(other, &job));
    Ok(frame.redirect(&format!("{list}&{}", verb.outcome(changed, tasks.saturating_sub(changed)))))
}

#[derive(Default)]
pub(super) struct Jobs(Mutex<Vec<Arc<Job>>>);

struct Job {
    title: String,
    tasks: u64,
    changed: AtomicU64,
    end: OnceLock<(Instant, Option<Error>)>,
}

pub(super) struct JobView {
    pub title: String,
    pub tasks: u64,
    pub changed: u64,
    pub has_ended: bool,
    pub error: Option<String>,
}

impl Jobs {
    pub fn views(&self) -> Vec<JobView> {
        let mut jobs = lock(&self.0);
        jobs.retain(|job| match job.end.get() {
            Some((at, None)) => at.elapsed() < SUCCESS_SHOWN_FOR,
            Some((at, Some(_))) => at.elapsed() < FAILURE_SHOWN_FOR,
            None => true,
        });
        let view = |job: &Arc<Job>| JobView {
            title: job.title.clone(),
            tasks: job.tasks,
            has_ended: job.end.get().is_some(),
            changed: job.changed.load(Ordering::Relaxed),
            error: job.end.get().and_then(|end| end.1.as_ref()).map(Error::to_string),
        };
        jobs.iter().map(view).collect()
    }
}

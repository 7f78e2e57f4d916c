//! Changing tasks by their ids, and pausing names.

use futures_util::future::join_all;

use super::frame::{Frame, Page, Problem};
use super::search::{Fields, Search};
use super::task::InPath;
use super::text;
use crate::admin::Action;
use crate::error::Error;
use crate::record::TaskId;

const MOST_SELECTED: usize = 1000;

pub(super) struct Verb {
    pub action: Action,
    pub path: &'static str,
    pub label: &'static str,
    pub done: &'static str,
    /// It can't be undone, so it is confirmed first.
    pub is_final: bool,
}

pub(super) static VERBS: [Verb; 4] = [
    Verb { action: Action::Retry, path: "retry", label: "Retry", done: "Retried", is_final: false },
    Verb {
        action: Action::RunNow,
        path: "run-now",
        label: "Run now",
        done: "Made due",
        is_final: false,
    },
    Verb {
        action: Action::Cancel,
        path: "cancel",
        label: "Cancel",
        done: "Cancelled",
        is_final: true,
    },
    Verb {
        action: Action::Delete,
        path: "delete",
        label: "Delete",
        done: "Deleted",
        is_final: true,
    },
];

impl Verb {
    /// The query from which [`notice`] tells what was done.
    pub fn outcome(&self, changed: u64, skipped: u64) -> String {
        format!("done={}&changed={changed}&skipped={skipped}", self.path)
    }
}

/// A link can choose the numbers, but none of the words.
pub(super) fn notice(fields: &Fields) -> Option<String> {
    let verb = VERBS.iter().find(|verb| Some(verb.path) == fields.get("done"))?;
    let number = |name| fields.get(name)?.parse::<u64>().ok();
    let done = format!("{}: {}.", verb.done, text::tasks(&number("changed")?));
    Some(match number("skipped")? {
        0 => done,
        skipped => format!("{done} It didn't apply to {}.", text::tasks(&skipped)),
    })
}

pub(super) async fn one(frame: Frame, InPath { task_id }: InPath, verb: &Verb) -> Page {
    frame.shared.admin.apply(verb.action, task_id, drop).await?;
    let page = if verb.action == Action::Delete { String::new() } else { format!("/{task_id}") };
    Ok(frame.redirect(&format!("tasks{page}?{}", verb.outcome(1, 0))))
}

pub(super) async fn selected(frame: Frame, fields: Fields, verb: &Verb) -> Page {
    let search = Search::read(&fields)?;
    let ids = ticked(&fields, "id")?.into_iter().map(str::parse::<TaskId>);
    let ids = ids.collect::<Result<Vec<_>, _>>().map_err(Problem::bad_request)?;
    let changes = ids.into_iter().map(|id| frame.shared.admin.apply(verb.action, id, drop));
    let (mut changed, mut skipped) = (0, 0);
    for result in join_all(changes).await {
        match result {
            Ok(()) => changed += 1,
            Err(error @ (Error::Store(_) | Error::ShutDown)) => return Err(error.into()),
            Err(_) => skipped += 1,
        }
    }
    Ok(frame.redirect(&format!("tasks?{}&{}", search.query(), verb.outcome(changed, skipped))))
}

pub(super) async fn pause(frame: Frame, fields: Fields, paused: bool) -> Page {
    let admin = &frame.shared.admin;
    let set = async |name| if paused { admin.pause(name).await } else { admin.resume(name).await };
    let setting = Vec::from_iter(ticked(&fields, "name")?.into_iter().map(|it| set(it.to_owned())));
    join_all(setting).await.into_iter().collect::<Result<(), _>>()?;
    Ok(frame.redirect("overview#names"))
}

fn ticked<'a>(fields: &'a Fields, name: &'static str) -> Result<Vec<&'a str>, Problem> {
    let ticked = Vec::from_iter(fields.all(name));
    match ticked.len() {
        1..=MOST_SELECTED => Ok(ticked),
        _ => Err(Problem::bad_request(format!("select 1 to {MOST_SELECTED} rows first"))),
    }
}

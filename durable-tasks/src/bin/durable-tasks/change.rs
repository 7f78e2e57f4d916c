//! The commands that add, change and pause tasks.

use std::collections::HashSet;
use std::io::{BufRead, Read, Write, stderr, stdin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use durable_tasks::admin::{Action, Admin, NewTask};
use durable_tasks::{Error, Status, TaskId};
use futures_util::future::{join_all, try_join_all};
use serde_json::json;

use crate::arguments::{Filter, Submission, Targets};
use crate::failure::{Failure, Result};
use crate::output;

pub async fn submit(admin: &Admin, submission: Submission, as_json: bool) -> Result {
    let Submission { name, mut args, id, key, priority, delay } = submission;
    if args == "-" {
        let mut bytes = Vec::new();
        stdin().take(NewTask::MAX_ARGUMENT_BYTES as u64 + 4).read_to_end(&mut bytes)?;
        let is_too_long = bytes.len() > NewTask::MAX_ARGUMENT_BYTES;
        args = match String::from_utf8(bytes) {
            Ok(text) => text,
            Err(cut) if is_too_long => String::from_utf8_lossy(cut.as_bytes()).into_owned(),
            Err(_) => return Err(Failure::usage("the arguments aren't UTF-8; save them as that")),
        };
    }
    let id = id.unwrap_or_default();
    let task = NewTask::new(&name, args).id(id).priority(priority).delay(delay.unwrap_or_default());
    admin.submit(key.into_iter().fold(task, NewTask::key)).await.map_err(|error| match &error {
        Error::Store(cause) if cause.may_have_landed() => Failure::from(error)
            .and(&format!("It may have been stored all the same, so try again with --id {id}")),
        _ => error.into(),
    })?;
    output::conclude(as_json, &json!({ "id": id }), &id.to_string())?;
    warn_of_unknown(admin, &[name]).await;
    Ok(())
}

pub async fn set_paused(admin: &Admin, names: &[String], paused: bool, as_json: bool) -> Result {
    let before = admin.paused().await?;
    let set = async |name| if paused { admin.pause(name).await } else { admin.resume(name).await };
    try_join_all(names.iter().map(set)).await?;
    if paused {
        warn_of_unknown(admin, names).await;
    } else {
        for name in names.iter().filter(|name| !before.iter().any(|it| it == name.trim())) {
            output::note(&format!("warning: {name} wasn't paused; stats shows which names are"));
        }
    }
    let told = format!("{} {}.", if paused { "Paused" } else { "Resumed" }, names.join(", "));
    output::conclude(as_json, &json!({ "paused": admin.paused().await? }), &told)
}

async fn warn_of_unknown(admin: &Admin, names: &[String]) {
    let Ok(overview) = admin.overview().await else { return };
    for name in names.iter().filter(|name| !overview.is_runnable(name.trim())) {
        output::note(&format!("warning: no live node runs tasks named {name}"));
    }
}

fn words(action: Action) -> (&'static str, &'static str) {
    match action {
        Action::Retry => ("Retry", "Retried"),
        Action::RunNow => ("End the wait of", "Ended the wait of"),
        Action::Cancel => ("Cancel", "Cancelled"),
        Action::Delete => ("Delete", "Deleted"),
    }
}

pub async fn apply(admin: &Admin, action: Action, targets: Targets, as_json: bool) -> Result {
    let (changed, failure) = match &targets.ids[..] {
        [] => (by_filter(admin, action, targets.filter, targets.yes).await?, None),
        ids => by_ids(admin, action, ids).await,
    };
    let told = format!("{} {}.", words(action).1, output::tasks(changed));
    let telling = output::conclude(as_json, &json!({ "changed": changed }), &told);
    failure.map_or(telling, Err)
}

/// One that is refused doesn't stop the others. The first refusal gives the exit code.
async fn by_ids(admin: &Admin, action: Action, ids: &[TaskId]) -> (u64, Option<Failure>) {
    let (mut seen, changed, mut first_failure) =
        (HashSet::new(), Arc::new(AtomicU64::new(0)), None);
    // One that is as it should be already is no error, and no change.
    let change = |&id: &TaskId| {
        let changed = Arc::clone(&changed);
        admin.apply(action, id, move |_| _ = changed.fetch_add(1, Ordering::Relaxed))
    };
    for ids in Vec::from_iter(ids.iter().copied().filter(|&id| seen.insert(id))).chunks(100) {
        for error in join_all(ids.iter().map(change)).await.into_iter().filter_map(Result::err) {
            first_failure.get_or_insert(Failure::from(error).told());
        }
    }
    (changed.load(Ordering::Relaxed), first_failure)
}

async fn by_filter(admin: &Admin, action: Action, filter: Filter, yes: bool) -> Result<u64> {
    let statuses = Status::ALL.into_iter().filter(|&status| action.applies_to(status));
    let statuses = Vec::from_iter(statuses.map(Status::as_str)).join(", ");
    let statuses = match filter.status {
        Some(status) if action.applies_to(status) => status.to_string(),
        Some(status) => {
            let problem =
                format!("this command doesn't apply to {status} tasks, only to: {statuses}");
            return Err(Failure::usage(problem));
        }
        None => statuses,
    };
    let filter = durable_tasks::TaskFilter::from(filter);
    let preview = admin.preview(action, filter.clone()).await?;
    if preview.tasks == 0 {
        return Ok(0);
    }
    if !yes {
        let (verb, tasks) = (words(action).0, output::tasks(preview.tasks));
        let (store, namespace) = (admin.stores().concat(), admin.namespace());
        ask(&format!("{verb} {tasks} ({statuses}) in {store}, namespace {namespace}?"))?;
    }
    let bar = output::progress(Some(preview.tasks));
    let moved = bar.clone();
    let filter = filter.as_of(preview.as_of).limit(preview.tasks.try_into().unwrap_or(usize::MAX));
    let changed = admin.apply(action, filter, move |_| moved.inc(1)).await;
    bar.finish_and_clear();
    let so_far =
        format!("It had changed {}; run it again for the rest", output::tasks(bar.position()));
    let changed = changed.map_err(|error| Failure::from(error).and(&so_far))?;
    if changed < preview.tasks {
        let or = match action {
            Action::Retry => ", or they are unique and another task has their key",
            Action::RunNow => ", or they were due already",
            _ => "",
        };
        let (left, all) = (preview.tasks - changed, preview.tasks);
        output::note(&format!(
            "warning: {left} of the {all} were left: they changed meanwhile{or}"
        ));
    }
    Ok(changed)
}

fn ask(question: &str) -> Result {
    let _ = write!(stderr(), "{} [y/N] ", output::plain(question));
    let mut answer = Vec::new();
    stdin().lock().take(100).read_until(b'\n', &mut answer)?;
    match &answer.trim_ascii().to_ascii_lowercase()[..] {
        b"y" | b"yes" => Ok(()),
        _ if answer.is_empty() => {
            output::note("");
            Err(Failure::not_done("no answer came, so nothing was changed; in a script, add --yes"))
        }
        _ => Err(Failure::not_done("the answer wasn't yes, so nothing was changed")),
    }
}

//! `list` and `show`.

use durable_tasks::admin::Admin;
use durable_tasks::{Error, Status, TaskFilter, TaskId, TaskRecord};

use crate::failure::Result;
use crate::output::{self, plain};

pub async fn list(admin: &Admin, filter: TaskFilter, mut left: usize, as_json: bool) -> Result {
    let mut filter = if as_json { filter } else { filter.outlines() };
    // Each line of the array is printed once it is known whether another follows.
    let (mut held_back, mut listed) = ("[".to_owned(), 0);
    let has_more = loop {
        // One more than is wanted shows whether there are more.
        let mut page = admin.list(filter.clone().limit(left.saturating_add(1))).await?;
        let has_more = page.tasks.len() > left;
        page.tasks.truncate(left);
        if as_json {
            for (task, place) in page.tasks.iter().zip(listed..) {
                let line = std::mem::replace(&mut held_back, output::json(&task.to_json()));
                output::print(&(line + if place > 0 { "," } else { "" }))?;
            }
        } else if !page.tasks.is_empty() {
            let headings =
                ["ID", "NAME", "KEY", "STATUS", ">ATTEMPTS", "DUE OR CHANGED", "LAST ERROR"];
            let table = output::table(headings, page.tasks.iter().map(row));
            let rows = table.split_once('\n').filter(|_| listed > 0);
            output::print(rows.map_or(&table, |(_headings, rows)| rows))?;
        }
        (left, listed) = (left - page.tasks.len(), listed + page.tasks.len());
        match page.next.filter(|_| !has_more) {
            Some(next) => filter = filter.after(next),
            None => break has_more,
        }
    };
    if as_json {
        output::print(&(held_back + if listed > 0 { "\n]" } else { "]" }))?;
    } else if listed == 0 {
        output::note(&format!("No task in the namespace {} matches.", admin.namespace()));
    }
    if has_more {
        output::note(&format!("More than these {listed} match; raise --limit, or add --all."));
    }
    Ok(())
}

fn row(task: &TaskRecord) -> [String; 7] {
    let start_of = |text: &Option<String>, characters| {
        let text = text.as_deref().unwrap_or_default();
        let cut = text.char_indices().nth(characters);
        cut.map_or_else(|| text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
    };
    [
        task.id.to_string(),
        task.name.clone(),
        start_of(&task.key, 40),
        task.status.to_string(),
        task.attempts.to_string(),
        output::time(if task.status == Status::Pending { task.due_at } else { task.updated_at }),
        start_of(&task.last_error, 80),
    ]
}

pub async fn show(admin: &Admin, id: TaskId, as_json: bool) -> Result {
    let task = admin.get(id).await?.ok_or(Error::NotFound(id))?;
    if as_json {
        return output::print(&output::json(&task.to_json()));
    }
    let waits_for = match task.status {
        Status::Pending => admin.overview().await?.holds_up(&task),
        _ => None,
    };
    let text = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into_owned();
    let fields = [
        ("Id", Some(task.id.to_string())),
        ("Name", Some(task.name)),
        ("Key", task.key),
        ("Status", Some(task.status.to_string())),
        ("Waits for", waits_for.map(str::to_owned)),
        ("Attempts", Some(task.attempts.to_string())),
        ("Crashes", (task.crashes > 0).then(|| task.crashes.to_string())),
        ("Progress", task.progress.map(|progress| progress.to_string())),
        ("Priority", Some(task.priority.to_string())),
        ("Created", Some(output::time(task.created_at))),
        ("Due", Some(output::time(task.due_at))),
        ("Ended", task.finished_at.map(output::time)),
        ("Node", task.node.map(|node| node.to_string())),
        ("Trace", task.trace.map(|trace| trace.traceparent().to_owned())),
        ("Arguments", Some(text(&task.payload))),
        ("Result", task.output.as_ref().map(text)),
        ("Last error", task.last_error),
    ];
    // Further lines are indented, so that none can pass for a field.
    let lines = |(label, value): (&str, Option<String>)| {
        let lines = Vec::from_iter(value?.split('\n').map(plain));
        Some(format!("{label:12}{}", lines.join(&format!("\n{:12}", ""))))
    };
    output::print(&Vec::from_iter(fields.into_iter().filter_map(lines)).join("\n"))
}

//! A page of tasks, by status, name, and key or id.

use std::time::SystemTime;

use askama::Template;

use super::changes::{VERBS, Verb};
use super::frame::{Frame, Page, render};
use super::overview::STATUSES;
use super::search::{Fields, Search};
use super::text;
use crate::admin::{Cursor, TaskPage};
use crate::error::Error;
use crate::record::Status;

const PAGE: usize = 50;

#[derive(Template)]
#[template(path = "list.html")]
struct View {
    frame: Frame,
    now: SystemTime,
    search: Search,
    tabs: Vec<Tab>,
    names: Vec<String>,
    page: TaskPage,
    /// The stores that are down.
    left_out: Vec<String>,
    is_first_page: bool,
    verbs: Vec<&'static Verb>,
}

struct Tab {
    label: &'static str,
    tasks: Option<u64>,
    query: String,
    is_current: bool,
}

pub(super) async fn show(frame: Frame, fields: Fields) -> Page {
    let (admin, feeds) = (&frame.shared.admin, &frame.shared.feeds);
    let mut search = Search::read(&fields)?;
    let cursor = fields.get("after").map(str::parse::<Cursor>).transpose()?.unwrap_or_default();
    let list = |search: &Search| {
        admin.list(
            search.filter().in_stores_that_are_up().outlines().limit(PAGE).after(cursor.clone()),
        )
    };
    let listing = async {
        let page = list(&search).await?;
        // Keys are compared as bytes, but what is pasted often has a space at one end.
        match search.key.as_deref().map(str::trim) {
            Some(trimmed) if page.tasks.is_empty() && Some(trimmed) != search.key.as_deref() => {
                search.key = Some(trimmed.to_owned()).filter(|key| !key.is_empty());
                list(&search).await
            }
            _ => Ok::<_, Error>(page),
        }
    };
    let (page, counts) = tokio::join!(listing, feeds.counts.fresh());

    let page = page?;
    // A key may be a UUID too, even that of one of its tasks.
    if let Some(id) = search.key.as_ref().and_then(|text| text.parse().ok())
        && page.tasks.iter().all(|task| task.id == id)
        && admin.get(id).await.is_ok_and(|task| task.is_some())
    {
        return Ok(frame.redirect(&format!("tasks/{id}")));
    }

    let stats = counts.value.as_ref().map(|counts| &counts.stats);
    let tab = |status: Option<Status>| Tab {
        label: status.map_or("all", Status::as_str),
        tasks: (stats.zip(status).filter(|_| search.key.is_none()))
            .map(|(stats, status)| stats.count(search.name.as_deref(), status)),
        query: search.with_status(status).query(),
        is_current: status == search.status,
    };
    let applies = |verb: &&Verb| search.status.is_none_or(|status| verb.action.applies_to(status));
    Ok(render(&View {
        now: feeds.now(),
        tabs: [None].into_iter().chain(STATUSES.map(Some)).map(tab).collect(),
        names: stats.iter().flat_map(|stats| stats.by_name.keys()).take(1000).cloned().collect(),
        page,
        left_out: feeds.overview.last().value.map_or_else(Vec::new, |it| it.unreachable.clone()),
        is_first_page: cursor == Cursor::default(),
        verbs: VERBS.iter().filter(applies).filter(|_| frame.may_change()).collect(),
        search,
        frame,
    }))
}

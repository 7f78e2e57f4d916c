//! One task.

use std::sync::Arc;
use std::time::SystemTime;

use askama::Template;
use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use serde::Deserialize;

use super::changes::{VERBS, Verb};
use super::frame::{Frame, Page, Problem, render};
use super::search::Search;
use super::{Shared, text};
use crate::admin::TaskRecord;
use crate::error::Error;
use crate::record::{Status, TaskId};

/// By name, because the prefix may have parameters too.
#[derive(Deserialize)]
pub(super) struct InPath {
    pub task_id: TaskId,
}

impl FromRequestParts<Arc<Shared>> for InPath {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Result<Self, Problem> {
        let why = "a task id is a UUID; to find a task by its key, use the search";
        let path = Path::from_request_parts(parts, shared).await;
        path.map(|Path(it)| it).map_err(|_| Problem(StatusCode::NOT_FOUND, why.to_owned()))
    }
}

#[derive(Template)]
#[template(path = "task.html")]
struct View {
    frame: Frame,
    now: SystemTime,
    task: TaskRecord,
    waits_for: Option<&'static str>,
    host: Option<String>,
    verbs: Vec<&'static Verb>,
}

pub(super) async fn show(frame: Frame, InPath { task_id }: InPath) -> Page {
    let Shared { admin, feeds, .. } = &*frame.shared;
    let (task, overview) = tokio::join!(admin.get(task_id), feeds.overview.fresh());
    let (task, overview) = (task?.ok_or(Error::NotFound(task_id))?, overview.value);
    let node = overview.iter().flat_map(|it| &it.nodes).find(|node| Some(node.id) == task.node);
    let applies = |verb: &&Verb| verb.action.applies_to(task.status) && frame.may_change();
    Ok(render(&View {
        now: feeds.now(),
        waits_for: overview.as_ref().and_then(|overview| overview.holds_up(&task)),
        host: node.map(|node| format!("{}, process {}", node.host, node.pid)),
        verbs: VERBS.iter().filter(applies).collect(),
        task,
        frame,
    }))
}

pub(super) async fn json(frame: Frame, InPath { task_id }: InPath) -> Page {
    let task = frame.shared.admin.get(task_id).await?.ok_or(Error::NotFound(task_id))?;
    Ok(([(header::CONTENT_TYPE, "application/json")], task.to_json()).into_response())
}

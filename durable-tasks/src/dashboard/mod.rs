//! A web page for the tasks of one namespace, as an [`axum::Router`] that mounts under any prefix.
//!
//! ```no_run
//! use durable_tasks::Runtime;
//! use durable_tasks::dashboard::Dashboard;
//!
//! # async fn example() -> anyhow::Result<()> {
//! let tasks = Runtime::open("sqlite://tasks.db").await?;
//! let dashboard = Dashboard::new(tasks.admin()).with_token(std::env::var("DASHBOARD_TOKEN")?)?;
//! let app: axum::Router = axum::Router::new().nest_service("/jobs", dashboard);
//! # Ok(()) }
//! ```
//!
//! It shows every task's arguments, so there is no router without a rule for who may see it.

mod bulk;
mod changes;
mod chart;
mod feed;
mod frame;
mod guard;
mod history;
mod list;
mod overview;
mod search;
mod task;
mod text;
mod token;

use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::from_fn_with_state;
use axum::response::IntoResponse;
use axum::routing::{Route, get, post};
use tower::{Layer, Service};

use self::bulk::Jobs;
use self::changes::VERBS;
use self::feed::Feeds;
use self::token::Token;
use crate::admin::Admin;
use crate::error::Error;

/// Sets the dashboard up. [`with_token`](Self::with_token) or [`with_layer`](Self::with_layer) gives
/// its router.
///
/// While that exists, it samples the store for its charts.
#[derive(Debug, Clone)]
#[must_use = "choose an access rule with with_token() or with_layer()"]
pub struct Dashboard {
    admin: Admin,
    read_only: bool,
}

struct Shared {
    admin: Admin,
    read_only: bool,
    token: Option<Token>,
    feeds: Feeds,
    jobs: Jobs,
}

impl Dashboard {
    /// From [`Runtime::admin`](crate::Runtime::admin), or [`Admin::open`] in a program of its own.
    pub fn new(admin: Admin) -> Self {
        Self { admin, read_only: false }
    }

    /// Whether to hide the buttons, and answer every change with 403. False by default.
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// For those who have this token. People type it into a sign-in page, and scripts send it as
    /// `Authorization: Bearer`.
    ///
    /// # Errors
    ///
    /// If it has fewer than 16 characters, white space at its ends aside.
    pub fn with_token<S>(self, token: impl AsRef<str>) -> Result<Router<S>, Error> {
        let token = Token::new(token.as_ref(), &self.admin)?;
        Ok(self.router(Some(token)))
    }

    /// For those whom your own layer lets through, such as the middleware that checks your staff's
    /// sessions. It wraps every route.
    pub fn with_layer<S, L>(self, layer: L) -> Router<S>
    where
        S: Clone + Send + Sync + 'static,
        L: Layer<Route> + Clone + Send + Sync + 'static,
        L::Service: Service<Request> + Clone + Send + Sync + 'static,
        <L::Service as Service<Request>>::Response: IntoResponse + 'static,
        <L::Service as Service<Request>>::Error: Into<Infallible> + 'static,
        <L::Service as Service<Request>>::Future: Send + 'static,
    {
        self.router(None).route_layer(layer)
    }

    fn router<S>(self, token: Option<Token>) -> Router<S> {
        let Self { admin, read_only } = self;
        let (feeds, jobs) = (Feeds::new(admin.clone()), Jobs::default());
        let shared = Arc::new(Shared { admin, read_only, token, feeds, jobs });
        let state = || Arc::clone(&shared);

        let mut changes = Router::new()
            .route("/pause", post(|frame, fields| changes::pause(frame, fields, true)))
            .route("/resume", post(|frame, fields| changes::pause(frame, fields, false)));
        for verb in &VERBS {
            let one = post(move |frame, id| changes::one(frame, id, verb));
            let selected = post(move |frame, fields| changes::selected(frame, fields, verb));
            let matching = get(move |frame, fields| bulk::ask(frame, fields, verb))
                .post(move |frame, fields| bulk::begin(frame, fields, verb));
            changes = changes
                .route(&format!("/tasks/{{task_id}}/{}", verb.path), one)
                .route(&format!("/selected/{}", verb.path), selected)
                .route(&format!("/matching/{}", verb.path), matching);
        }

        let asset = |kind, body: &'static str| get(async move || ([(CONTENT_TYPE, kind)], body));
        changes
            .route_layer(from_fn_with_state(state(), guard::refuse_if_read_only))
            .route("/", get(overview::show))
            // Under `nest`, there is no route for the prefix and a slash, so links lead here.
            .route("/overview", get(overview::show))
            .route("/tasks", get(list::show))
            .route("/tasks/{task_id}", get(task::show))
            .route("/tasks/{task_id}/json", get(task::json))
            .route_layer(from_fn_with_state(state(), token::require))
            .route("/sign-in", post(token::sign_in))
            .route("/sign-out", post(token::sign_out))
            .route("/style.css", asset("text/css", include_str!("assets/style.css")))
            .route("/live.js", asset("text/javascript", include_str!("assets/live.js")))
            .route("/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
            .route_layer(from_fn_with_state(state(), guard::protect))
            .with_state(shared)
    }
}

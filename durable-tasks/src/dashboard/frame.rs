//! What every page has: its way back to the dashboard's root, its banners, and its errors.

use std::convert::Infallible;
use std::sync::Arc;

use askama::Template;
use axum::extract::{FromRequestParts, OriginalUri};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{Html, IntoResponse, Redirect, Response};

use super::bulk::JobView;
use super::search::Fields;
use super::{Shared, changes, text};
use crate::error::Error;
use crate::store::StoreErrorKind;

pub(super) type Page = Result<Response, Problem>;

pub(super) struct Frame {
    pub shared: Arc<Shared>,
    /// Relative, and so right under any prefix, even one that a proxy strips. It ends in a slash.
    pub root: String,
    /// What the change that led here has done.
    pub notice: Option<String>,
}

impl FromRequestParts<Arc<Shared>> for Frame {
    type Rejection = Infallible;

    async fn from_request_parts(
        parts: &mut Parts,
        shared: &Arc<Shared>,
    ) -> Result<Self, Infallible> {
        let path = parts.uri.path();
        let whole = parts.extensions.get::<OriginalUri>().map_or(path, |uri| uri.path());
        let root = match whole.rsplit_once('/') {
            Some((_, last)) if path == "/" && !last.is_empty() => format!("./{last}/"),
            _ => format!("./{}", "../".repeat(path.matches('/').count().saturating_sub(1))),
        };
        let notice = changes::notice(&Fields::of_query(&parts.uri));
        Ok(Self { shared: Arc::clone(shared), root, notice })
    }
}

impl Frame {
    pub fn namespace(&self) -> &str {
        self.shared.admin.namespace()
    }

    pub fn stores(&self) -> String {
        self.shared.admin.stores().join(", then ")
    }

    pub fn may_change(&self) -> bool {
        !self.shared.read_only
    }

    pub fn has_a_token(&self) -> bool {
        self.shared.token.is_some()
    }

    pub fn jobs(&self) -> Vec<JobView> {
        self.shared.jobs.views()
    }

    /// `place` must be plain ASCII.
    pub fn redirect(&self, place: &str) -> Response {
        Redirect::to(&format!("{}{place}", self.root)).into_response()
    }
}

pub(super) fn render(page: &impl Template) -> Response {
    match page.render() {
        Ok(html) => Html(html).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

/// It travels in the response's extensions, until the guard, which has the frame, makes it a page.
#[derive(Clone)]
pub(super) struct Problem(pub StatusCode, pub String);

impl Problem {
    pub fn bad_request(message: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, message.to_string())
    }

    pub fn into_page(self, frame: Frame) -> Response {
        #[derive(Template)]
        #[template(path = "problem.html")]
        struct View {
            frame: Frame,
            title: &'static str,
            message: String,
        }

        let Self(status, message) = self;
        let title = match status {
            StatusCode::NOT_FOUND => "No such task",
            StatusCode::CONFLICT => "That change doesn't apply",
            StatusCode::SERVICE_UNAVAILABLE => "The store doesn't answer",
            _ => "That request was refused",
        };
        (status, render(&View { frame, title, message })).into_response()
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::NotFound(_) => StatusCode::NOT_FOUND,
            Error::WrongStatus { .. } | Error::KeyTaken { .. } => StatusCode::CONFLICT,
            Error::Invalid(_) => StatusCode::BAD_REQUEST,
            Error::Store(error) if error.kind() == StoreErrorKind::Contended => {
                StatusCode::CONFLICT
            }
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(status, error.to_string())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.0, axum::Extension(self)).into_response()
    }
}

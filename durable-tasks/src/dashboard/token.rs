//! Access by a shared token.

use askama::Template;
use axum::extract::Request;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::frame::{Frame, render};
use super::search::Fields;
use crate::admin::Admin;
use crate::error::Error;

const SHORTEST: usize = 16;

pub(super) struct Token {
    /// Cookies don't tell ports apart, so each store's dashboard has its own.
    cookie: String,
    /// The cookie's value. Every replica derives the same, and a new token ends all sessions.
    digest: String,
}

impl Token {
    pub fn new(token: &str, admin: &Admin) -> Result<Self, Error> {
        if token.trim().chars().count() < SHORTEST {
            return Err(Error::Setup(format!(
                "the dashboard's token could be guessed; give at least {SHORTEST} random \
                 characters, as from `openssl rand -hex 16`"
            )));
        }
        let place = digest(format!("{:?}{}", admin.stores().first(), admin.namespace()).as_bytes());
        Ok(Self {
            cookie: format!("durable_tasks_{place:.8}"),
            digest: digest(token.trim().as_bytes()),
        })
    }

    fn has_digest(&self, digest: &[u8]) -> bool {
        digest.ct_eq(self.digest.as_bytes()).into()
    }

    fn is(&self, token: &[u8]) -> bool {
        self.has_digest(digest(token).as_bytes())
    }

    fn is_in(&self, headers: &HeaderMap) -> bool {
        let is_bearer = |value: &[u8]| {
            let (scheme, token) = value.split_at_checked(7).unwrap_or_default();
            scheme.eq_ignore_ascii_case(b"bearer ") && self.is(token.trim_ascii())
        };
        let is_session = |pair: &[u8]| {
            let value = pair.trim_ascii().strip_prefix(format!("{}=", self.cookie).as_bytes());
            value.is_some_and(|value| self.has_digest(value))
        };
        let all = |name| headers.get_all(name).into_iter().map(|value| value.as_bytes());
        all(header::AUTHORIZATION).any(is_bearer)
            || all(header::COOKIE).flat_map(|it| it.split(|&byte| byte == b';')).any(is_session)
    }
}

fn digest(bytes: &[u8]) -> String {
    let hash = Sha256::new().chain_update("durable-tasks dashboard\0").chain_update(bytes);
    BASE64_URL_SAFE_NO_PAD.encode(hash.finalize())
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignIn<'a> {
    root: &'a str,
    back: &'a str,
    was_wrong: bool,
}

impl IntoResponse for SignIn<'_> {
    fn into_response(self) -> Response {
        let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
        (StatusCode::UNAUTHORIZED, challenge, render(&self)).into_response()
    }
}

pub(super) async fn require(frame: Frame, request: Request, next: Next) -> Response {
    if frame.shared.token.as_ref().is_none_or(|token| token.is_in(request.headers())) {
        return next.run(request).await;
    }
    let asked_for = request.uri().path_and_query().filter(|_| request.method() == Method::GET);
    let back = asked_for.and_then(|it| it.as_str().strip_prefix('/')).unwrap_or_default();
    SignIn { root: &frame.root, back, was_wrong: false }.into_response()
}

pub(super) async fn sign_in(frame: Frame, headers: HeaderMap, fields: Fields) -> Response {
    let Some(token) = &frame.shared.token else { return frame.redirect("overview") };
    let is_a_page =
        |back: &&str| back.starts_with("tasks") && back.bytes().all(|byte| byte.is_ascii_graphic());
    let back = fields.get("back").filter(is_a_page).unwrap_or("overview");
    if !token.is(fields.get("token").unwrap_or_default().trim().as_bytes()) {
        return SignIn { root: &frame.root, back, was_wrong: true }.into_response();
    }
    let is_https =
        headers.get(header::ORIGIN).is_some_and(|it| it.as_bytes().starts_with(b"https:"));
    // With no Path, it is for the folder of this route, which is the dashboard's prefix.
    let secure = if is_https { "; Secure" } else { "" };
    let cookie = format!("{}={}; HttpOnly; SameSite=Lax{secure}", token.cookie, token.digest);
    ([(header::SET_COOKIE, cookie)], frame.redirect(back)).into_response()
}

pub(super) async fn sign_out(frame: Frame) -> Response {
    let expiry = |token: &Token| [(header::SET_COOKIE, format!("{}=; Max-Age=0", token.cookie))];
    (frame.shared.token.as_ref().map(expiry), frame.redirect("overview")).into_response()
}

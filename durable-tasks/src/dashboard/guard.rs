//! What holds for every request, whoever makes it.

use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::frame::{Frame, Problem};

/// Should escaping ever fail, the markup can still run no script and load nothing.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub(super) async fn protect(frame: Frame, request: Request, next: Next) -> Response {
    frame.shared.feeds.start();
    let mut response = if request.method().is_safe() || is_from_this_site(&request) {
        next.run(request).await
    } else {
        let why = "it came from another site; make the change from the dashboard's own pages";
        (StatusCode::FORBIDDEN, why).into_response()
    };
    if let Some(problem) = response.extensions_mut().remove::<Problem>() {
        response = problem.into_page(frame);
    }
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // With no referrer at all, browsers would hide the origin of our own forms.
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Browsers say where a request comes from, and a page can't forge that. What says nothing is no
/// browser, and so carries nobody's cookies but its own.
fn is_from_this_site(request: &Request) -> bool {
    let text = |name: &str| request.headers().get(name).map(|it| it.to_str().unwrap_or_default());
    // It is sent only over HTTPS and to loopback.
    if let Some(site) = text("sec-fetch-site") {
        return matches!(site, "same-origin" | "none");
    }
    let Some(source) = text("origin").or(text("referer")) else { return true };
    let host = text("host").or(request.uri().authority().map(|it| it.as_str()));
    let source = source.parse::<Uri>().ok().filter(|uri| uri.scheme().is_some());
    let source = source.as_ref().and_then(Uri::authority);
    source.zip(host).is_some_and(|(source, host)| source == host)
}

pub(super) async fn refuse_if_read_only(frame: Frame, request: Request, next: Next) -> Response {
    if frame.may_change() {
        return next.run(request).await;
    }
    let why = "this dashboard is read-only; use one that isn't, or the command line";
    Problem(StatusCode::FORBIDDEN, why.to_owned()).into_response()
}

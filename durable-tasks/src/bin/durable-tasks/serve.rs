//! `dashboard`: where it listens, and which host names it answers to.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use durable_tasks::admin::Admin;
use durable_tasks::dashboard::Dashboard;
use tokio::net::{TcpListener, lookup_host};

use crate::arguments::Serving;
use crate::failure::{Failure, Result};
use crate::output;

pub async fn serve(admin: &Admin, Serving { listen, token, hosts, read_only }: Serving) -> Result {
    let listen = listen.trim();
    let listen =
        listen.parse::<u16>().map_or(listen.to_owned(), |port| format!("127.0.0.1:{port}"));
    let addresses = lookup_host(&listen).await.map_err(|error| {
        Failure::usage(format!("can't listen on {listen} ({error}); write it like 127.0.0.1:8080"))
    })?;
    let addresses = Vec::from_iter(addresses);
    let is_local = addresses.iter().all(|address| address.ip().to_canonical().is_loopback());

    // Elsewhere it may go by any name, and the token keeps other sites' pages out.
    let checks_host = is_local || !hosts.is_empty();
    let host_check = from_fn_with_state(Arc::<[String]>::from(hosts), check_host);
    let dashboard = Dashboard::new(admin.clone()).read_only(read_only);
    let router: Router = match token {
        Some(token) if checks_host => dashboard.with_token(token)?.layer(host_check),
        Some(token) => dashboard.with_token(token)?,
        None if is_local => dashboard.with_layer(host_check),
        None => {
            return Err(Failure::usage(format!(
                "other machines could reach {listen}, so it needs a token; set DURABLE_TASKS_TOKEN, \
                 as from `openssl rand -hex 16`, or listen on 127.0.0.1"
            )));
        }
    };
    let listener = TcpListener::bind(&addresses[..]).await.map_err(|error| {
        Failure::not_done(format!("can't listen on {listen} ({error}); choose another --listen"))
    })?;
    output::print(&format!("listening on http://{}", listener.local_addr()?))?;
    Ok(axum::serve(listener, router).await?)
}

/// Any site can point a name of its own at 127.0.0.1, and would then count as the same origin.
async fn check_host(State(names): State<Arc<[String]>>, request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST).map(|host| Authority::try_from(host.as_bytes()));
    let is_ours = |host: &str| {
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        let is_named = |name: &str| {
            name.trim().parse().is_ok_and(|it: Authority| it.host().eq_ignore_ascii_case(host))
        };
        address.is_ok_and(|address| address.to_canonical().is_loopback())
            || names.iter().map(String::as_str).chain(["localhost"]).any(is_named)
    };
    if host.is_some_and(|host| host.is_ok_and(|it| is_ours(it.host()))) {
        return next.run(request).await;
    }
    let why =
        "this dashboard doesn't answer to that host name; use localhost, or start it with --host\n";
    (StatusCode::FORBIDDEN, why).into_response()
}

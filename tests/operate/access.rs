//! Who may see the dashboard, and who may change tasks through it.

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn};
use axum::response::IntoResponse;
use durable_tasks::Status;
use durable_tasks::dashboard::Dashboard;
use reqwest::RequestBuilder;
use support::backend::pending;
use support::programs::Running;
use support::web::client;
use support::{Backend, assert_mentions, on_sqlite};

use crate::{admin, command, run, serve};

pub const TOKEN: &str = "correct-horse-battery";

async fn status(request: RequestBuilder) -> u16 {
    request.send().await.unwrap().status().as_u16()
}

fn pages(id: &str) -> [String; 6] {
    ["", "/overview", "/tasks", "/tasks/ID", "/tasks/ID/json", "/matching/delete"]
        .map(|it| it.replace("ID", id))
}

fn changes(id: &str) -> Vec<String> {
    let forms = ["/tasks/ID/DO", "/selected/DO?id=ID", "/matching/DO?as_of=99999999999999&tasks=1"];
    let verbs = ["retry", "run-now", "cancel", "delete"];
    let each =
        verbs.iter().flat_map(|verb| forms.map(|form| form.replace("ID", id).replace("DO", verb)));
    each.chain(["/pause?name=a".into(), "/resume?name=a".into()]).collect()
}

on_sqlite!(without_the_token_nothing_is_shown_or_changed);
async fn without_the_token_nothing_is_shown_or_changed(backend: Backend) {
    let (raw, http) = (backend.raw().await, client());
    let id = raw.insert(pending("a", "{}")).await;
    let dashboard = Dashboard::new(admin(&backend).await);
    for weak in ["", "                    ", "password"] {
        assert_mentions(dashboard.clone().with_token::<()>(weak).unwrap_err(), &["at least 16"]);
    }
    let dashboard = dashboard.with_token(format!("{TOKEN}\r\n")).unwrap();
    let url = serve(Router::new().nest_service("/jobs", dashboard)).await + "/jobs";
    assert_eq!(status(http.get(format!("{url}/")).bearer_auth(TOKEN)).await, 200);

    let sign_in =
        async |form: String| http.post(format!("{url}/sign-in")).body(form).send().await.unwrap();
    let refused = sign_in(format!("token={TOKEN}x")).await;
    assert!(refused.status() == 401 && !refused.headers().contains_key("set-cookie"));
    let welcomed = sign_in(format!("token={TOKEN}&back=//example.com")).await;
    assert_eq!(welcomed.headers()["location"], "./overview");
    let cookie = welcomed.headers()["set-cookie"].to_str().unwrap();
    assert!(cookie.contains("HttpOnly") && !cookie.contains(TOKEN), "{cookie}");
    let cookie = cookie.split(';').next().unwrap();

    for page in pages(&id.to_string()) {
        let get = || http.get(format!("{url}{page}"));
        let body = get().send().await.unwrap().text().await.unwrap();
        assert!(body.contains("Sign in") && !body.contains("tasks.db"), "{body}");
        assert_eq!(status(get().bearer_auth(&TOKEN[1..])).await, 401);
        assert_eq!(status(get().header("cookie", &cookie[..cookie.len() - 1])).await, 401);
        assert_eq!(status(get().bearer_auth(TOKEN)).await, 200, "{page}");
        assert_eq!(
            status(get().header("cookie", format!("other=é; {cookie}").into_bytes())).await,
            200
        );
    }
    for change in changes(&id.to_string()) {
        assert_eq!(status(http.post(format!("{url}{change}"))).await, 401, "{change}");
    }
    assert_eq!(raw.record(id).await.state.status, Status::Pending);
}

on_sqlite!(only_a_post_from_the_same_site_changes_a_task);
async fn only_a_post_from_the_same_site_changes_a_task(backend: Backend) {
    let (raw, http) = (backend.raw().await, client());
    let id = raw.insert(pending("a", "{}")).await;
    let url = serve(Dashboard::new(admin(&backend).await).with_token(TOKEN).unwrap()).await;
    let post = |path: &str| http.post(format!("{url}{path}")).bearer_auth(TOKEN);
    for change in changes(&id.to_string()).into_iter().chain(["/sign-in".into()]) {
        for (header, value) in [
            ("sec-fetch-site", "cross-site"),
            ("sec-fetch-site", "same-site"),
            ("origin", "http://example.com"),
            ("origin", "http://127.0.0.1:1"),
            ("origin", &format!("{url}.example.com")),
            ("origin", "null"),
            ("referer", "http://example.com/page"),
        ] {
            assert_eq!(status(post(&change).header(header, value)).await, 403, "{change} {value}");
        }
        let expected = if change.starts_with("/matching") { 200 } else { 405 };
        assert_eq!(status(http.get(format!("{url}{change}")).bearer_auth(TOKEN)).await, expected);
    }
    assert_eq!(status(post("/matching/delete")).await, 400);
    assert_eq!(raw.record(id).await.state.status, Status::Pending);

    assert_eq!(status(post(&format!("/tasks/{id}/cancel")).header("origin", &url)).await, 303);
    assert_eq!(raw.record(id).await.state.status, Status::Cancelled);
}

on_sqlite!(a_layer_guards_every_route_and_read_only_refuses_every_change);
async fn a_layer_guards_every_route_and_read_only_refuses_every_change(backend: Backend) {
    let (raw, http) = (backend.raw().await, client());
    let id = raw.insert(pending("a", "{}")).await;
    let staff_only =
        from_fn(async |request: Request, next: Next| match request.headers().get("staff") {
            Some(_) => next.run(request).await,
            None => StatusCode::IM_A_TEAPOT.into_response(),
        });
    let dashboard = Dashboard::new(admin(&backend).await).read_only(true).with_layer(staff_only);
    let app = Router::new().route("/", axum::routing::get("home")).nest("/{id}/jobs", dashboard);
    let home = serve(app).await;
    assert_eq!(status(http.get(&home)).await, 200);

    let url = format!("{home}/shop/jobs");
    for page in &pages(&id.to_string())[..5] {
        assert_eq!(status(http.get(format!("{url}{page}"))).await, 418);
        let shown = http.get(format!("{url}{page}")).header("staff", 1).send().await.unwrap();
        assert_eq!(shown.status(), 200, "{page}");
        assert!(!shown.text().await.unwrap().contains("formaction"), "{page}");
    }
    for change in changes(&id.to_string()) {
        assert_eq!(status(http.post(format!("{url}{change}")).header("staff", 1)).await, 403);
    }
    assert_eq!(raw.record(id).await.state.status, Status::Pending);
}

on_sqlite!(the_command_checks_the_host_and_needs_a_token_off_loopback);
async fn the_command_checks_the_host_and_needs_a_token_off_loopback(backend: Backend) {
    let (_store, http) = (backend.raw().await, client());
    for address in ["0.0.0.0:0", "[::]:0"] {
        run(&backend, &["dashboard", "--listen", address]).fails(2, &["needs a token"]);
        run(&backend, &["dashboard", "--listen", address, "--token", ""])
            .fails(2, &["at least 16"]);
    }
    run(&backend, &["dashboard", "--host", "ops.example.com"]).fails(2, &["--token"]);

    let mut open = Running::start(&mut command(&backend, &["dashboard", "--listen", "0"]));
    let url = open.address();
    assert!(url.starts_with("http://127.0.0.1:"), "{url}");
    for (host, expected) in [
        ("127.0.0.1:1", 200),
        ("LOCALHOST:9000", 200),
        ("[::1]", 200),
        ("example.com", 403),
        ("localhost.example.com", 403),
        ("127.0.0.1.example.com", 403),
    ] {
        assert_eq!(status(http.get(&url).header("host", host)).await, expected, "{host}");
    }

    let arguments =
        ["dashboard", "--listen", "127.0.0.1:0", "--host", "ops.example.com", "--read-only"];
    let mut guarded =
        Running::start(command(&backend, &arguments).env("DURABLE_TASKS_TOKEN", TOKEN));
    let url = guarded.address();
    let get = |host| http.get(&url).header("host", host);
    assert_eq!(status(get("ops.example.com")).await, 401);
    assert_eq!(status(get("ops.example.com").bearer_auth(TOKEN)).await, 200);
    assert_eq!(status(get("example.com").bearer_auth(TOKEN)).await, 403);
    assert_eq!(status(http.post(format!("{url}/pause?name=a")).bearer_auth(TOKEN)).await, 403);
}

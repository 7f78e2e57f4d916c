//! The dashboard's pages and changes, over plain HTTP.

use std::collections::BTreeSet;
use std::sync::Arc;

use durable_tasks::admin::Admin;
use durable_tasks::dashboard::Dashboard;
use durable_tasks::store::{Insert, State, Write};
use durable_tasks::{Status, TaskId};
use support::backend::pending;
use support::server::Server;
use support::switch::Switch;
use support::tap::Tap;
use support::web::client;
use support::{Backend, assert_mentions, ms, on_each_store, on_redis, on_sqlite, until};

use crate::access::TOKEN;
use crate::{admin, serve};

struct Site(String, reqwest::Client);

impl Site {
    async fn of(admin: Admin) -> Self {
        Self(serve(Dashboard::new(admin).with_token(TOKEN).unwrap()).await, client())
    }

    async fn ask(&self, method: reqwest::Method, path: &str) -> (u16, String) {
        let request = self.1.request(method, format!("{}/{path}", self.0)).bearer_auth(TOKEN);
        let response = request.send().await.unwrap();
        let place = response.headers().get("location").map(|it| it.to_str().unwrap().to_owned());
        (response.status().as_u16(), place.unwrap_or_default() + &response.text().await.unwrap())
    }

    async fn get(&self, path: &str) -> (u16, String) {
        self.ask(reqwest::Method::GET, path).await
    }

    async fn post(&self, path: &str) -> (u16, String) {
        self.ask(reqwest::Method::POST, path).await
    }

    async fn until_shown(&self, path: &str, parts: &[&str]) -> String {
        let mut page = String::new();
        until(&format!("{path} shows {parts:?}"), async || {
            page = self.get(path).await.1;
            parts.iter().all(|part| page.contains(part))
        })
        .await;
        page
    }
}

/// What stands between each `start` and the next quotation mark.
fn values<'a>(page: &'a str, start: &str) -> Vec<&'a str> {
    page.split(start).skip(1).map(|rest| rest.split('"').next().unwrap()).collect()
}

fn failed(key: impl ToString) -> Insert {
    let state = State { status: Status::Failed, ..State::default() };
    Insert { state, key: Some(key.to_string()), ..pending("a", "{}") }
}

on_each_store!(pages_lead_to_every_task_and_a_search_to_one);
async fn pages_lead_to_every_task_and_a_search_to_one(backend: Backend) {
    let (raw, like_an_id) = (backend.raw().await, TaskId::new());
    let odd = [failed(like_an_id), failed(" 7"), failed("a&b=c+%")];
    let ids = raw
        .insert_all((0..80).map(failed).chain(odd).chain((0..40).map(|_| pending("b", "{}"))))
        .await;
    let site = Site::of(admin(&backend).await).await;

    let (mut seen, mut next) = (Vec::new(), Some(String::new()));
    while let Some(after) = next {
        let (_, page) = site.get(&format!("tasks?after={after}")).await;
        seen.extend(
            values(&page, r#"name="id" value=""#).iter().map(|it| it.parse::<TaskId>().unwrap()),
        );
        next = values(&page, "after=").pop().map(str::to_owned);
    }
    assert_eq!((seen.len(), BTreeSet::from_iter(&seen)), (ids.len(), BTreeSet::from_iter(&ids)));

    let like_an_id = like_an_id.to_string();
    for (text, place) in
        [("7", 7), ("+8+", 8), (&like_an_id, 80), ("+7", 81), ("a%26b%3Dc%2B%25", 82)]
    {
        let (_, page) = site.get(&format!("tasks?q={text}&name=&status=Failed")).await;
        assert_eq!(values(&page, r#"name="id" value=""#), [ids[place].to_string()], "{text}");
    }
    assert_eq!(
        site.get(&format!("tasks?q=+{}", ids[3])).await,
        (303, format!("./tasks/{}", ids[3]))
    );
    site.until_shown("overview", &["<strong>83</strong>", "no live node", "No node is running"])
        .await;

    for (path, expected) in [
        ("tasks/4711", 404),
        (&format!("tasks/{like_an_id}"), 404),
        ("tasks?status=done", 400),
        ("tasks?after=nonsense", 400),
        ("tasks?q=%00&name=%00", 200),
    ] {
        assert_eq!(site.get(path).await.0, expected, "{path}");
    }
    assert_eq!(site.post(&format!("tasks/{}/retry", ids[100])).await.0, 409);
    assert_eq!(site.post("selected/retry").await.0, 400);
    let (_, led_to) = site.post(&format!("selected/retry?id={}&id={}", ids[0], ids[100])).await;
    assert_mentions(site.get(&led_to).await.1, &["Retried: 1 task.", "apply to 1 task."]);
}

on_sqlite!(a_long_bulk_change_shows_its_progress_and_spares_newcomers);
async fn a_long_bulk_change_shows_its_progress_and_spares_newcomers(backend: Backend) {
    let raw = backend.raw().await;
    raw.insert_all((0..1100).map(failed)).await;
    let probe = backend.probe.clone();
    let store = Tap::new(&backend.url, move |_: Arc<[Write]>| {
        let probe = probe.clone();
        async move {
            probe.pass_gate(0).await;
            Ok(())
        }
    });
    let builder = Admin::builder().custom_store(store).store_timeout(support::secs(60));
    let site = Site::of(builder.open().await.unwrap()).await;
    let question =
        site.until_shown("matching/delete?status=failed", &["Delete: 1,100 tasks"]).await;
    tokio::time::sleep(ms(5)).await;
    let newcomer = raw.insert(failed("late")).await;

    let as_of = values(&question, r#"name="as_of" value=""#)[0];
    assert_eq!(
        site.post(&format!("matching/delete?status=failed&as_of={as_of}&tasks=1100")).await.0,
        303
    );
    assert_mentions(site.get("tasks").await.1, &["<progress", "0 of 1,100"]);
    backend.probe.open_gate();
    site.until_shown("overview", &["Done: 1,100 tasks"]).await;
    assert!(raw.count(Status::Failed).await == 1 && raw.find(newcomer).await.is_some());
}

on_sqlite!(a_nodes_own_dashboard_shows_which_of_its_tiers_is_down);
async fn a_nodes_own_dashboard_shows_which_of_its_tiers_is_down(backend: Backend) {
    let (switch, fallback) = (Switch::default(), backend.in_file("fallback.db"));
    let builder =
        backend.builder_without_store().custom_store(switch.on(&backend)).store(&fallback.url);
    let tasks = builder.store_timeout(ms(500)).start().await.unwrap();
    let site = Site::of(tasks.admin()).await;
    site.until_shown("overview", &[">live<", "1 node", "Asia/Shanghai", "30 3 1 1 *"]).await;
    switch.turn_off();
    site.until_shown("overview", &[">down<", "switched off", "what it holds is left out"]).await;
    let id = tasks.submit(support::probe::gated(4711)).await.unwrap().id().to_string();
    site.until_shown("tasks?q=4711", &[&id, "its tasks are left out"]).await;
    until("a bulk change is refused", async || site.get("matching/cancel").await.0 == 503).await;
    backend.probe.open_gate();
    switch.turn_on();
    tasks.shutdown().await.unwrap();
    site.until_shown("overview", &["out of date", "has shut down"]).await;
}

on_redis!(through_an_outage_the_overview_keeps_its_last_figures);
async fn through_an_outage_the_overview_keeps_its_last_figures() {
    let mut server = Server::durable_redis().await;
    let backend = server.backend();
    backend.raw().await.insert_all((0..3).map(failed)).await;
    let site = Site::of(admin(&backend).await).await;
    site.until_shown("overview", &["<strong>3</strong>"]).await;
    server.kill();
    site.until_shown("overview", &["<strong>3</strong>", "out of date"]).await;
    assert_eq!(site.get("tasks").await.0, 503);
    server.restart().await;
    until("it is current", async || !site.get("overview").await.1.contains("out of date")).await;
}

on_sqlite!(a_count_may_outlast_the_deadline_of_a_store_that_answers);
async fn a_count_may_outlast_the_deadline_of_a_store_that_answers(backend: Backend) {
    backend.raw().await.insert(failed(1)).await;
    let mut store = Tap::new(&backend.url, |_| std::future::ready(Ok(())));
    store.counting_takes = support::secs(5);
    let tasks = backend.builder_without_store().custom_store(store).start().await.unwrap();
    let site = Site::of(tasks.admin()).await;
    assert_mentions(site.get("overview").await.1, &["<strong>…</strong>"]);
    site.until_shown("overview", &["<strong>1</strong>"]).await;
}

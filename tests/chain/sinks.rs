//! The built-in sinks: Alertmanager itself, and mocks of a WeCom robot and of a webhook.

use durable_tasks::alert::{Alertmanager, WeCom, Webhook};
use serde_json::{Value, json};
use support::probe::double;
use support::web::{Request, Web};
use support::{Backend, assert_mentions, on_sqlite, provided, secs, until, with_servers};

use crate::alerts::declined;
use crate::with_a_spool;

/// The alerts of this name that are firing for the backend's namespace.
pub async fn in_alertmanager(backend: &Backend, name: &str) -> Vec<Value> {
    let url = format!("{}/api/v2/alerts", provided("ALERTMANAGER_URL"));
    let mut alerts: Vec<Value> = reqwest::get(url).await.unwrap().json().await.unwrap();
    alerts.retain(|alert| {
        alert["labels"]["tasks_namespace"] == backend.namespace
            && alert["labels"]["alertname"] == name
    });
    alerts
}

with_servers!(alertmanager_takes_labels_and_resolves_what_has_ended {
    alertmanager => super::labels_and_resolutions()
});
async fn labels_and_resolutions() {
    let backend = Backend::at("").in_file("tasks.db");
    let (builder, switch, _) = with_a_spool(&backend);
    let sink = Alertmanager::new(format!(" {}/\r\n", provided("ALERTMANAGER_URL")));
    let tasks = builder.on_alert(sink.label("team", "\"orders\"")).start().await.unwrap();
    switch.turn_off();
    tasks.submit(declined("SECRET".into())).await.unwrap();
    let firing = async |name| in_alertmanager(&backend, name).await;
    until("the alert has arrived", async || !firing("DurableTasksFailed").await.is_empty()).await;

    let failed = firing("DurableTasksFailed").await.remove(0);
    assert_eq!(
        (&failed["labels"]["task"], &failed["labels"]["team"]),
        (&json!("declined"), &json!("\"orders\""))
    );
    assert_mentions(
        failed["annotations"]["summary"].as_str().unwrap(),
        &["1 \"declined\" task failed"],
    );
    assert!(!failed.to_string().contains("SECRET"));
    until("the outage is told", async || firing("DurableTasksStoreDown").await.len() == 1).await;
    assert_eq!(firing("DurableTasksStoreDown").await[0]["labels"]["store"], backend.url);
    switch.turn_on();
    until("it is resolved", async || firing("DurableTasksStoreDown").await.is_empty()).await;
}

/// As its documentation has it, every answer is an HTTP 200. The first are these errors.
async fn robot(first_errors: &'static [i64]) -> (Web, WeCom) {
    let answer = |request: &Request, earlier: usize| {
        let content = request.body["text"]["content"].as_str().unwrap_or_default();
        let errcode = match first_errors.get(earlier) {
            Some(&errcode) => errcode,
            None if request.uri != "/cgi-bin/webhook/send?key=KEY" => 93000,
            None if request.body["msgtype"] != "text" => 40008,
            None if content.is_empty() => 44004,
            None if content.len() > 2048 => 40058,
            None => 0,
        };
        Some((200, json!({ "errcode": errcode, "errmsg": if errcode == 0 { "ok" } else { "no" } })))
    };
    let web = Web::start(answer).await;
    let sink = WeCom::new(format!("{}/cgi-bin/webhook/send?key=KEY", web.url));
    (web, sink)
}

on_sqlite!(wecom_is_sent_a_message_again_after_an_error_with_http_200_and_only_then);
async fn wecom_is_sent_a_message_again_after_an_error_with_http_200_and_only_then(
    backend: Backend,
) {
    let (web, sink) = robot(&[-1]).await;
    let tasks = backend.builder().on_alert(sink).start().await.unwrap();
    tasks.submit(declined("SECRET".into())).await.unwrap();
    web.until_requests(1).await;
    tasks.submit_all((0..99).map(|_| declined("SECRET".into()))).await;
    tasks.idle().await;
    let sent = web.until_requests(2).await;
    assert!(sent[1].at - sent[0].at > secs(3), "a robot takes 20 messages a minute");
    tasks.shutdown().await.unwrap();

    let count = |request: &Request| {
        assert_eq!(request.headers["content-type"], "application/json");
        let text = request.body["text"]["content"].as_str().unwrap();
        assert!(!text.contains("SECRET"), "{text}");
        text.split_once("] ").unwrap().1.split_once(' ').unwrap().0.parse::<u64>().unwrap()
    };
    let counts = Vec::from_iter(web.requests().iter().map(count));
    assert!(
        counts[0] == 1 && counts[1..].iter().sum::<u64>() == 100 && counts.len() <= 3,
        "{counts:?}"
    );
}

on_sqlite!(wecom_is_left_alone_once_it_says_that_it_is_over_its_limit);
async fn wecom_is_left_alone_once_it_says_that_it_is_over_its_limit(backend: Backend) {
    let (web, sink) = robot(&[45009]).await;
    let tasks = backend.builder().on_alert(sink).start().await.unwrap();
    for _ in 0..8 {
        tasks.submit(declined(String::new())).await.unwrap();
        tokio::time::sleep(secs(1)).await;
    }
    assert_eq!(web.until_requests(1).await.len(), 1);
}

on_sqlite!(a_webhook_gets_json_again_until_it_accepts_it_and_a_silent_one_delays_nothing);
async fn a_webhook_gets_json_again_until_it_accepts_it_and_a_silent_one_delays_nothing(
    backend: Backend,
) {
    let web =
        Web::start(|_, earlier| Some((*[500, 302].get(earlier).unwrap_or(&204), Value::Null)))
            .await;
    let silent = Web::start(|_, _| None).await;
    let sink = Webhook::new(format!("{}/hooks/1", web.url)).header("Authorization", "Bearer KEY");
    let builder = backend.builder().on_alert(Webhook::new(&silent.url)).on_alert(sink);
    let tasks = builder.start().await.unwrap();
    tasks.submit(declined("SECRET".into())).await.unwrap();
    silent.until_requests(1).await;
    assert_eq!(tasks.submit(double(1)).await.unwrap().result().await, Ok(2));

    let Request { uri, headers, mut body, .. } = web.until_requests(3).await.remove(2);
    assert!(uri == "/hooks/1" && headers["authorization"] == "Bearer KEY");
    let [at, node] = ["at", "node"].map(|field| body["alerts"][0][field].take());
    assert!(at.as_str().unwrap().ends_with('Z') && node.is_string(), "{at} {node}");
    let expected = json!({
        "kind": "tasks_failed", "resolved": false, "namespace": "default", "node": null,
        "store": null, "task": "declined", "count": 1, "waited_seconds": null, "at": null,
        "message": "[default] 1 \"declined\" task failed for good; the store has the errors",
    });
    assert_eq!(body, json!({ "alerts": [expected] }));
    tokio::time::timeout(secs(8), tasks.shutdown()).await.unwrap().unwrap();
    assert_eq!(web.requests().len(), 3);
}

on_sqlite!(a_sink_that_could_never_work_fails_the_start_without_showing_its_key);
async fn a_sink_that_could_never_work_fails_the_start_without_showing_its_key(backend: Backend) {
    let (base, url) = (|| backend.builder(), "http://127.0.0.1:1/hunter2");
    for (builder, part) in [
        (base().on_alert(Webhook::new("127.0.0.1/hunter2")), "webhook URL is malformed"),
        (base().on_alert(Webhook::new(url).header("X-Key", "hunter2\nx")), "header"),
        (base().on_alert(WeCom::new(url)), "has no key"),
        (base().on_alert(Alertmanager::new(url).label("on-call", "x")), "label \"on-call\""),
    ] {
        let error = builder.start().await.unwrap_err();
        assert!(!format!("{error:?}").contains("hunter2"), "{error:?}");
        assert_mentions(error, &[part]);
    }
    let shown = format!("{:?}", (Webhook::new(url), WeCom::new(url), Alertmanager::new(url)));
    assert!(!shown.contains("hunter2"), "{shown}");
}

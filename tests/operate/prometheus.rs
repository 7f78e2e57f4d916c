//! A real Prometheus scrapes the example service, and its tool checks the rules.

use std::io::Write;
use std::process::{Command, Stdio};

use durable_tasks::Status;
use serde_json::{Value, json};
use support::backend::pending;
use support::programs::{Running, program};
use support::server::free_port;
use support::web::client;
use support::{Backend, provided, until, with_servers};

use crate::admin;

const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../monitoring/alerts.yml");

fn promtool(arguments: &[&str], input: &str) {
    let mut tool = Command::new(provided("PROMTOOL"));
    tool.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut tool = tool.spawn().unwrap();
    tool.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = tool.wait_with_output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
}

#[test]
#[ignore = "needs promtool: tests/run installs it"]
fn the_rules_are_accepted_and_fire_when_they_should() {
    promtool(&["check", "rules", RULES], "");
    promtool(
        &["test", "rules", concat!(env!("CARGO_MANIFEST_DIR"), "/operate/alerts_test.yml")],
        "",
    );
}

with_servers!(its_counts_match_the_stores { prometheus => super::its_counts_match_the_stores() });
async fn its_counts_match_the_stores() {
    let (backend, http) =
        (Backend { namespace: "web-example".into(), ..Backend::sqlite() }, client());
    let mut service =
        Running::start(program("web").args([&backend.url, "127.0.0.1:0"]).stderr(Stdio::null()));
    let (address, listen) = (service.address(), format!("127.0.0.1:{}", free_port()));
    let configuration = backend.folder.path().join("prometheus.yml");
    let job = json!({ "job_name": "web", "static_configs": [{ "targets": [address] }] });
    let settings = json!({ "global": { "scrape_interval": "1s" }, "rule_files": [RULES], "scrape_configs": [job] });
    std::fs::write(&configuration, settings.to_string()).unwrap();
    let _prometheus = Running::start(
        Command::new(provided("PROMETHEUS"))
            .arg(format!("--config.file={}", configuration.display()))
            .arg(format!("--storage.tsdb.path={}/data", backend.folder.path().display()))
            .args([&format!("--web.listen-address={listen}"), "--log.level=error"]),
    );

    // Order 0 fails, and there are more of the others than workers.
    for order in [0, 0].into_iter().chain(1..=150) {
        let submitting = http.post(format!("http://{address}/orders/{order}/receipt"));
        assert_eq!(submitting.send().await.unwrap().status(), 202);
    }
    let raw = backend.raw().await;
    raw.insert_all(["not \"ours\"", "back\\", "new\nline"].map(|name| pending(name, "{}"))).await;
    raw.until_count(Status::Success, 150).await;
    raw.until_count(Status::Failed, 2).await;
    let stats = admin(&backend).await.stats().await.unwrap();

    let sum = async |series: &str| {
        let mut url = url::Url::parse(&format!("http://{listen}/api/v1/query")).unwrap();
        url.query_pairs_mut().append_pair("query", &format!("sum(durable_tasks_{series})"));
        let answer: Value = http.get(url).send().await.ok()?.json().await.ok()?;
        answer["data"]["result"][0]["value"][1].as_str()?.parse::<u64>().ok()
    };
    for (series, expected) in [
        ("submitted_total", stats.success + stats.failed),
        ("succeeded_total", stats.success),
        ("failed_total", stats.failed),
        ("retried_total", stats.failed * 2),
        ("run_seconds_bucket{le='+Inf'}", stats.success + stats.failed * 3),
        ("stored{status='success'}", stats.success),
        ("stored{status='failed'}", stats.failed),
        ("backlog", stats.pending),
        (r#"backlog{task='not "ours"'}"#, 1),
        ("tier_up", 1),
    ] {
        until(&format!("{series} is {expected}"), async || sum(series).await == Some(expected))
            .await;
    }

    let get = async |path| http.get(format!("http://{address}/{path}")).send().await.unwrap();
    assert_eq!([get("live").await.status(), get("ready").await.status()], [200, 200]);
    let exposition = get("metrics").await.text().await.unwrap();
    promtool(&["check", "metrics"], &exposition);
    let rules = std::fs::read_to_string(RULES).unwrap();
    let words = rules.split(|it: char| !it.is_alphanumeric() && it != '_');
    for metric in words.filter(|word| word.starts_with("durable_tasks_")) {
        assert!(exposition.contains(&format!("\n{metric}{{")), "no {metric} is exported");
    }
}

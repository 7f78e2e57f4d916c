//! `concurrency` and `rate`.

use std::time::{Duration, SystemTime};

use durable_tasks::Placement;
use support::fleet::NodeSettings;
use support::{Backend, ms, on_each_store, on_sqlite};

use crate::tasks::{Act, capped, metered, plain};
use crate::{Site, all_succeed, workers};

on_each_store!(a_concurrency_limit_is_reached_and_holds_while_nodes_are_killed);
async fn a_concurrency_limit_is_reached_and_holds_while_nodes_are_killed(backend: Backend) {
    let site = Site::new(backend).await;
    let mut nodes = site.nodes(3, &workers(2)).await;
    let mut handles = site.submit_all((0..3).map(|n| capped("k".into(), n, Act::Gate))).await;
    site.until_runs(3).await;
    for n in 3..90 {
        let submit = site.tasks.submit(capped("k".into(), n, Act::Sleep(30)));
        handles.push(submit.priority((n % 3) as i8).await.unwrap());
    }
    // Those that wait hold no worker.
    site.let_others_pass().await;
    assert_eq!(site.numbers_of("k").len(), 3);

    (0..3).for_each(|n| site.stage.open_gate(n));
    for round in 1..=2 {
        site.until_runs(round * 30).await;
        site.replace_the_busy_one(&mut nodes, &workers(2)).await;
    }
    all_succeed(&handles).await;
    assert_eq!(site.most_at_once()["k"], 3);
}

/// A start reaches the ledger a little after the claim that counts it, and by more on a busy machine.
#[track_caller]
fn assert_at_most_20_a_second(starts: &[SystemTime]) {
    for (count, least) in [(20, ms(600)), (60, ms(2600))] {
        let span =
            |starts: &[SystemTime]| starts[count].duration_since(starts[0]).unwrap_or_default();
        let shortest = starts.windows(count + 1).map(span).min().unwrap_or(Duration::MAX);
        assert!(shortest >= least, "{} starts took {shortest:?}", count + 1);
    }
}

fn starts_of(site: &Site, key: &str) -> Vec<SystemTime> {
    site.runs().into_iter().filter(|run| run.0 == key).map(|run| run.2).collect()
}

on_each_store!(a_rate_counts_the_starts_and_retries_of_all_nodes);
async fn a_rate_counts_the_starts_and_retries_of_all_nodes(backend: Backend) {
    let site = Site::new(backend).await;
    let mut nodes = site.nodes(2, &workers(8)).await;
    let own = site.builder().start().await.unwrap();
    let first = own.submit(metered("k".into(), 0, Act::Pass)).await.unwrap();
    assert_eq!(first.placement(), Placement::Stored);
    let handles = site.submit_all((1..23).map(|n| metered("k".into(), n, Act::FailFirst(2)))).await;
    site.until_runs(15).await;
    site.kill(nodes.remove(0));
    all_succeed(&handles).await;
    assert!(site.runs().len() >= 67);
    assert_at_most_20_a_second(&starts_of(&site, "k"));
}

on_each_store!(starts_under_a_rate_dont_pile_up_behind_busy_workers);
async fn starts_under_a_rate_dont_pile_up_behind_busy_workers(backend: Backend) {
    let site = Site::new(backend).await;
    let _node = site.fleet.start(&NodeSettings { queue_capacity: Some(100), ..workers(1) }).await;
    site.submit(plain("busy".into(), 0, Act::Sleep(1500))).await;
    site.until_runs(1).await;
    all_succeed(&site.submit_all((0..25).map(|n| metered("k".into(), n, Act::Pass))).await).await;
    assert_at_most_20_a_second(&starts_of(&site, "k"));
}

on_sqlite!(a_rate_and_a_long_queue_of_slow_tasks_dont_starve_each_other);
async fn a_rate_and_a_long_queue_of_slow_tasks_dont_starve_each_other(backend: Backend) {
    let site = Site::new(backend).await;
    let _tasks = site.builder().workers(1).queue_capacity(100).start().await.unwrap();
    site.submit_all((0..300).map(|n| plain("slow".into(), n, Act::Sleep(120)))).await;
    site.until_runs(1).await;
    all_succeed(&site.submit_all((0..8).map(|n| metered("k".into(), n, Act::Sleep(120)))).await)
        .await;
    let slow = site.numbers_of("slow").len();
    assert!((7..40).contains(&slow), "{slow} slow tasks ran beside 8 limited ones");
}

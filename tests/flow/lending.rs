//! A task that awaits another lends it its worker.

use durable_tasks::store::{Insert, State};
use durable_tasks::{Context, Durability, Status, durable_task};
use support::backend::pending;
use support::fleet::NodeSettings;
use support::{Backend, on_each_store, on_sqlite, until};

use crate::tasks::{Act, Encoder, Stage, capped, export, family, plain, step};
use crate::{Site, workers};

on_each_store!(all_finish_when_every_worker_awaits_a_task_that_it_submitted);
async fn all_finish_when_every_worker_awaits_a_task_that_it_submitted(backend: Backend) {
    let site = Site::new(backend).await;
    let _adaptive = site.fleet.start(&workers(2)).await;
    let _fixed = site.nodes(2, &NodeSettings { queue_capacity: Some(3), ..workers(1) }).await;
    for handle in site.submit_all((0..8).map(|_| family(2, 3))).await {
        assert_eq!(handle.result().await, Ok(9));
    }
}

on_sqlite!(one_worker_is_enough_for_a_deep_or_a_wide_family);
async fn one_worker_is_enough_for_a_deep_or_a_wide_family(backend: Backend) {
    let site = Site::new(backend).await;
    for (capacity, durability) in [(0, Durability::Always), (500, Durability::OnOverflow)] {
        let builder = site.builder().workers(1).queue_capacity(capacity).durability(durability);
        let tasks = builder.start().await.unwrap();
        assert_eq!(tasks.submit(family(30, 1)).await.unwrap().result().await, Ok(1));
        assert_eq!(tasks.submit(family(1, 200)).await.unwrap().result().await, Ok(200));
        tasks.shutdown().await.unwrap();
    }
}

#[derive(serde::Serialize, serde::Deserialize)]
enum Child {
    Plain(Act),
    SecondInLine,
    /// The last of four, of which three may run.
    Capped,
    Export(u64),
}

/// It submits its child once gate 100 is open.
#[durable_task(max_attempts = 1)]
async fn parent(
    child: Child,
    #[state] stage: Stage,
    #[context] context: Context,
) -> anyhow::Result<()> {
    let (_on_stage, tasks) = (stage.enter("parent", 100), context.runtime());
    stage.pass_gate(100).await;
    let awaited = match child {
        Child::Plain(act) => tasks.submit(plain("child".into(), 1, act)).await?,
        Child::SecondInLine => {
            tasks.submit(step("child".into(), 1, Act::Pass)).await?;
            tasks.submit(step("child".into(), 2, Act::Pass)).await?
        }
        Child::Capped => {
            let ahead =
                tasks.submit_all((0..3).map(|n| capped("ahead".into(), n, Act::Pass))).await;
            while tasks.get(ahead[2].as_ref().unwrap().id()).await?.unwrap().status
                == Status::Pending
            {
                tokio::time::sleep(support::ms(5)).await;
            }
            tasks.submit(capped("child".into(), 3, Act::Pass)).await?
        }
        Child::Export(n) => return Ok(tasks.submit(export(n)).await?.result().await?),
    };
    awaited.result().await?;
    Ok(())
}

on_each_store!(the_worker_goes_only_to_the_task_that_is_awaited);
async fn the_worker_goes_only_to_the_task_that_is_awaited(backend: Backend) {
    let site = Site::new(backend).await;
    let tasks = site.builder().workers(1).queue_capacity(3).start().await.unwrap();
    let waiting = tasks.submit(parent(Child::Plain(Act::FailFirst(2)))).await.unwrap();
    for n in 2..7 {
        tasks.submit(plain("bystander".into(), n, Act::Pass)).priority(9).await.unwrap();
    }
    site.stage.open_gate(100);
    waiting.result().await.unwrap();
    site.until_runs(9).await;
    assert_eq!(site.numbers()[..4], [100, 1, 1, 1]);

    for child in [Child::SecondInLine, Child::Capped] {
        tasks.submit(parent(child)).await.unwrap().result().await.unwrap();
    }
    assert_eq!(site.numbers_of("child")[3..], [1, 2, 3]);
}

on_sqlite!(a_loan_doesnt_raise_another_queues_budget);
async fn a_loan_doesnt_raise_another_queues_budget(backend: Backend) {
    let site = Site::new(backend).await;
    let builder = site.builder().only_queues(["default", "video"]).state(Encoder).queue("video", 2);
    let tasks = builder.start().await.unwrap();
    site.stage.open_gate(100);
    let parents = tasks.submit_all((0..6).map(|n| parent(Child::Export(n)))).await;
    until("all have submitted", async || tasks.stats().await.unwrap().pending == 4).await;
    site.let_others_pass().await;
    (0..6).for_each(|n| site.stage.open_gate(n));
    for handle in parents {
        handle.unwrap().result().await.unwrap();
    }
    assert_eq!(site.most_at_once()["export"], 2);
}

on_sqlite!(a_parent_finishes_during_a_shutdown_and_when_it_must_run_alone);
async fn a_parent_finishes_during_a_shutdown_and_when_it_must_run_alone(backend: Backend) {
    let site = Site::new(backend).await;
    let tasks = site.builder().workers(1).start().await.unwrap();
    let waiting = tasks.submit(parent(Child::Plain(Act::Pass))).await.unwrap();
    site.until_runs(1).await;
    let (report, ()) = tokio::join!(biased; tasks.shutdown(), async { site.stage.open_gate(100) });
    assert_eq!((report.unwrap().finished, waiting.result().await), (2, Ok(())));

    let raw = site.backend.raw().await;
    let state = State { crashes: 4, ..State::default() };
    let suspect =
        raw.insert(Insert { state, ..pending("family", r#"{"depth":2,"width":2}"#) }).await;
    let _tasks = site.builder().workers(4).start().await.unwrap();
    raw.until_status(suspect, Status::Success).await;
}

#[durable_task(max_attempts = 1)]
fn blocking_parent(#[context] context: Context) -> anyhow::Result<u32> {
    let tokio = tokio::runtime::Handle::current();
    tokio.block_on(async { Ok(context.runtime().submit(family(1, 2)).await?.result().await?) })
}

on_sqlite!(a_plain_function_lends_its_worker_too);
async fn a_plain_function_lends_its_worker_too(backend: Backend) {
    let tasks = Site::new(backend.clone()).await.builder().workers(1).start().await.unwrap();
    assert_eq!(tasks.submit(blocking_parent()).await.unwrap().result().await, Ok(2));
}

//! Keys, limits and pauses in a chain of stores.

use durable_tasks::{Status, SubmitErrorKind, TaskFilter};
use support::switch::Switch;
use support::{Backend, on_each_store};

use crate::tasks::{Act, capped, metered, once, other, plain, step};
use crate::{Site, all_succeed};

on_each_store!(only_the_first_store_judges_keys_and_limits);
async fn only_the_first_store_judges_keys_and_limits(backend: Backend) {
    let (site, switch) = (Site::new(backend).await, Switch::default());
    let spare = site.backend.in_file("spare.db");
    let builder = site.backend.builder_without_store().custom_store(switch.on(&site.backend));
    let tasks = site.equip(builder.store(&spare.url)).start().await.unwrap();
    tasks.pause("other").await.unwrap();

    switch.turn_off();
    let k = || "k".to_owned();
    let waiting = [
        tasks.submit(capped(k(), 1, Act::Pass)).await.unwrap(),
        tasks.submit(metered(k(), 2, Act::Pass)).priority(3).await.unwrap(),
        tasks.submit(other(k(), 3, Act::Pass)).await.unwrap(),
    ];
    let refused = [
        tasks.submit(once(k(), 4, Act::Pass)).await.unwrap_err().kind(),
        tasks.submit(step(k(), 5, Act::Pass)).await.unwrap_err().kind(),
    ];
    assert_eq!(refused, [SubmitErrorKind::StoreUnavailable; 2]);
    tasks.submit(plain(k(), 0, Act::Pass)).await.unwrap().result().await.unwrap();
    tasks.idle().await;
    assert_eq!((site.numbers(), spare.raw().await.count(Status::Pending).await), (vec![0], 3));
    assert_eq!(tasks.list(TaskFilter::new().key("k")).await.unwrap().tasks.len(), 4);

    switch.turn_on();
    all_succeed(&waiting[..2]).await;
    assert_eq!(site.record(waiting[1].id()).await.priority, 3);
    tasks.cancel(waiting[2].id()).await.unwrap();
    assert!(!site.numbers().contains(&3));
}

//! Several processes on one store.

use support::fleet::{NodeSettings, Order, Work};
use support::ledger::Event;
use support::{Backend, ms, on_each_store, secs};

use crate::fleet;

on_each_store!(four_nodes_each_run_a_tenth_of_what_one_was_given);
async fn four_nodes_each_run_a_tenth_of_what_one_was_given(backend: Backend) {
    let (fleet, mut nodes) = (fleet(&backend), Vec::new());
    for _ in 0..4 {
        nodes.push(fleet.start(&NodeSettings::default()).await);
    }
    nodes[0].carry_out(Order::submit(Work::Sleep(secs(1)), 400)).await;
    nodes[0].carry_out(Order::Idle).await;

    fleet.ledger().assert_every_accepted_task_ended();
    assert_eq!(fleet.ledger().runs(), 400);
    let started = |event: &Event| matches!(event, Event::Started(_));
    let shares: Vec<_> =
        nodes.iter().map(|node| node.events().into_iter().filter(started).count()).collect();
    assert!(shares.iter().all(|&share| share >= 40), "{shares:?}");
}

on_each_store!(nodes_that_all_submit_at_full_speed_refuse_nothing_and_run_each_task_once);
async fn nodes_that_all_submit_at_full_speed_refuse_nothing_and_run_each_task_once(
    backend: Backend,
) {
    let (fleet, mut nodes) = (fleet(&backend), Vec::new());
    for _ in 0..4 {
        nodes
            .push(fleet.start(&NodeSettings { workers: Some(8), ..NodeSettings::default() }).await);
    }
    nodes.iter_mut().for_each(|node| node.order(Order::submit(Work::Sleep(ms(0)), 2500)));
    for _ in 0..2 {
        for node in &mut nodes {
            node.carry_out(Order::Idle).await;
        }
    }
    fleet.ledger().assert_every_accepted_task_ended();
    assert_eq!((fleet.ledger().accepted().len(), fleet.ledger().runs()), (10_000, 10_000));
}

//! Cells: compare-and-swap, alone and as a guard.

use durable_tasks::store::{Cell, CellSwap, Insert, Outcome, Slot, SlotRule, Take, Write};
use support::backend::{Raw, pending};
use support::{Backend, on_each_store};

use crate::{assert_outcome, claim, claim_of, take};

fn swap(version: u64, value: &'static [u8]) -> CellSwap {
    CellSwap { name: "a".into(), version, value: value.into() }
}

async fn assert_cell(raw: &Raw, version: u64, value: &'static [u8]) {
    let expected = Cell { name: "a".into(), version, value: value.into() };
    assert_eq!(raw.store.survey().await.unwrap().cells, [expected]);
}

on_each_store!(only_the_swap_with_the_current_version_is_made);
async fn only_the_swap_with_the_current_version_is_made(backend: Backend) {
    let raw = backend.raw().await;
    let swaps = [swap(1, b"early"), swap(0, b"\0\xff"), swap(0, b"late")];
    assert_outcome!(
        &raw.commit(swaps.map(Write::Cell)).await[..],
        [Outcome::Stale, Outcome::Done, Outcome::Stale]
    );
    assert_cell(&raw, 1, b"\0\xff").await;
    assert_outcome!(backend.raw().await.write(Write::Cell(swap(1, b""))).await, Outcome::Done);
    assert_cell(&raw, 2, b"").await;
}

on_each_store!(an_insert_and_its_guard_are_made_together_or_not_at_all);
async fn an_insert_and_its_guard_are_made_together_or_not_at_all(backend: Backend) {
    let raw = backend.raw().await;
    let slot = Some(Slot { key: "k".into(), rule: SlotRule::Unique { hold: None } });
    let guarded = |guard| Insert { guard: Some(guard), slot: slot.clone(), ..pending("a", "{}") };
    let first = guarded(swap(0, b"first"));
    let repeated = Insert { id: first.id, ..guarded(swap(1, b"repeated id")) };
    let writes = [first, guarded(swap(0, b"stale")), repeated, guarded(swap(1, b"duplicate"))];
    use Outcome::{Duplicate, Exists, Inserted, Stale};
    assert_outcome!(
        &raw.commit(writes.map(Write::Insert)).await[..],
        [Inserted { .. }, Stale, Exists { .. }, Duplicate(_)]
    );
    assert_cell(&raw, 1, b"first").await;
    assert_eq!(raw.count(durable_tasks::Status::Pending).await, 1);
}

on_each_store!(a_stale_guard_skips_only_its_own_take);
async fn a_stale_guard_skips_only_its_own_take(backend: Backend) {
    let raw = backend.raw().await;
    raw.insert_all(["a", "a", "b", "b"].map(|name| pending(name, "{}"))).await;
    let guarded =
        || claim_of([Take { guard: Some(swap(0, b"taken")), ..take("a", 1) }, take("b", 1)]);
    for expected in [&["a", "b"][..], &["b"]] {
        let names: Vec<_> = claim(&raw, guarded()).await.into_iter().map(|it| it.name).collect();
        assert_eq!(names, expected);
        assert_cell(&raw, 1, b"taken").await;
    }
}

//! Finds, for each run that awaits another task, a task to lend its worker to.

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::join_all;

use super::{EMPTY_CLAIM_PAUSE, POLL};
use crate::chain::Tier;
use crate::record::{Record, Status, TaskId, Turn};
use crate::runtime::claim::Duty;
use crate::runtime::node::Node;
use crate::runtime::pool::RunId;
use crate::store::{Filter, Lane, Query, StoreError, Survey, Take};

/// How many of the tasks that one run awaits are looked up at once.
const BATCH: usize = 16;
const PAGE: usize = 500;

/// It runs through the shutdown too, in which the lenders may still finish.
pub(super) async fn run(node: Arc<Node>) {
    loop {
        let started = Instant::now();
        pass(&node).await;
        // However many wait, half of the store's time is left for the other tasks.
        if started.elapsed() > POLL / 50 {
            tokio::time::sleep(started.elapsed().min(POLL * 4)).await;
        }
        let _ = tokio::time::timeout(POLL, node.pool.may_lend.notified()).await;
    }
}

async fn pass(node: &Arc<Node>) {
    let mut lenders = node.pool.free_lenders();
    lenders.retain_mut(|(lender, awaited)| {
        let has_lent = lend_in_memory(node, *lender, awaited);
        node.pool.read(|books| awaited.retain(|&id| books.hold(id).is_none()));
        !has_lent
    });
    // Few at first, since one of the oldest can mostly run, and then ever more.
    let mut batch = BATCH;
    loop {
        lenders.retain(|(_, awaited)| !awaited.is_empty());
        if lenders.is_empty() {
            return;
        }
        let next = |(_, awaited): &mut (_, Vec<_>)| {
            Vec::from_iter(awaited.drain(..batch.min(awaited.len())))
        };
        let batches = Vec::from_iter(lenders.iter_mut().map(next));
        let mut found = std::collections::HashMap::new();
        for ids in batches.concat().chunks(PAGE) {
            found.extend(node.chain.find(ids, false).await.records);
        }
        found.retain(|_, (_, record)| record.state.status == Status::Pending);
        let survey = async |tier: &Arc<Tier>| {
            let is_wanted = found.values().any(|(other, _)| other.position == tier.position);
            if is_wanted { tier.survey().await.ok() } else { None }
        };
        let surveys = join_all(node.chain.stores.iter().map(survey)).await;

        let lend = async |lender: RunId, ids: &[TaskId]| {
            let mut lines_tried = Vec::new();
            for (tier, record) in ids.iter().filter_map(|id| found.get(id)) {
                let Some(survey) = &surveys[tier.position] else { continue };
                if record.turn == Turn::InLine {
                    if lines_tried.contains(&(&record.name, &record.key)) {
                        continue;
                    }
                    lines_tried.push((&record.name, &record.key));
                }
                if lend_to(node, lender, tier, record, survey).await.unwrap_or(true) {
                    return true;
                }
            }
            false
        };
        let lending = lenders.iter().zip(&batches).map(|((lender, _), ids)| lend(*lender, ids));
        let mut is_done = join_all(lending).await.into_iter();
        lenders.retain(|_| is_done.next() == Some(false));
        batch *= 4;
    }
}

fn lend_in_memory(node: &Arc<Node>, lender: RunId, tasks: &[TaskId]) -> bool {
    node.pool.lend(lender, tasks).map(|job| node.launch(job)).is_some()
}

/// Says whether the lender needs no other borrower. A task that waits in line can't run before the
/// head of its line, so that gets the worker.
async fn lend_to(
    node: &Arc<Node>,
    lender: RunId,
    tier: &Arc<Tier>,
    awaited: &Record,
    survey: &Survey,
) -> Result<bool, StoreError> {
    let Duty::Run { entry, queue } = node.duty(tier, &Lane::of(awaited)) else { return Ok(false) };
    let task = match awaited.turn {
        Turn::InLine => head_of_line(tier, awaited).await?,
        _ => Some(awaited.clone()),
    };
    let Some(task) = task else { return Ok(false) };
    if task.state.status != Status::Pending
        || task.due_at > survey.now
        || task.state.unprepared && entry.options().needs_preparing()
    {
        return Ok(lend_in_memory(node, lender, &[task.id]));
    }
    let mut limiter = node.limiter(entry.options(), survey);
    if limiter.as_ref().is_some_and(|limiter| limiter.allowance(survey.now) == 0) {
        return Ok(false);
    }
    let Some(seat) = node.pool.reserve_on_loan(lender, queue) else { return Ok(false) };
    let guard = limiter.as_mut().map(|limiter| limiter.take(1, survey.now));
    let take = Take { guard, only: Some(task.id), ..Take::new(Lane::of(&task), 1) };
    if node.claim(tier, seat, &[take]).await?.tasks() != 1 {
        // Someone was quicker, perhaps this node's replayer, so what was read is out of date.
        tokio::time::sleep(EMPTY_CLAIM_PAUSE).await;
        node.pool.may_lend.notify_one();
    }
    Ok(true)
}

async fn head_of_line(tier: &Tier, waiting: &Record) -> Result<Option<Record>, StoreError> {
    let filter = match &waiting.key {
        Some(key) => Filter::Key(key.clone()),
        None => Filter::Status(Status::Pending, Some(waiting.name.clone())),
    };
    let mut query = Query::new(filter, PAGE);
    loop {
        let page = tier.find(query.clone(), 0).await?;
        let is_head = |it: &Record| it.turn == Turn::Holder && it.name == waiting.name;
        let head = page.records.into_iter().find(is_head);
        if head.is_some() || page.next.is_none() {
            return Ok(head);
        }
        query.after = page.next;
    }
}

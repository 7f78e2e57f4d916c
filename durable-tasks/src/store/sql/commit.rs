//! A batch is one transaction, unless something is wrong with one of its writes. Then that write
//! is singled out and refused, and the others go on.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use super::connections::Connections;
use super::{Dialect, Failure, Purpose, Result};
use crate::record::TaskId;
use crate::store::{Outcome, StoreError, StoreErrorKind, Write};

/// How many lost races, such as deadlocks, one batch is sent again for.
const RACES: u32 = 5;

pub(crate) async fn commit<D: Dialect>(
    connections: &Connections<D>,
    writes: &std::sync::Arc<[Write]>,
) -> Result<Vec<Outcome>, StoreError> {
    let give_up_at = Instant::now() + connections.timeout / 4;
    let mut outcomes = vec![Outcome::Stale; writes.len()];
    // Each part is some of the writes, by index. The last part is the next to go.
    let mut parts = vec![Vec::from_iter(0..writes.len())];
    let (mut races, mut looked_for_locks, mut landed) = (0, false, false);
    let cut_short = |error: StoreError, landed: bool| {
        let in_doubt = landed || error.may_have_landed();
        error.in_doubt(in_doubt)
    };

    while let Some(mut part) = parts.pop() {
        refuse_overtakers(writes, &mut part, &mut outcomes);
        if part.is_empty() && !writes.is_empty() {
            continue;
        }
        let purpose = Purpose::Write(part.iter().map(|&index| writes[index].size()).sum());
        let (all, chosen) = (writes.clone(), part.clone());
        let sending = connections.transact(purpose, |session| {
            Box::pin(async move {
                session.apply(&Vec::from_iter(chosen.iter().map(|&it| &all[it]))).await
            })
        });
        match sending.await {
            Ok(answers) => {
                landed = true;
                part.into_iter().zip(answers).for_each(|(index, answer)| outcomes[index] = answer);
            }
            Err(failure @ (Failure::Store(_) | Failure::NoTable)) => {
                return Err(cut_short(failure.into(), landed));
            }
            Err(Failure::Raced | Failure::Taken) if races < RACES => {
                races += 1;
                parts.push(part);
            }
            Err(Failure::Locked) if !looked_for_locks => {
                looked_for_locks = true;
                let ids = part.iter().filter_map(|&index| writes[index].task().copied()).collect();
                let held = held_elsewhere(connections, ids).await;
                let held = held.map_err(|failure| cut_short(failure.into(), landed))?;
                let is_held = |&mut index: &mut usize| {
                    writes[index].task().is_some_and(|id| held.contains(id))
                };
                for index in part.extract_if(.., is_held) {
                    outcomes[index] = Outcome::Refused(Failure::Locked.into());
                }
                // On MySQL an insert waits a second for a locked gap, which can't be looked for.
                // The rest of the batch must not wait for that again.
                let is_insert = |&index: &usize| matches!(writes[index], Write::Insert(_));
                let inserts = part
                    .split_off(part.iter().rposition(|it| !is_insert(it)).map_or(0, |at| at + 1));
                if Instant::now() < give_up_at {
                    parts.push(inserts);
                } else {
                    inserts
                        .into_iter()
                        .for_each(|it| outcomes[it] = Outcome::Refused(Failure::Locked.into()));
                }
                parts.push(part);
                parts.retain(|part| !part.is_empty());
            }
            Err(_) if part.len() > 1 && Instant::now() < give_up_at => {
                let later = part.split_off(part.len() / 2);
                parts.extend([later, part]);
            }
            Err(failure) => {
                // Among several, most are not at fault, and will be sent again.
                let failure = if part.len() > 1 { Failure::Raced } else { failure };
                let refused = Outcome::Refused(failure.into());
                part.into_iter().for_each(|index| outcomes[index] = refused.clone());
            }
        }
    }
    Ok(outcomes)
}

/// A write that joins a line must not land ahead of an earlier one that will be sent again.
fn refuse_overtakers(writes: &[Write], part: &mut Vec<usize>, outcomes: &mut [Outcome]) {
    let mut first_refused = HashMap::new();
    for (index, (write, outcome)) in writes.iter().zip(&*outcomes).enumerate() {
        if let (Outcome::Refused(error), Some(line)) = (outcome, write.line())
            && error.kind() == StoreErrorKind::Contended
        {
            first_refused.entry(line).or_insert(index);
        }
    }
    let overtakes = |&mut index: &mut usize| {
        writes[index].line().and_then(|line| first_refused.get(line)).is_some_and(|&it| it < index)
    };
    for index in part.extract_if(.., overtakes) {
        outcomes[index] = Outcome::Refused(Failure::Locked.into());
    }
}

/// Those of these tasks whose rows another transaction has locked. One that it has inserted can't
/// be seen, and is found by halving.
async fn held_elsewhere<D: Dialect>(
    connections: &Connections<D>,
    ids: Vec<TaskId>,
) -> Result<HashSet<TaskId>> {
    let looking = connections.transact(Purpose::Write(0), |mut session| {
        Box::pin(async move {
            let stored = session.look_up(&ids, "").await?;
            let free = session.look_up(&ids, "FOR UPDATE SKIP LOCKED").await?;
            Ok(stored.into_keys().filter(|id| !free.contains_key(id)).collect())
        })
    });
    looking.await
}

//! Batches that are under way together share one transaction, and so one sync.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, TransactionBehavior};
use tokio::sync::oneshot;

use super::Scope;
use super::commit::Batch;
use super::error::{Failure, Result};
use super::open::stored_format;
use crate::store::{Outcome, StoreError, Write, format};
use crate::sync::lock;

/// How long after a commit of several new tasks their callers are expected with the next ones.
const CALLERS_RETURN_WITHIN: Duration = Duration::from_millis(1);

type Answer = std::result::Result<Vec<Outcome>, StoreError>;

struct Waiting {
    writes: Arc<[Write]>,
    reply: oneshot::Sender<Answer>,
}

#[derive(Default)]
pub(super) struct Group {
    waiting: Mutex<VecDeque<Waiting>>,
    arrived: Condvar,
    callers_due_by: Mutex<Option<Instant>>,
}

impl Group {
    /// If the receiver is dropped before the batch's turn, the batch is never made.
    pub fn join(&self, writes: Arc<[Write]>) -> oneshot::Receiver<Answer> {
        let (reply, answer) = oneshot::channel();
        let mut waiting = lock(&self.waiting);
        waiting.retain(|batch| !batch.reply.is_closed());
        waiting.push_back(Waiting { writes, reply });
        drop(waiting);
        self.arrived.notify_one();
        answer
    }

    pub fn commit_all(&self, connection: &mut Connection, scope: &Scope) {
        while let Some(first) = self.next(None) {
            self.commit(connection, scope, first);
        }
    }

    /// Takes the next batch along, if that comes in time.
    fn commit(&self, connection: &mut Connection, scope: &Scope, first: Waiting) {
        let mut batches = vec![first];
        match self.transact(connection, scope, &mut batches) {
            Ok(outcomes) => {
                let is_a_crowd = batches.iter().any(|batch| inserts(&batch.writes) > 1);
                *lock(&self.callers_due_by) =
                    is_a_crowd.then(|| Instant::now() + CALLERS_RETURN_WITHIN);
                for (batch, outcomes) in batches.into_iter().zip(outcomes).rev() {
                    let _ = batch.reply.send(Ok(outcomes));
                }
            }
            Err(Failure(error)) => {
                batches.into_iter().for_each(|it| drop(it.reply.send(Err(error.clone()))))
            }
        }
    }

    fn transact(
        &self,
        connection: &mut Connection,
        scope: &Scope,
        batches: &mut Vec<Waiting>,
    ) -> Result<Vec<Vec<Outcome>>> {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        format::admit(scope.format, stored_format(&transaction)?.min_version)?;
        let mut outcomes = Vec::new();
        while let Some(Waiting { writes, .. }) = batches.get(outcomes.len()) {
            outcomes.push(Batch::new(&transaction, scope)?.apply_all(writes)?);
            if outcomes.len() == 1 {
                let callers_due_by = lock(&self.callers_due_by).filter(|_| inserts(writes) == 0);
                batches.extend(self.next(callers_due_by));
            }
        }
        transaction.commit().map_err(|error| {
            // When only the sync fails, the commit is in the log and may outlive a crash.
            let in_doubt = error.sqlite_error_code() == Some(ErrorCode::SystemIoFailure);
            Failure(Failure::from(error).0.in_doubt(in_doubt))
        })?;
        Ok(outcomes)
    }

    fn next(&self, deadline: Option<Instant>) -> Option<Waiting> {
        let patience =
            deadline.map(|it| it.saturating_duration_since(Instant::now())).unwrap_or_default();
        let waited =
            self.arrived.wait_timeout_while(lock(&self.waiting), patience, |it| it.is_empty());
        let mut waiting = waited.unwrap_or_else(PoisonError::into_inner).0;
        std::iter::from_fn(|| waiting.pop_front()).find(|batch| !batch.reply.is_closed())
    }
}

fn inserts(writes: &[Write]) -> usize {
    writes.iter().filter(|write| matches!(write, Write::Insert(_))).count()
}

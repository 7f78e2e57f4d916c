//! Submitting a task inside the application's own database transaction.

use std::sync::Arc;

use sqlx::Transaction;

use super::handle::{Placement, Subscription, TaskHandle};
use super::submit::{Submit, encode};
use super::submit_error::{Refusal, SubmitError, SubmitErrorKind};
use crate::record::{State, When};
use crate::store::{Insert, SqlDatabase};
use crate::task::Task;

impl<T: Task> Submit<T> {
    /// Writes the task in your transaction, so that it exists only if that commits.
    ///
    /// The transaction must be on the database of one of the runtime's stores. The task is stored
    /// as pending: it never goes to a fallback or to `on_rejected`, and some node claims it within
    /// about 250 ms of the commit. A repeated [`id`](Self::id) gives [`Placement::Duplicate`] and
    /// leaves the transaction usable.
    ///
    /// The handle's result waits for the transaction to end, so await it only after the commit.
    /// After a rollback it is [`TaskError::NotFound`](crate::TaskError::NotFound).
    ///
    /// Like [`delay`](Self::delay) and `id`, it has no effect on a future that was polled already.
    ///
    /// # Errors
    ///
    /// [`SubmitErrorKind::WrongDatabase`], if no store is of the transaction's kind. After an error
    /// of the database, roll the transaction back.
    ///
    /// # Cancel safety
    ///
    /// As for any statement of yours: it has no deadline, and if the future is dropped, the task
    /// may be in the transaction or not. Roll that back.
    pub async fn within<DB: SqlDatabase>(
        self,
        transaction: &mut Transaction<'_, DB>,
    ) -> Result<TaskHandle<T::Output>, SubmitError<T>> {
        let wishes = self.wishes;
        let Some((runtime, task)) = self.unsent else {
            // It has been polled, and so is on its way outside the transaction.
            return self.await;
        };
        let (node, id) = (Arc::clone(&runtime.node), wishes.id.unwrap_or_default());
        let prepared = encode(&node, &task, id, wishes).and_then(|encoded| {
            if node.shutdown.is_over() {
                return Err(Refusal::shut_down());
            }
            if node.chain.stores.iter().all(|tier| tier.joins_transactions_of != Some(DB::NAME)) {
                let reason = format!(
                    "the transaction is on {}, and the runtime's stores are {}; use a transaction \
                     on a store's database, or submit after the commit",
                    DB::NAME,
                    node.chain.labels().join(", ")
                );
                return Err(Refusal::new(SubmitErrorKind::WrongDatabase, reason));
            }
            let due = encoded.due.unwrap_or(When::NOW);
            Ok(Insert { due, ..encoded.call.to_insert(State::default(), None) })
        });
        let inserting = async {
            let insert = prepared?;
            Ok(DB::insert_within(transaction, &node.settings.namespace, &insert).await?)
        };
        let (number, is_new) = match inserting.await {
            Ok(inserted) => inserted,
            Err(refusal) => return Err(SubmitError::new(task, id, refusal)),
        };
        let placement = if is_new { Placement::Stored } else { Placement::Duplicate };
        tracing::debug!(task = T::NAME, %id, ?placement, "task written in a transaction");
        let subscription = Subscription::new(runtime, id).after_transaction(DB::NAME, number);
        Ok(TaskHandle::new::<T>(subscription, placement))
    }
}

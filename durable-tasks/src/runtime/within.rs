//! Submitting a task inside the application's own database transaction.

use std::sync::Arc;

use sqlx::Transaction;

use super::handle::{Placement, Subscription, TaskHandle};
use super::node::Node;
use super::submit::{Submit, encode};
use super::submit_error::{Refusal, SubmitError, SubmitErrorKind};
use crate::record::{TaskId, Turn};
use crate::store::{Outcome, Slot, SlotRule, SqlDatabase};
use crate::task::Task;

impl<T: Task> Submit<T> {
    /// Writes the task in your transaction, so that it exists only if that commits.
    ///
    /// The transaction must be on the database of one of the runtime's stores. The task is stored
    /// as pending: it never goes to a fallback or to `on_rejected`, and some node claims it within
    /// about 250 ms of the commit. A repeated [`id`](Self::id) gives [`Placement::Duplicate`] and
    /// leaves the transaction usable.
    ///
    /// It locks no key. An `ordered` task takes its place in line at the commit. A `unique` one is a
    /// duplicate of any that the transaction can see; of two that can't see each other, the later is
    /// cancelled after the commit.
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
        let wishes = self.wishes.as_of_now();
        let Some((runtime, task)) = self.unsent else {
            // It has been polled, and so is on its way outside the transaction.
            return self.await;
        };
        let (node, id) = (Arc::clone(&runtime.node), wishes.id.unwrap_or_default());
        let prepared = encode(&node, &task, id, wishes).and_then(|encoded| {
            if node.shutdown.is_over() {
                return Err(Refusal::shut_down());
            }
            // Only the first store can judge keys.
            let able = if encoded.state.key_rule.is_some() { 1 } else { usize::MAX };
            let mut stores = node.chain.stores.iter().take(able);
            if stores.all(|tier| tier.joins_transactions_of != Some(DB::NAME)) {
                let reason = format!(
                    "the transaction is on {}, and the runtime's stores are {}; use a transaction \
                     on a store's database, the first one's for a unique or ordered task, or submit \
                     after the commit",
                    DB::NAME,
                    node.chain.labels().join(", ")
                );
                return Err(Refusal::new(SubmitErrorKind::WrongDatabase, reason));
            }
            let mut insert = encoded.to_insert(None);
            insert.state.unprepared = insert.slot.is_some();
            Ok(insert)
        });
        let inserting = async {
            let (mut insert, namespace) = (prepared?, &node.settings.namespace);
            let inserted = DB::insert_within(transaction, namespace, &insert).await?;
            match (&inserted.1, &mut insert.slot) {
                // The transaction's snapshot may show as unfinished a task that has ended since.
                (
                    Outcome::Duplicate(first),
                    Some(Slot { rule: rule @ SlotRule::Unique { hold: None }, .. }),
                ) if may_have_ended(&node, *first, inserted.0).await => *rule = SlotRule::Ordered,
                _ => return Ok(inserted),
            }
            // It only stands in line for now. Its record's own rule decides after the commit.
            Ok(DB::insert_within(transaction, namespace, &insert).await?)
        };
        let (number, outcome) = match inserting.await {
            Ok(inserted) => inserted,
            Err(refusal) => return Err(SubmitError::new(task, id, refusal)),
        };
        let (placement, id) = match outcome {
            Outcome::Inserted { .. } => (Placement::Stored, id),
            Outcome::Duplicate(first) => (Placement::Duplicate, first),
            _ => (Placement::Duplicate, id),
        };
        tracing::debug!(task = T::NAME, %id, ?placement, "task written in a transaction");
        node.events.of(T::NAME).submitted.add((placement == Placement::Stored).into());
        let subscription = Subscription::new(runtime, id).after_transaction(DB::NAME, number);
        Ok(TaskHandle::new::<T>(subscription, placement))
    }
}

/// One that others can't see is either the transaction's own, or gone.
async fn may_have_ended(node: &Arc<Node>, id: TaskId, transaction: i64) -> bool {
    let asking = |node: Arc<Node>| async move {
        Ok(match node.chain.locate(id).await? {
            Some((_, record)) => record.turn == Turn::NoSlot,
            None => !node.chain.first_store()?.is_uncommitted(id, transaction).await?,
        })
    };
    node.on_services(asking).await.unwrap_or(true)
}

//! A connection on a thread of its own, because every SQLite call blocks.

use std::sync::mpsc;

use rusqlite::Connection;
use tokio::sync::oneshot;

use super::error::Result;
use crate::store::StoreError;

enum Message {
    Call(Box<dyn FnOnce(&mut Connection) + Send>),
    Close(oneshot::Sender<()>),
}

/// The thread ends at `close`, or when the last clone is dropped.
#[derive(Clone)]
pub(super) struct ConnectionThread(mpsc::Sender<Message>);

impl ConnectionThread {
    pub fn spawn(name: &str, mut connection: Connection) -> Result<Self> {
        let (sender, messages) = mpsc::channel();
        let serve = move || {
            for message in messages {
                match message {
                    Message::Call(call) => call(&mut connection),
                    Message::Close(closed) => {
                        drop(connection);
                        let _ = closed.send(());
                        return;
                    }
                }
            }
        };
        std::thread::Builder::new().name(name.to_owned()).spawn(serve).map_err(|error| {
            StoreError::unavailable(format!("can't start a thread ({error}); raise the limit"))
        })?;
        Ok(Self(sender))
    }

    /// If the future is dropped before the thread gets to `work`, it is never done.
    pub async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T> + Send + 'static,
    ) -> std::result::Result<T, StoreError> {
        let (reply, answer) = oneshot::channel();
        let _ = self.0.send(Message::Call(Box::new(move |connection| {
            if !reply.is_closed() {
                let _ = reply.send(work(connection).map_err(|failure| failure.0));
            }
        })));
        answer.await.unwrap_or_else(|_| Err(closed()))
    }

    pub async fn close(&self) {
        let (closed, done) = oneshot::channel();
        let _ = self.0.send(Message::Close(closed));
        let _ = done.await;
    }
}

pub(super) fn closed() -> StoreError {
    StoreError::unavailable("the database is closed")
}

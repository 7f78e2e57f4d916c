//! Apache Kafka, through librdkafka.

mod error;
mod observer;
mod producer;
mod reader;
mod settings;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use rdkafka::ClientConfig;
use tokio::sync::oneshot;

use self::observer::Observer;
use self::producer::{Layout, Producer};
use self::reader::Command;
use self::settings::Settings;
use super::address::{Address, Grammar, client_timeout};
use super::{Broker, Delivery, Partition, Portion, Role, Topic};
use crate::store::{StoreError, StoreErrorKind};
use crate::sync::lock;

const GRAMMAR: Grammar =
    Grammar { scheme: "kafka", default_port: 9092, punctuation: "._-", longest_topic: 249 };

pub(super) struct Kafka {
    address: Address,
    settings: Settings,
    clients: Mutex<Option<Arc<Clients>>>,
    reading_progress: Arc<tokio::sync::Mutex<()>>,
    was_down: AtomicBool,
    /// A consumer that has been through an outage can stall for minutes after it, so a new one
    /// takes over.
    needs_a_new_reader: AtomicBool,
}

struct Clients {
    address: Address,
    timeout: Duration,
    producer_config: ClientConfig,
    consumer_config: ClientConfig,
    producer: Mutex<Arc<Producer>>,
    /// These two are made when they are first needed, which on a node that only submits may be never.
    observer: Mutex<Option<Observer>>,
    reader: Mutex<Option<Sender<Command>>>,
}

impl Kafka {
    pub fn new(url: &str) -> Result<Self, StoreError> {
        let address = Address::parse(url, &GRAMMAR)?;
        Ok(Self {
            settings: Settings::new(&address)?,
            address,
            clients: Mutex::default(),
            reading_progress: Arc::default(),
            was_down: false.into(),
            needs_a_new_reader: false.into(),
        })
    }

    fn note_contact(&self, has_answered: bool) {
        if self.was_down.swap(!has_answered, Ordering::Relaxed) && has_answered {
            self.needs_a_new_reader.store(true, Ordering::Relaxed);
        }
    }

    fn clients(&self) -> Result<Arc<Clients>, StoreError> {
        lock(&self.clients).clone().ok_or_else(StoreError::not_opened)
    }
}

impl Clients {
    fn producer(&self) -> Result<Arc<Producer>, StoreError> {
        let mut producer = lock(&self.producer);
        if producer.is_spent() {
            let fresh = Arc::new(Producer::new(&self.producer_config, self.timeout)?);
            let spent = std::mem::replace(&mut *producer, fresh);
            tokio::task::spawn_blocking(|| drop(spent));
        }
        Ok(Arc::clone(&producer))
    }

    /// Blocks.
    fn observe<T>(
        &self,
        look: impl FnOnce(&Observer) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        match &mut *lock(&self.observer) {
            Some(observer) => look(observer),
            none => look(none.insert(Observer::new(
                &self.consumer_config,
                &self.address.topic,
                self.timeout,
            )?)),
        }
    }

    /// `None` if no thread is there to answer.
    async fn ask<T>(&self, command: impl FnOnce(oneshot::Sender<T>) -> Command) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        let command = command(reply);
        lock(&self.reader).take_if(|reader| reader.send(command).is_err());
        answer.await.ok()
    }
}

fn reader_ended() -> StoreError {
    StoreError::unavailable("its consumer has ended; another takes its place")
}

async fn blocking<T: Send + 'static>(
    call: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
) -> Result<T, StoreError> {
    let ended = |_| Err(StoreError::unavailable("the client's thread ended early"));
    tokio::task::spawn_blocking(call).await.unwrap_or_else(ended)
}

#[async_trait]
impl Broker for Kafka {
    fn label(&self) -> String {
        self.address.label()
    }

    fn has_dead_letter_topic(&self) -> bool {
        self.address.dead_letter_topic.is_some()
    }

    fn has_a_group_per_namespace(&self) -> bool {
        self.address.group.is_none()
    }

    async fn open(&mut self, role: Role, timeout: Duration) -> Result<(), StoreError> {
        let (address, timeout) = (self.address.clone(), client_timeout(timeout));
        let group = address.group_for(&role.namespace);
        let producer_config = self.settings.for_producer(timeout);
        let consumer_config = self.settings.for_consumer(&group);
        let opening = blocking(move || {
            let producer = Producer::new(&producer_config, timeout)?;
            let Layout { partitions, is_replicated } = producer.layout(&address.topic)?;
            if !is_replicated {
                tracing::warn!(
                    store = address.label(),
                    "the topic has one replica, so losing that server's power or disk loses tasks; \
                     give it three, and min.insync.replicas=2"
                );
            }
            // Only a node that runs tasks sends to it, and so needs the right to.
            if let Some(topic) = address.dead_letter_topic.as_ref().filter(|_| role.receives) {
                producer.layout(topic)?;
            }
            let (producer, observer, reader) =
                (Arc::new(producer).into(), None.into(), None.into());
            let clients = Clients {
                address,
                timeout,
                producer_config,
                consumer_config,
                producer,
                observer,
                reader,
            };
            let try_the_rights = |observer: &Observer| {
                observer.committed(&partitions).and_then(|_| observer.try_reading(&partitions))
            };
            // A new cluster takes a while to set its groups up, which is no reason to fail.
            match role.receives.then(|| clients.observe(try_the_rights)) {
                Some(Err(error)) if error.kind() == StoreErrorKind::Misconfigured => {
                    Err(StoreError::misconfigured(format!("for the group {group:?}, {error}")))
                }
                _ => Ok(clients),
            }
        });
        *lock(&self.clients) = Some(Arc::new(opening.await?));
        Ok(())
    }

    async fn check(&self) -> Result<(), StoreError> {
        let clients = self.clients()?;
        let checked = blocking(move || clients.producer()?.layout(&clients.address.topic)).await;
        self.note_contact(checked.is_ok());
        checked.map(drop)
    }

    async fn send(&self, topic: Topic, messages: Vec<Bytes>) -> Vec<Result<(), StoreError>> {
        match self.clients().and_then(|it| Ok((it.producer()?, self.address.name_of(topic)?))) {
            Ok((producer, topic)) => {
                let outcomes = producer.send(topic, &messages).await;
                if outcomes.iter().any(Result::is_ok) {
                    self.note_contact(true);
                }
                outcomes
            }
            Err(error) => vec![Err(error); messages.len()],
        }
    }

    async fn receive(&self, portion: Portion) -> Result<Vec<Delivery>, StoreError> {
        let clients = self.clients()?;
        // Only here, so that a batch is acknowledged to the reader that gave it.
        if self.needs_a_new_reader.swap(false, Ordering::Relaxed) {
            *lock(&clients.reader) = None;
        }
        if let none @ None = &mut *lock(&clients.reader) {
            *none = Some(reader::spawn(&clients.consumer_config, &self.address.topic)?);
        }
        clients.ask(|reply| Command::Receive(portion, reply)).await.ok_or_else(reader_ended)?
    }

    async fn acknowledge(&self) -> Result<(), StoreError> {
        self.clients()?.ask(Command::Acknowledge).await.ok_or_else(reader_ended)?
    }

    async fn leave(&self) {
        if let Ok(clients) = self.clients() {
            clients.ask(Command::Leave).await;
        }
    }

    async fn partitions(&self) -> Result<Vec<Partition>, StoreError> {
        let clients = self.clients()?;
        // Those who wait for their turn do so without a thread, and can give up.
        let turn = Arc::clone(&self.reading_progress).lock_owned().await;
        blocking(move || {
            let _turn = turn;
            let partitions = clients.producer()?.layout(&clients.address.topic)?.partitions;
            clients.observe(|observer| observer.progress(&partitions))
        })
        .await
    }

    async fn close(&self) {
        self.leave().await;
        let clients = lock(&self.clients).take();
        let _ = tokio::task::spawn_blocking(|| drop(clients)).await;
    }
}

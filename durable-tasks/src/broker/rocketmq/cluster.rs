//! The requests that a node makes of the brokers, other than sends.
//!
//! The client's own consumers can't be used. They commit without waiting for an answer, and when a
//! queue leaves them, they write back the offset that they last knew, however old.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use rocketmq_client_rust::{
    ClientConfig, ClientError, ClientInstanceHandle, ClientRpcHook, ClientRuntime,
};
use rocketmq_model::common::consumer::consume_from_where::ConsumeFromWhere;
use rocketmq_model::common::message::message_ext::MessageExt;
use rocketmq_model::common::message::message_queue::MessageQueue;
use rocketmq_model::common::sys_flag::pull_sys_flag::PullSysFlag;
use rocketmq_model::result::{PullOutcome, PullStatus};
use rocketmq_protocol::code::request_code::RequestCode;
use rocketmq_protocol::code::response_code::ResponseCode;
use rocketmq_protocol::common::message::message_decoder::decodes_batch;
use rocketmq_protocol::protocol::body::get_consumer_list_by_group_response_body::GetConsumerListByGroupResponseBody;
use rocketmq_protocol::protocol::body::request::lock_batch_request_body::LockBatchRequestBody;
use rocketmq_protocol::protocol::body::unlock_batch_request_body::UnlockBatchRequestBody;
use rocketmq_protocol::protocol::header::get_consumer_listby_group_request_header::GetConsumerListByGroupRequestHeader;
use rocketmq_protocol::protocol::header::heartbeat_request_header::HeartbeatRequestHeader;
use rocketmq_protocol::protocol::header::pull_message_request_header::PullMessageRequestHeader;
use rocketmq_protocol::protocol::header::query_consumer_offset_request_header::QueryConsumerOffsetRequestHeader;
use rocketmq_protocol::protocol::header::unregister_client_request_header::UnregisterClientRequestHeader;
use rocketmq_protocol::protocol::header::update_consumer_offset_header::UpdateConsumerOffsetRequestHeader;
use rocketmq_protocol::protocol::heartbeat::consume_type::ConsumeType;
use rocketmq_protocol::protocol::heartbeat::consumer_data::ConsumerData;
use rocketmq_protocol::protocol::heartbeat::heartbeat_data::HeartbeatData;
use rocketmq_protocol::protocol::heartbeat::message_model::MessageModel;
use rocketmq_protocol::protocol::heartbeat::producer_data::ProducerData;
use rocketmq_protocol::protocol::heartbeat::subscription_data::SubscriptionData;
use rocketmq_protocol::protocol::remoting_command::RemotingCommand;

use super::error::{cannot_start, explain, refusal, unreadable};
use super::routes::Masters;
use crate::store::StoreError;
use crate::sync::lock;

pub(super) const PRODUCER_GROUP: &str = "durable-tasks";
const PULL_BYTES: i32 = 256 << 10;

/// One queue of the topic.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Queue {
    pub broker: String,
    pub id: i32,
}

pub(super) struct Cluster {
    pub runtime: Arc<ClientRuntime>,
    pub config: ClientConfig,
    pub signer: Option<Arc<ClientRpcHook>>,
    pub name_servers: Vec<String>,
    pub masters: Mutex<Masters>,
    pub topic: String,
    pub group: String,
    /// Tells this node from the rest of its group.
    pub member: String,
    pub timeout: Duration,
    /// A handle makes one request at a time. All of them share the same connections.
    pub idle_handles: Mutex<Vec<ClientInstanceHandle>>,
}

/// Goes back to the idle ones when it is dropped.
struct Handle<'a>(Option<ClientInstanceHandle>, &'a Cluster);

impl Drop for Handle<'_> {
    fn drop(&mut self) {
        lock(&self.1.idle_handles).extend(self.0.take());
    }
}

impl Cluster {
    async fn call<T>(
        &self,
        request: impl AsyncFnOnce(&ClientInstanceHandle, u64) -> Result<T, ClientError>,
    ) -> Result<T, StoreError> {
        let idle = lock(&self.idle_handles).pop();
        let mut guard = Handle(None, self);
        let handle = guard.0.insert(match idle {
            Some(handle) => handle,
            None => {
                let (config, signer) = (self.config.clone(), self.signer.clone());
                ClientInstanceHandle::get_or_create(&self.runtime, 0, config, signer)
                    .map_err(cannot_start)?
            }
        });
        let timeout = self.timeout.as_millis().try_into().unwrap_or(u64::MAX);
        Box::pin(request(handle, timeout)).await.map_err(|error| explain(&error))
    }

    pub async fn exchange(
        &self,
        address: &str,
        request: RemotingCommand,
    ) -> Result<RemotingCommand, StoreError> {
        let address = address.into();
        self.call(async |it, timeout| it.invoke_remoting(&address, request, timeout).await).await
    }

    async fn invoke(&self, broker: &str, request: RemotingCommand) -> Result<Bytes, StoreError> {
        body_of(&self.exchange(&self.address_of(broker)?, request).await?)
    }

    pub async fn start(&self) -> Result<(), StoreError> {
        self.call(async |it, _| Ok(it.start().await)).await?.map_err(cannot_start)
    }

    pub async fn stop(&self) {
        let handles = std::mem::take(&mut *lock(&self.idle_handles));
        for handle in handles {
            handle.shutdown_owned().await;
        }
    }

    /// With `joins`, it makes this node a member of the group. Without, it only shows that the
    /// broker answers, and takes the credentials.
    pub async fn heartbeat(&self, broker: &str, joins: bool) -> Result<(), StoreError> {
        let subscription = SubscriptionData {
            topic: self.topic.as_str().into(),
            sub_string: "*".into(),
            expression_type: "TAG".into(),
            sub_version: 0,
            ..SubscriptionData::default()
        };
        let consumer = ConsumerData {
            group_name: self.group.as_str().into(),
            consume_type: ConsumeType::ConsumeActively,
            message_model: MessageModel::Clustering,
            consume_from_where: ConsumeFromWhere::ConsumeFromFirstOffset,
            subscription_data_set: [subscription].into(),
            unit_mode: false,
        };
        let heartbeat = HeartbeatData {
            client_id: self.member.as_str().into(),
            // A broker that checks rights refuses a heartbeat from nobody.
            producer_data_set: [ProducerData { group_name: PRODUCER_GROUP.into() }].into(),
            consumer_data_set: joins.then_some(consumer).into_iter().collect(),
            ..HeartbeatData::default()
        };
        let request = RemotingCommand::create_request_command(
            RequestCode::HeartBeat,
            HeartbeatRequestHeader::default(),
        );
        self.invoke(broker, request.set_body(serde_json::to_vec(&heartbeat).unwrap_or_default()))
            .await
            .map(drop)
    }

    /// Whether the broker says that it acknowledges a message that is only in its own memory.
    pub async fn acknowledges_early(&self, broker: &str) -> bool {
        let request = RemotingCommand::create_remoting_command(RequestCode::GetBrokerConfig);
        let Ok(settings) = self.invoke(broker, request).await else { return false };
        let settings = String::from_utf8_lossy(&settings);
        let has = |setting| settings.lines().any(|line| line == setting);
        // From version 5, a synchronous master counts itself among the replicas that it waits for.
        let waits_for_a_slave = has("brokerRole=SYNC_MASTER") && !has("inSyncReplicas=1")
            || has("allAckInSyncStateSet=true")
            || has("enableDLegerCommitLog=true");
        has("flushDiskType=ASYNC_FLUSH") && !waits_for_a_slave
    }

    pub async fn members(&self, broker: &str) -> Result<Vec<String>, StoreError> {
        let header = GetConsumerListByGroupRequestHeader {
            consumer_group: self.group.as_str().into(),
            rpc: None,
        };
        let request =
            RemotingCommand::create_request_command(RequestCode::GetConsumerListByGroup, header);
        let list: GetConsumerListByGroupResponseBody =
            serde_json::from_slice(&self.invoke(broker, request).await?).map_err(unreadable)?;
        Ok(list.consumer_id_list.iter().map(ToString::to_string).collect())
    }

    pub async fn unregister(&self, broker: &str) -> Result<(), StoreError> {
        let header = UnregisterClientRequestHeader {
            client_id: self.member.as_str().into(),
            producer_group: None,
            consumer_group: Some(self.group.as_str().into()),
            rpc_request_header: None,
        };
        self.invoke(
            broker,
            RemotingCommand::create_request_command(RequestCode::UnregisterClient, header),
        )
        .await
        .map(drop)
    }

    pub fn named(&self, queue: &Queue) -> MessageQueue {
        MessageQueue::from_parts(self.topic.as_str(), queue.broker.as_str(), queue.id)
    }

    /// Takes or renews the lock, and says whether this node has it. It lasts a minute.
    pub async fn lock(&self, queue: &Queue) -> Result<bool, StoreError> {
        let address = self.address_of(&queue.broker)?;
        let request = LockBatchRequestBody {
            consumer_group: Some(self.group.as_str().into()),
            client_id: Some(self.member.as_str().into()),
            only_this_broker: true,
            mq_set: HashSet::from([self.named(queue)]),
        };
        let locked =
            self.call(async |it, timeout| it.lock_batch_mq(&address, request, timeout).await);
        Ok(!locked.await?.is_empty())
    }

    pub async fn unlock(&self, queue: &Queue) -> Result<(), StoreError> {
        let request = UnlockBatchRequestBody {
            consumer_group: Some(self.group.as_str().into()),
            client_id: Some(self.member.as_str().into()),
            only_this_broker: true,
            mq_set: HashSet::from([self.named(queue)]),
        };
        let address = self.address_of(&queue.broker)?.into();
        self.call(async |it, timeout| it.unlock_batch_mq(&address, request, timeout).await).await
    }

    /// Zero for a group that has committed nothing.
    pub async fn committed(&self, queue: &Queue) -> Result<i64, StoreError> {
        let address = self.address_of(&queue.broker)?;
        let header = QueryConsumerOffsetRequestHeader {
            consumer_group: self.group.as_str().into(),
            topic: self.topic.as_str().into(),
            queue_id: queue.id,
            set_zero_if_not_found: None,
            topic_request_header: None,
        };
        self.call(async |it, timeout| {
            match it.query_consumer_offset(&address, header, timeout).await {
                Err(error)
                    if error.broker_response_code() == Some(ResponseCode::QueryNotFound as i32) =>
                {
                    Ok(0)
                }
                answer => answer,
            }
        })
        .await
    }

    pub async fn commit(&self, queue: &Queue, offset: i64) -> Result<(), StoreError> {
        let header = UpdateConsumerOffsetRequestHeader {
            consumer_group: self.group.as_str().into(),
            topic: self.topic.as_str().into(),
            queue_id: queue.id,
            commit_offset: offset,
            topic_request_header: None,
        };
        let address = self.address_of(&queue.broker)?.into();
        self.call(async |it, timeout| it.update_consumer_offset(&address, header, timeout).await)
            .await
    }

    /// The offset that the next message will have.
    pub async fn end(&self, queue: &Queue) -> Result<i64, StoreError> {
        let (address, queue) = (&self.address_of(&queue.broker)?, self.named(queue));
        self.call(async |it, timeout| it.max_offset(address, &queue, timeout).await).await
    }

    /// The first offset from `offset` on that is still kept. It is found by a pull, because asking
    /// for it takes a right that consumers lack.
    pub async fn first_kept(&self, queue: &Queue, offset: i64) -> Result<i64, StoreError> {
        let pulled = self.pull(queue, offset, 1, Duration::ZERO).await?;
        Ok(offset.max(pulled.min_offset().cast_signed()))
    }

    /// If the queue has nothing at `offset`, the broker holds the request for up to `wait`.
    pub async fn pull(
        &self,
        queue: &Queue,
        offset: i64,
        messages: i32,
        wait: Duration,
    ) -> Result<PullOutcome<MessageExt>, StoreError> {
        let address = self.address_of(&queue.broker)?;
        let wait = u64::try_from(wait.as_millis()).unwrap_or_default();
        let header = |messages| PullMessageRequestHeader {
            consumer_group: self.group.as_str().into(),
            topic: self.topic.as_str().into(),
            queue_id: queue.id,
            queue_offset: offset,
            max_msg_nums: messages,
            max_msg_bytes: Some(PULL_BYTES),
            sys_flag: PullSysFlag::build_sys_flag(false, wait > 0, true, false).cast_signed(),
            suspend_timeout_millis: wait,
            subscription: Some("*".into()),
            expression_type: Some("TAG".into()),
            ..PullMessageRequestHeader::default()
        };
        // A broker looks for requests whose wait is over only every 5 s.
        let pulling = self.call(async |it, timeout| {
            it.pull_outcome_from_broker(&address, header(messages), timeout + wait * 2).await
        });
        let pulled = pulling.await?;
        if pulled.pull_status() != PullStatus::Found
            || pulled.messages().is_some_and(|it| !it.is_empty())
        {
            return Ok(pulled);
        }
        // The client drops a message that it can't decompress. We keep it as it is.
        let request = RemotingCommand::create_request_command(RequestCode::PullMessage, header(1));
        let packed = decodes_batch(&mut self.invoke(&queue.broker, request).await?, true, false);
        let (next, first, end) =
            (pulled.next_begin_offset(), pulled.min_offset(), pulled.max_offset());
        Ok(PullOutcome::new(PullStatus::Found, next, first, end, packed))
    }
}

pub(super) fn body_of(response: &RemotingCommand) -> Result<Bytes, StoreError> {
    match ResponseCode::from(response.code()) {
        ResponseCode::Success => Ok(response.body().cloned().unwrap_or_default()),
        _ => Err(refusal(response.code(), response.remark().map_or("", |it| it.as_str()))),
    }
}

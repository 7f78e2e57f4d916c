//! Which brokers have the topic, by the name servers' word and by memory.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rocketmq_protocol::code::request_code::RequestCode;
use rocketmq_protocol::code::response_code::ResponseCode;
use rocketmq_protocol::protocol::body::broker_body::cluster_info::ClusterInfo;
use rocketmq_protocol::protocol::header::client_request_header::GetRouteInfoRequestHeader;
use rocketmq_protocol::protocol::remoting_command::RemotingCommand;
use rocketmq_protocol::protocol::route::topic_route_data::TopicRouteData;

use super::cluster::{Cluster, Queue, body_of};
use super::error::{first_success, unreadable};
use crate::store::StoreError;
use crate::sync::lock;

const MASTER_ID: u64 = 0;
const MAY_WRITE: u32 = 2;
/// A name server forgets a broker as soon as it is down, though it may hold tasks.
const REMEMBERED_FOR: Duration = Duration::from_secs(3600);

/// By the broker's name.
pub(super) type Masters = BTreeMap<String, Master>;

pub(super) struct Master {
    address: String,
    queues: u32,
    writable_queues: u32,
    listed_at: Instant,
}

impl Cluster {
    pub fn brokers(&self) -> Vec<String> {
        lock(&self.masters).keys().cloned().collect()
    }

    /// In the same order on every node.
    pub fn queues(&self) -> Vec<Queue> {
        self.first_queues(|master| master.queues)
    }

    pub fn writable_queues(&self) -> Vec<Queue> {
        self.first_queues(|master| master.writable_queues)
    }

    fn first_queues(&self, count: impl Fn(&Master) -> u32) -> Vec<Queue> {
        let mut queues = Vec::new();
        for (broker, master) in &*lock(&self.masters) {
            let ids = (0..).take(count(master) as usize);
            queues.extend(ids.map(|id| Queue { broker: broker.clone(), id }));
        }
        queues
    }

    pub fn address_of(&self, broker: &str) -> Result<String, StoreError> {
        let gone = || StoreError::unavailable(format!("the broker {broker:?} has gone; start it"));
        lock(&self.masters).get(broker).map(|master| master.address.clone()).ok_or_else(gone)
    }

    pub async fn refresh_route(&self) -> Result<(), StoreError> {
        let listed = self.masters_of(&self.topic).await?;
        let mut masters = lock(&self.masters);
        masters.values_mut().for_each(|unless_listed| unless_listed.writable_queues = 0);
        masters.extend(listed);
        masters.retain(|_, master| master.listed_at.elapsed() < REMEMBERED_FOR);
        Ok(())
    }

    /// Asks every name server, since one may be silent, or have only just started.
    pub async fn masters_of(&self, topic: &str) -> Result<Masters, StoreError> {
        first_success(self.name_servers.iter().map(|server| self.ask_for_masters(server, topic)))
            .await
    }

    async fn ask_for_masters(&self, server: &str, topic: &str) -> Result<Masters, StoreError> {
        let header = GetRouteInfoRequestHeader {
            topic: topic.into(),
            accept_standard_json_only: Some(true),
            topic_request_header: None,
        };
        let request =
            RemotingCommand::create_request_command(RequestCode::GetRouteinfoByTopic, header);
        let response = self.exchange(server, request).await?;
        if ResponseCode::from(response.code()) == ResponseCode::TopicNotExist {
            return Err(self.why_no_route(server, topic).await?);
        }
        let route = TopicRouteData::decode(&body_of(&response)?).map_err(unreadable)?;

        let mut masters = Masters::new();
        for its in &route.queue_datas {
            let broker = route.broker_datas.iter().find(|it| *it.broker_name() == its.broker_name);
            let Some(address) = broker.and_then(|it| it.broker_addrs().get(&MASTER_ID)) else {
                continue;
            };
            let queues = its.read_queue_nums;
            if its.write_queue_nums > queues {
                return Err(StoreError::misconfigured(format!(
                    "the topic {topic} has queues that take messages and can't be read; raise its \
                     readQueueNums to its writeQueueNums"
                )));
            }
            let writable_queues = if its.perm & MAY_WRITE == 0 { 0 } else { its.write_queue_nums };
            let master = Master {
                address: address.to_string(),
                queues,
                writable_queues,
                listed_at: Instant::now(),
            };
            masters.insert(its.broker_name.to_string(), master);
        }
        if masters.is_empty() {
            return Err(StoreError::unavailable(format!(
                "no master has the topic {topic}; start one"
            )));
        }
        Ok(masters)
    }

    async fn why_no_route(&self, server: &str, topic: &str) -> Result<StoreError, StoreError> {
        let request = RemotingCommand::create_remoting_command(RequestCode::GetBrokerClusterInfo);
        let body = body_of(&self.exchange(server, request).await?)?;
        let brokers = ClusterInfo::decode(&body).map_err(unreadable)?.broker_addr_table;
        Ok(if brokers.is_none_or(|brokers| brokers.is_empty()) {
            StoreError::unavailable("the name server knows no broker; start one")
        } else {
            StoreError::misconfigured(format!(
                "the topic {topic} doesn't exist on any broker that is up; create it, or correct \
                 the URL"
            ))
        })
    }
}

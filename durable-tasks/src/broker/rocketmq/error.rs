//! What RocketMQ's errors mean to the chain.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rocketmq_client_rust::ClientError;
use rocketmq_protocol::code::response_code::ResponseCode;

use crate::store::{StoreError, StoreErrorKind};

pub(super) fn explain(error: &ClientError) -> StoreError {
    match error.broker_response_code() {
        Some(code) => refusal(code, &format!("code {code}")),
        None => StoreError::unavailable(format!(
            "it can't be reached ({error}); check that the name servers and the brokers are up"
        )),
    }
}

/// `words` are the server's own, if they are known.
pub(super) fn refusal(code: i32, words: &str) -> StoreError {
    let words = words.lines().next().unwrap_or_default().escape_debug();
    match ResponseCode::from(code) {
        ResponseCode::NoPermission => StoreError::misconfigured(format!(
            "access is denied ({words}); check the access key and the secret key in the URL, and \
             the user's rights to the topic and the group"
        )),
        ResponseCode::TopicNotExist => StoreError::misconfigured(format!(
            "the topic doesn't exist on a broker ({words}); create it"
        )),
        ResponseCode::SubscriptionGroupNotExist => StoreError::misconfigured(format!(
            "the group doesn't exist ({words}); create it, or name another with ?group="
        )),
        // Our messages have no other fault that a broker could mean by it.
        ResponseCode::MessageIllegal => too_large(),
        _ => StoreError::unavailable(format!(
            "it refuses the request ({words}); see the broker's log"
        )),
    }
}

pub(super) fn too_large() -> StoreError {
    StoreError::new(
        StoreErrorKind::TooLarge,
        "the message is over 4 MiB, or over the broker's maxMessageSize; submit less",
    )
}

/// The client starts without a word to any server.
pub(super) fn cannot_start(error: impl std::fmt::Display) -> StoreError {
    StoreError::misconfigured(format!(
        "its client can't start ({error}); check the hosts in the URL, and the limit on threads"
    ))
}

pub(super) fn unreadable(_: impl std::error::Error) -> StoreError {
    StoreError::unavailable("its answer can't be read; check that it is a RocketMQ server")
}

/// One server that answers is enough. Failing that, a refusal says more than a silence.
pub(super) async fn first_success<T>(
    requests: impl IntoIterator<Item = impl Future<Output = Result<T, StoreError>>>,
) -> Result<T, StoreError> {
    let mut requests = FuturesUnordered::from_iter(requests);
    let mut failure = StoreError::unavailable("the topic has no queue; give it some");
    let mut is_a_refusal = false;
    while let Some(answer) = requests.next().await {
        match answer {
            Ok(answer) => return Ok(answer),
            Err(_) if is_a_refusal => {}
            Err(error) => {
                (is_a_refusal, failure) = (error.kind() == StoreErrorKind::Misconfigured, error)
            }
        }
    }
    Err(failure)
}

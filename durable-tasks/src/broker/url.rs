//! From a URL to a built-in broker.

use super::Broker;
use crate::scheme::{feature_for, feature_off};
use crate::store::StoreError;

/// The built-in broker that `url` names, not yet opened.
///
/// # Errors
///
/// If the URL is malformed, has a setting that would break a promise, or its scheme isn't a
/// broker's or needs a Cargo feature that is off. The message doesn't repeat the URL, which may
/// hold a password.
pub fn from_url(url: &str) -> Result<Box<dyn Broker>, StoreError> {
    let url = url.trim();
    match feature_for(url)? {
        #[cfg(feature = "kafka")]
        "kafka" => Ok(Box::new(super::kafka::Kafka::new(url)?)),
        #[cfg(feature = "rocketmq")]
        "rocketmq" => Ok(Box::new(super::rocketmq::RocketMq::new(url)?)),
        feature if crate::scheme::is_a_broker(url) => Err(feature_off(feature)),
        _ => Err(StoreError::misconfigured("this URL names a store; use store::from_url")),
    }
}

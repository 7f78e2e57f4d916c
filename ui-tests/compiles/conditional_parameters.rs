//! `cfg` and `cfg_attr` on parameters.

use durable_tasks::durable_task;

/// Two of its parameters are compiled out.
#[durable_task(max_attempts = 2)]
pub async fn conditional(
    #[cfg(any())] absent: &NoSuchType,
    #[cfg(test)] present: u8,
    #[cfg(not(test))]
    #[state]
    present: NoSuchType,
    #[cfg_attr(test, key, serde(default))]
    #[cfg_attr(not(test), state)]
    marked: u8,
) {
    println!("{present} {marked}");
}

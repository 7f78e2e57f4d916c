//! Every way to write what a task returns.

use std::error::Error;

use durable_tasks::{Retry, durable_task};

/// An alias with no parameters.
pub type Outcome = std::io::Result<Vec<String>>;

/// It returns an alias.
#[durable_task(on_error = rules::give_up)]
pub async fn aliased() -> Outcome {
    Ok(Vec::new())
}

mod rules {
    pub const fn give_up<E>(_: &E) -> super::Retry {
        super::Retry::Never
    }
}

#[durable_task]
#[allow(clippy::unused_unit)]
async fn explicit_unit() -> () {}

#[durable_task]
async fn boxed() -> Result<u8, Box<dyn Error + Send + Sync>> {
    Ok("1".parse()?)
}

#[durable_task]
fn text_error(order: u64) -> Result<(), &'static str> {
    if order == 0 { Err("no order") } else { Ok(()) }
}

#[durable_task]
fn infallible(text: std::borrow::Cow<'static, str>) -> Result<String, std::convert::Infallible> {
    Ok(text.into_owned())
}

//! Pausing a task name across the fleet.

use std::time::Duration;

use crate::chain::{Chain, Tier};
use crate::error::Error;
use crate::flow::{Pause, Stored};
use crate::store::{Outcome, Write};

/// Every node surveys its first store twice in this time.
pub(crate) const HEARD_WITHIN: Duration = Duration::from_millis(600);
/// The longest task name, and room for the ending of its `on_failed`.
const MAX_NAME_BYTES: usize = 220;

pub(crate) fn first_store(chain: &Chain) -> Result<&Tier, Error> {
    let none = || Error::Invalid("this node has only brokers; add the store of the workers".into());
    chain.stores.first().map(|store| &**store).ok_or_else(none)
}

pub(crate) async fn set_paused(chain: &Chain, name: &str, paused: bool) -> Result<(), Error> {
    let name = name.trim();
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.contains(char::is_control) {
        return Err(Error::Invalid(
            "no task can have that name; give it as stats() shows it".into(),
        ));
    }
    let store = first_store(chain)?;
    loop {
        let mut cell = Stored::<Pause>::read(&store.survey().await?, name);
        if cell.value.paused == paused {
            return Ok(());
        }
        let swap = Write::Cell(cell.swap(Pause { paused }));
        if let Outcome::Done = store.committer.request(swap, 0).await?.outcome {
            tracing::info!(task = name, "task name {}", if paused { "paused" } else { "resumed" });
            return Ok(());
        }
    }
}

pub(crate) async fn paused(chain: &Chain) -> Result<Vec<String>, Error> {
    Ok(Pause::names(&first_store(chain)?.survey().await?))
}

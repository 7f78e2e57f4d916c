//! Pausing a task name across the fleet.

use std::time::Duration;

use crate::chain::Chain;
use crate::error::Error;
use crate::flow::{Pause, Stored};
use crate::record::{MAX_NAME_BYTES, is_a_name};
use crate::store::{Outcome, Write};

/// Every node surveys its first store twice in this time.
pub(crate) const HEARD_WITHIN: Duration = Duration::from_millis(600);
/// The longest task name, and room for the ending of its `on_failed`.
const LONGEST_PAUSED_NAME: usize = MAX_NAME_BYTES + 20;

pub(crate) async fn set_paused(chain: &Chain, name: &str, paused: bool) -> Result<(), Error> {
    let name = name.trim();
    if !is_a_name(name, LONGEST_PAUSED_NAME) {
        return Err(Error::Invalid(
            "no task can have that name; give it as stats() shows it".into(),
        ));
    }
    let store = chain.first_store()?;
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
    Ok(Pause::names(&chain.first_store()?.survey().await?))
}

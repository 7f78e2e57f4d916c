//! What is kept in cells. Each kind has a cell of its own for each task name, so that a busy limit
//! doesn't make a pause lose its race.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::store::{Cell, CellSwap, Survey};
use crate::task::Options;

pub(crate) trait Kind: Serialize + DeserializeOwned + Default {
    const PREFIX: &'static str;

    /// Each that can be read, by its task's name.
    fn all(survey: &Survey) -> BTreeMap<String, Self> {
        let read = |cell: &Cell| {
            let task = cell.name.strip_prefix(Self::PREFIX)?;
            Some((task.to_owned(), serde_json::from_slice(&cell.value).ok()?))
        };
        survey.cells.iter().filter_map(read).collect()
    }
}

/// A cell as a survey showed it. One that is missing or unreadable has the default value.
pub(crate) struct Stored<T> {
    name: String,
    version: u64,
    pub value: T,
}

impl<T: Kind> Stored<T> {
    pub fn read(survey: &Survey, task: &str) -> Self {
        let name = format!("{}{task}", T::PREFIX);
        let cell = survey.cell(&name);
        let value = cell.and_then(|cell| serde_json::from_slice(&cell.value).ok());
        Self {
            version: cell.map_or(0, |cell| cell.version),
            value: value.unwrap_or_default(),
            name,
        }
    }

    /// After a rename it stays the cell of the old name, which older nodes still use.
    pub fn of_task(survey: &Survey, options: &Options) -> Self {
        let mut older = options.aliases.iter().map(|alias| Self::read(survey, alias));
        older.find(|cell| cell.version > 0).unwrap_or_else(|| Self::read(survey, options.name))
    }

    /// From here on it is as if the swap had been made.
    pub fn swap(&mut self, value: T) -> CellSwap {
        let json = serde_json::to_vec(&value).unwrap_or_default();
        let swap =
            CellSwap { name: self.name.clone().into(), version: self.version, value: json.into() };
        (self.version, self.value) = (self.version + 1, value);
        swap
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Pause {
    pub paused: bool,
}

impl Kind for Pause {
    const PREFIX: &'static str = "pause:";
}

impl Pause {
    /// The task names that are paused, in order.
    pub fn names(survey: &Survey) -> Vec<String> {
        Self::all(survey).into_iter().filter(|(_, it)| it.paused).map(|(name, _)| name).collect()
    }
}

/// How many starts a rate had still to make up for, at a time in milliseconds.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Spent {
    pub starts: f64,
    pub at: u64,
}

impl Kind for Spent {
    const PREFIX: &'static str = "limit:";
}

/// The time up to which a cron task's ticks are dealt with, and the schedule that they were of.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct LastTick {
    pub schedule: String,
    pub at: u64,
}

impl LastTick {
    pub fn name_schedule(schedule: &str, zone: &str) -> String {
        format!("{schedule} {zone}")
    }

    pub fn schedule_and_zone(&self) -> Option<(&str, &str)> {
        self.schedule.trim_end().rsplit_once(' ')
    }
}

impl Kind for LastTick {
    const PREFIX: &'static str = "cron:";
}

/// The node whose turn it is to prepare a name's tasks from outside, and until when.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Preparer {
    pub node: i64,
    pub until: u64,
}

impl Kind for Preparer {
    const PREFIX: &'static str = "prepare:";
}

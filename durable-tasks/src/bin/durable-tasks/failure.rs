//! Why a command ends early, and its exit code.

use std::io;
use std::process::ExitCode;

use durable_tasks::Error;

use crate::output;

pub type Result<T = (), E = Failure> = std::result::Result<T, E>;

pub struct Failure {
    code: u8,
    /// `None` if it has been told, or there is nobody to tell.
    message: Option<String>,
}

impl Failure {
    /// The reader, such as `head`, has all that it wants.
    pub const CLOSED_PIPE: Self = Self { code: 0, message: None };

    pub fn not_done(message: impl ToString) -> Self {
        Self { code: 1, message: Some(message.to_string()) }
    }

    pub fn usage(message: impl ToString) -> Self {
        Self { code: 2, message: Some(message.to_string()) }
    }

    /// Adds what the user should know besides.
    pub fn and(self, more: &str) -> Self {
        Self { message: self.message.map(|message| format!("{message}. {more}")), ..self }
    }

    /// Tells it now, and keeps its code for the end.
    pub fn told(self) -> Self {
        self.report();
        Self { message: None, ..self }
    }

    pub fn report(&self) -> ExitCode {
        self.message.iter().for_each(|message| output::note(&format!("error: {message}")));
        self.code.into()
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::Setup(_) | Error::Invalid(_) => 2,
            Error::NotFound(_) => 3,
            Error::Store(_) => 4,
            _ => 1,
        };
        // The library names its own setting.
        Self { code, message: Some(error.to_string().replace("store_timeout", "--timeout")) }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::CLOSED_PIPE,
            _ => Self::not_done(error),
        }
    }
}

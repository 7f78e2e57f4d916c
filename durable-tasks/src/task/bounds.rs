//! What each part of a task's signature must be, worded for the person who gets it wrong.
//!
//! The generated code assumes these bounds everywhere and proves them in one call, so a mistake
//! gives one error. That call passes the user's own type as `At`, which puts the error on it. The
//! bounds themselves sit on a second trait, because `do_not_recommend` on the first makes newer
//! compilers lose that place.

use std::error::Error;
use std::fmt::Display;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::codec::{Codec, CodecError};
use super::definition::Written;

#[diagnostic::on_unimplemented(
    message = "`{Self}` can't be stored as a task's argument",
    label = "must implement `Serialize`, `DeserializeOwned` and `Send`",
    note = "add `#[derive(serde::Serialize, serde::Deserialize)]` to the type",
    note = "if it is shared and not data, such as a client or a pool, mark the parameter `#[state]`; if it is the `Context`, mark it `#[context]`"
)]
pub trait Argument<At>: Storable {}

impl<T: Storable, At> Argument<At> for T {}

pub trait Storable: Serialize + DeserializeOwned + Send + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned + Send + 'static> Storable for T {}

#[diagnostic::on_unimplemented(
    message = "`{Self}` can't be a task's argument, because a task moves between threads",
    label = "must be `Send`",
    note = "use `Arc` in place of `Rc`"
)]
pub trait CustomArgument<At>: Movable {}

impl<T: Movable, At> CustomArgument<At> for T {}

pub trait Movable: Send + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Send + 'static> Movable for T {}

#[diagnostic::on_unimplemented(
    message = "`{Self}` can't be a task's `#[key]`",
    label = "must implement `Display`",
    note = "implement `Display` for the type, or put `#[key]` on a parameter such as an order number"
)]
pub trait Key<At>: Printable {}

impl<T: Printable, At> Key<At> for T {}

pub trait Printable: Display {}

#[diagnostic::do_not_recommend]
impl<T: Display> Printable for T {}

#[diagnostic::on_unimplemented(
    message = "`{Self}` can't be `#[state]`, because each run gets a clone of it, on any thread",
    label = "must be `Clone + Send + Sync`",
    note = "derive `Clone` for the type, or wrap it in an `Arc`"
)]
pub trait Shared<At>: Shareable {}

impl<T: Shareable, At> Shared<At> for T {}

pub trait Shareable: Clone + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Clone + Send + Sync + 'static> Shareable for T {}

#[diagnostic::on_unimplemented(
    message = "a `#[context]` parameter can't have the type `{Self}`",
    label = "write `durable_tasks::Context`",
    note = "for a value of your own, mark the parameter `#[state]`"
)]
pub trait IsContext<At>: Send + 'static {}

/// The two forms of return type, whatever is in them.
#[diagnostic::on_unimplemented(
    message = "a task can't return `{Self}`",
    label = "must be `()` or a `Result`",
    note = "write `-> Result<{Self}, E>`, or return nothing"
)]
pub trait Shape: Sized + 'static {
    type Output: Send + 'static;

    fn into_output(self) -> Option<Self::Output>;
}

impl Shape for () {
    type Output = ();

    fn into_output(self) -> Option<()> {
        Some(())
    }
}

impl<T: Send + 'static, E: 'static> Shape for Result<T, E> {
    type Output = T;

    fn into_output(self) -> Option<T> {
        self.ok()
    }
}

#[diagnostic::on_unimplemented(
    message = "a task can't return `{Self}`",
    label = "must be `()` or a `Result`",
    note = "write `-> Result<{Self}, E>`, or return nothing"
)]
pub trait Returned<At>: Shape + Send {
    fn write(self, limit: usize) -> Written;

    fn read(json: &[u8]) -> Result<Self, CodecError>;
}

impl<At> Returned<At> for () {
    fn write(self, _: usize) -> Written {
        Ok(Ok(b"null".to_vec()))
    }

    fn read(json: &[u8]) -> Result<(), CodecError> {
        Codec::OUTPUT.decode(json)
    }
}

impl<T: Output, E: Failure, At> Returned<At> for Result<T, E> {
    fn write(self, limit: usize) -> Written {
        let output = self.map_err(Into::into)?;
        Ok(Codec::OUTPUT.round_trip(&output, limit).map(|(json, _)| json))
    }

    fn read(json: &[u8]) -> Result<Self, CodecError> {
        Codec::OUTPUT.decode(json).map(Ok)
    }
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` can't be stored as a task's output",
    label = "the `Ok` type must implement `Serialize`, `DeserializeOwned` and `Send`",
    note = "add `#[derive(serde::Serialize, serde::Deserialize)]` to the type"
)]
pub trait Output: Serialize + DeserializeOwned + Send + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned + Send + 'static> Output for T {}

#[diagnostic::on_unimplemented(
    message = "`{Self}` can't be a task's error",
    label = "the `Err` type must convert into `Box<dyn Error + Send + Sync>`",
    note = "use a type that is `Error + Send + Sync`, or `Box<dyn Error + Send + Sync>`, `anyhow::Error` or `String`"
)]
pub trait Failure: Into<Box<dyn Error + Send + Sync>> + Send + 'static {}

#[diagnostic::do_not_recommend]
impl<E: Into<Box<dyn Error + Send + Sync>> + Send + 'static> Failure for E {}

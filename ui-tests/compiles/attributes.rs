//! Other attributes on the function and its parameters.

use durable_tasks::durable_task;

/// Its docs go on the function that builds the task.
#[durable_task(name = "documented", aliases = [], timeout = " None ", backoff = "5 s",)]
#[inline]
pub async fn documented(
    /// These go on the field.
    order: u64,
) {
    println!("{order}");
}

/// Only callers are warned.
#[durable_task]
#[deprecated = "submit `documented`"]
pub fn old(#[allow(unused_variables)] order: u64) {}

#[durable_task]
#[expect(clippy::too_many_arguments, clippy::many_single_char_names)]
fn many(a: u8, b: u8, c: u8, d: u8, e: u8, f: u8, g: u8, h: u8) {
    println!("{a}{b}{c}{d}{e}{f}{g}{h}");
}

#[durable_task]
async fn never_called_here(_unused: String, #[state] _name: &'static str) {}

#[durable_task]
#[cfg(any())]
async fn compiled_out(_: NoSuchType) {}

/// It has no serde traits.
#[derive(Debug, Default)]
pub struct Cache;

const fn three() -> u8 {
    3
}

#[durable_task]
fn custom(#[serde(skip)] cache: Cache, #[serde(default = "three", alias = "n")] copies: u8) {
    println!("{cache:?} {copies}");
}

/// A task may be local to a function.
pub fn outer() {
    #[durable_task]
    async fn local() {}

    println!("{:?}", local());
}

#[durable_task]
async fn with_inner_attributes(unused: u8) {
    //! An inner comment.
    #![allow(unused_variables)]
}

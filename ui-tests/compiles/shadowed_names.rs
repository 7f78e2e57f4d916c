//! A module in which the usual names mean something else.

#![allow(dead_code)]

struct Result;
struct Option;
struct Some;
struct None;
struct Ok;
struct Err;
struct Box;
struct Vec;
struct String;
struct Task;
struct Send;
struct Context;
struct Retry;
mod core {}
mod std {}
mod serde {}
mod inventory {}

/// Its arguments have names that generated code might like.
#[durable_tasks::durable_task]
pub async fn shadowed(#[key] task: u8, supplies: u8) -> ::std::io::Result<u8> {
    ::std::io::Result::Ok(task + supplies)
}

mod no_prelude {
    #![no_implicit_prelude]

    #[::durable_tasks::durable_task]
    fn bare(#[key] order: u8, #[state] shop: u8) {
        ::std::println!("{order} {shop}");
    }
}

//! What generated code calls. None of it is public API.

use std::marker::PhantomData;

pub use {inventory, serde};

pub use crate::record::KeyRule;
pub use crate::registry::Entry;
pub use crate::runtime::on_failed::apply_on_failed;
pub use crate::task::Options;
pub use crate::task::bounds::{Argument, CustomArgument, IsContext, Key, Returned, Shape, Shared};
pub use crate::task::codec::{Codec, Subject};
pub use crate::task::definition::{Body, Definition, apply_on_error};
pub use crate::task::supplies::{Missing, StateType, Supplies};

impl<At> IsContext<At> for crate::Context {}

/// What a function that the attribute rejected is said to build, so that its callers add no errors
/// of their own. No program that has one compiles.
pub struct Uncompiled<R>(pub PhantomData<fn() -> R>);

impl<R: Shape> crate::Task for Uncompiled<R> {
    const NAME: &'static str = "";
    type Output = R::Output;
    type Return = R;

    fn definition() -> &'static Definition<Self, R> {
        unreachable!("the attribute has emitted a compile error")
    }
}

/// Stands in for the functions that serde's derives leave out after they have reported a bad
/// `#[serde(..)]`. Where those exist, they are inherent and come first.
pub trait Underived {
    fn serialize<T, S: serde::Serializer>(_: &T, _: S) -> Result<S::Ok, S::Error> {
        Err(serde::ser::Error::custom("not derived"))
    }

    fn deserialize<'de, T, D: serde::Deserializer<'de>>(_: D) -> Result<T, D::Error> {
        Err(serde::de::Error::custom("not derived"))
    }
}

/// The argument that the compiler blames when `T` breaks a bound.
pub struct At<T>(PhantomData<T>);

#[must_use]
pub const fn at<T>() -> At<T> {
    At(PhantomData)
}

/// Lets an impl name a type by a parameter, which has no visibility of its own.
pub trait Same: Sized {
    type This;

    fn restate<T>(definition: &Definition<T, Self>) -> &Definition<T, Self::This>;
}

impl<R> Same for R {
    type This = R;

    fn restate<T>(definition: &Definition<T, R>) -> &Definition<T, R> {
        definition
    }
}

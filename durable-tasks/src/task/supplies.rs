//! The arguments that a task doesn't store: its `#[state]` values and its `#[context]`.

use std::any::{Any, TypeId, type_name};
use std::collections::HashMap;

/// The values given to `.state(..)`, one for each type.
#[derive(Default)]
pub(crate) struct States(HashMap<TypeId, Box<dyn Any + Send + Sync>>);

impl States {
    pub fn insert<S: Send + Sync + 'static>(&mut self, value: S) {
        self.0.insert(TypeId::of::<S>(), Box::new(value));
    }

    /// The name of the first of these types that has no value.
    pub fn first_missing(&self, wanted: &[StateType]) -> Option<&'static str> {
        wanted.iter().find(|state| !self.0.contains_key(&state.id)).map(|state| state.name)
    }
}

/// The type of a `#[state]` parameter.
pub struct StateType {
    id: TypeId,
    name: &'static str,
}

impl StateType {
    #[must_use]
    pub fn of<S: 'static>() -> Self {
        Self { id: TypeId::of::<S>(), name: type_name::<S>() }
    }
}

/// The name of a type that a task asked for in vain.
#[derive(Debug)]
pub struct Missing(pub(crate) &'static str);

/// What one run draws on.
pub struct Supplies<'a> {
    pub(crate) states: &'a States,
    /// Untyped, because a context holds the runtime, which this module doesn't know.
    pub(crate) context: &'a dyn Fn() -> Option<Box<dyn Any>>,
}

impl Supplies<'_> {
    pub fn state<S: Clone + 'static>(&self) -> Result<S, Missing> {
        let value = self.states.0.get(&TypeId::of::<S>());
        value.and_then(|value| value.downcast_ref().cloned()).ok_or(Missing(type_name::<S>()))
    }

    pub fn context<C: 'static>(&self) -> Result<C, Missing> {
        let context = (self.context)().and_then(|context| context.downcast().ok());
        context.map(|context| *context).ok_or(Missing(type_name::<C>()))
    }
}

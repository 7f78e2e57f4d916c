//! The `#[durable_task]` attribute. Use it through the `durable-tasks` crate, which documents it.

mod conditional;
mod duration;
mod expand;
mod fallback;
mod flow;
mod options;
mod parse;
mod schedule;
mod validate;

use proc_macro2::TokenStream;
use quote::quote;
use syn::ItemFn;

use crate::options::Options;
use crate::parse::TaskFn;

#[proc_macro_attribute]
pub fn durable_task(
    attribute: proc_macro::TokenStream,
    item: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    transform(attribute.into(), item.into()).into()
}

/// Gives at most one error, and still defines what callers use, so that no more errors follow.
fn transform(attribute: TokenStream, item: TokenStream) -> TokenStream {
    let function = match syn::parse2::<ItemFn>(item.clone()) {
        Ok(function) => function,
        Err(_) => {
            let message = "#[durable_task] goes on a function with a body";
            let error =
                syn::Error::new(proc_macro2::Span::call_site(), message).into_compile_error();
            return quote!(#error #item);
        }
    };
    let (options, options_error) = Options::parse(attribute.clone());
    if let Some(variants) = conditional::split(&function, &attribute, &options.krate) {
        return variants;
    }

    let task =
        TaskFn::parse(&function).and_then(|task| validate::check(&task, &options).map(|()| task));
    let (error, items) = match task {
        Ok(task) => {
            let conflict = options.flow.check(&task).err();
            (options_error.or(conflict), expand::task(&task, &options))
        }
        Err(error) => (options_error.or(Some(error)), fallback::items(&function, &options.krate)),
    };
    let error = error.map(syn::Error::into_compile_error);
    quote!(#error #items)
}

//! `cfg` and `cfg_attr` on parameters, which the compiler leaves for an attribute macro to handle.
//!
//! The function is written out twice, once for each answer to the first condition, and each copy
//! has the attribute again. So the other phases never see a condition.

use proc_macro2::TokenStream;
use quote::quote;
use syn::parse::ParseStream;
use syn::punctuated::Punctuated;
use syn::{Attribute, FnArg, ItemFn, Meta, Path, Token, parse_quote};

pub(crate) fn split(function: &ItemFn, options: &TokenStream, krate: &Path) -> Option<TokenStream> {
    let (parameter, position, (condition, applied)) =
        function.sig.inputs.iter().enumerate().find_map(|(parameter, input)| {
            let FnArg::Typed(input) = input else { return None };
            let mut attributes = input.attrs.iter().enumerate();
            attributes.find_map(|(position, it)| Some((parameter, position, read_condition(it)?)))
        })?;

    // `None` removes the parameter.
    let variant = |in_its_place: Option<Vec<Attribute>>| {
        let mut function = function.clone();
        let mut inputs: Vec<_> = function.sig.inputs.into_iter().collect();
        match (in_its_place, &mut inputs[parameter]) {
            (Some(attributes), FnArg::Typed(input)) => {
                input.attrs.splice(position..=position, attributes);
            }
            _ => drop(inputs.remove(parameter)),
        }
        function.sig.inputs = inputs.into_iter().collect();
        function
    };
    let (on, off) = match applied {
        Some(attributes) => (variant(Some(attributes)), variant(Some(Vec::new()))),
        None => (variant(Some(Vec::new())), variant(None)),
    };
    Some(quote! {
        #[cfg(#condition)]
        #[#krate::durable_task(#options)]
        #on

        #[cfg(not(#condition))]
        #[#krate::durable_task(#options)]
        #off
    })
}

/// The condition, and for `cfg_attr` the attributes that it applies.
fn read_condition(attribute: &Attribute) -> Option<(TokenStream, Option<Vec<Attribute>>)> {
    let is_cfg_attr = attribute.path().is_ident("cfg_attr");
    if !is_cfg_attr && !attribute.path().is_ident("cfg") {
        return None;
    }
    let read = |input: ParseStream<'_>| {
        let mut condition = TokenStream::new();
        while !input.is_empty() && input.parse::<Option<Token![,]>>()?.is_none() {
            condition.extend([input.parse::<proc_macro2::TokenTree>()?]);
        }
        let applied = Punctuated::<Meta, Token![,]>::parse_terminated(input)?;
        let applied = applied.iter().map(|meta| parse_quote!(#[#meta]));
        Ok((condition, is_cfg_attr.then(|| applied.collect())))
    };
    attribute.parse_args_with(read).ok()
}

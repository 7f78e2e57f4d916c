//! What stands in for a function whose signature was refused, so that its callers still compile.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{FnArg, ItemFn, Path, ReturnType, Safety, parse_quote};

use crate::parse::{find, without_helpers};

pub(crate) fn items(function: &ItemFn, krate: &Path) -> TokenStream {
    let cleaned = |input: &FnArg| match input {
        FnArg::Typed(input) => FnArg::Typed(without_helpers(input)),
        receiver => receiver.clone(),
    };
    let is_passed = |input: &&FnArg| match input {
        FnArg::Typed(input) => find(input, "state").or(find(input, "context")).is_none(),
        FnArg::Receiver(_) => true,
    };

    // The body stays, so that an editor goes on checking and completing it.
    let mut body = function.clone();
    body.sig.ident = format_ident!("__durable_task_{}", function.sig.ident);
    body.sig.inputs = function.sig.inputs.iter().map(cleaned).collect();

    let mut builder = function.sig.clone();
    builder.inputs = function.sig.inputs.iter().filter(is_passed).map(cleaned).collect();
    (builder.asyncness, builder.safety, builder.abi) = (None, Safety::Default, None);
    let returned = match &function.sig.output {
        ReturnType::Type(_, returned) if is_plain_result(returned) => quote!(#returned),
        _ => quote!(()),
    };
    builder.output = parse_quote!(-> #krate::__private::Uncompiled<#returned>);

    let visibility = &function.vis;
    quote! {
        #[allow(warnings, missing_docs)]
        #body

        #[allow(warnings, missing_docs, unused)]
        #visibility #builder {
            #krate::__private::Uncompiled(::core::marker::PhantomData)
        }
    }
}

fn is_plain_result(ty: &syn::Type) -> bool {
    let text = quote!(#ty).to_string();
    text.contains("Result") && !text.contains(['&', '\'']) && !text.contains("impl ")
}

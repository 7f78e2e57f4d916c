//! The function, and the part that each of its parameters plays.

use heck::ToUpperCamelCase;
use proc_macro2::TokenTree;
use quote::format_ident;
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::visit::Visit;
use syn::{Attribute, Error, FnArg, Ident, ItemFn, Meta, Pat, PatIdent, PatType, Result};

use crate::options::Options;

pub(crate) struct TaskFn<'a> {
    pub function: &'a ItemFn,
    pub parameters: Vec<Parameter<'a>>,
}

pub(crate) struct Parameter<'a> {
    pub input: &'a PatType,
    pub role: Role,
}

pub(crate) enum Role {
    /// Passed by the caller and stored, under this name.
    Argument(Ident),
    State,
    Context,
}

impl<'a> TaskFn<'a> {
    pub fn parse(function: &'a ItemFn) -> Result<Self> {
        let mut parameters = Vec::new();
        for input in &function.sig.inputs {
            let input = match input {
                FnArg::Typed(input) => input,
                FnArg::Receiver(receiver) => {
                    let message = "a task can't take `self`, because a replay has none to give it; \
                        write a free function, with a `#[state]` parameter for what it shares";
                    return Err(Error::new_spanned(receiver, message));
                }
            };
            let role = match (find(input, "state"), find(input, "context")) {
                (Some(_), _) => Role::State,
                (None, Some(_)) => Role::Context,
                (None, None) => Role::Argument(argument_name(&input.pat, function, &parameters)),
            };
            parameters.push(Parameter { input, role });
        }
        Ok(Self { function, parameters })
    }

    /// `send_receipt` gives `SendReceiptTask`.
    pub fn type_name(&self) -> Ident {
        let function = &self.function.sig.ident;
        let camel = function.unraw().to_string().to_upper_camel_case();
        let underscore = if camel.starts_with(char::is_numeric) { "_" } else { "" };
        format_ident!("{underscore}{camel}Task", span = function.span())
    }

    /// The name that it is stored under.
    pub fn name(&self, options: &Options) -> String {
        options.name.as_ref().map_or(self.function.sig.ident.unraw().to_string(), |it| it.value())
    }

    pub fn has_key(&self) -> bool {
        self.parameters.iter().any(Parameter::is_key)
    }

    pub fn arguments(&self) -> impl Iterator<Item = (&Ident, &Parameter<'a>)> {
        self.parameters.iter().filter_map(|parameter| match &parameter.role {
            Role::Argument(name) => Some((name, parameter)),
            Role::State | Role::Context => None,
        })
    }
}

impl Parameter<'_> {
    pub fn attributes(&self, name: &'static str) -> impl Iterator<Item = &Attribute> {
        self.input.attrs.iter().filter(move |attribute| attribute.path().is_ident(name))
    }

    pub fn is_key(&self) -> bool {
        find(self.input, "key").is_some()
    }

    /// Whether its `#[serde(..)]` attributes have one of these words.
    pub fn serde_has(&self, words: &[&str]) -> bool {
        let lists = self.attributes("serde").filter_map(|it| it.meta.require_list().ok());
        lists.flat_map(|list| list.tokens.clone()).any(
            |token| matches!(token, TokenTree::Ident(word) if words.iter().any(|it| word == it)),
        )
    }
}

pub(crate) fn find<'a>(input: &'a PatType, name: &str) -> Option<&'a Attribute> {
    input.attrs.iter().find(|attribute| attribute.path().is_ident(name))
}

pub(crate) fn is_marker(attribute: &Attribute) -> bool {
    ["key", "state", "context"].iter().any(|name| attribute.path().is_ident(name))
}

/// The parameter as the compiler should see it, without the attributes that are meant for us.
pub(crate) fn without_helpers(input: &PatType) -> PatType {
    let mut input = input.clone();
    input.attrs.retain(|it| !is_marker(it) && !it.path().is_ident("serde") && !is_doc(it));
    input
}

pub(crate) fn is_doc(attribute: &Attribute) -> bool {
    matches!(&attribute.meta, Meta::NameValue(doc) if doc.path.is_ident("doc"))
}

/// A pattern is named after what it binds, `(x, y)` as `x_y`, or else after its position.
fn argument_name(pattern: &Pat, function: &ItemFn, earlier: &[Parameter<'_>]) -> Ident {
    if let Pat::Ident(binding) = pattern {
        return binding.ident.clone();
    }
    let earlier: Vec<_> = earlier
        .iter()
        .filter_map(|it| if let Role::Argument(name) = &it.role { Some(name) } else { None })
        .collect();
    let bound = bindings(pattern);
    let words: Vec<_> = bound.iter().map(|it| it.unraw().to_string()).collect();
    let mut name = match bound.as_slice() {
        [] => format_ident!("arg{}", earlier.len(), span = pattern.span()),
        [only] => only.clone(),
        _ => format_ident!("{}", words.join("_"), span = pattern.span()),
    };
    let is_plain_parameter = |name: &Ident| {
        function.sig.inputs.iter().any(|input| {
            matches!(input, FnArg::Typed(it) if matches!(&*it.pat, Pat::Ident(it) if it.ident == *name))
        })
    };
    while earlier.contains(&&name) || is_plain_parameter(&name) {
        name = format_ident!("{}_", name);
    }
    name
}

fn bindings(pattern: &Pat) -> Vec<Ident> {
    struct Bindings(Vec<Ident>);

    impl Visit<'_> for Bindings {
        fn visit_pat_ident(&mut self, binding: &PatIdent) {
            self.0.push(binding.ident.clone());
        }
    }

    let mut bindings = Bindings(Vec::new());
    bindings.visit_pat(pattern);
    bindings.0
}

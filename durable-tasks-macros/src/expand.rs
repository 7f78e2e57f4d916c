//! The generated items, for a function that has passed every check of its tokens.
//!
//! Types may still be wrong, and then one mistake must give one error. So serde's derives and the
//! task's definition only assume their bounds, in `where` clauses, and a single call proves them.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{AttrStyle, Attribute, Ident, Meta, ReturnType};

use crate::flow::{millis, optional};
use crate::options::Options;
use crate::parse::{Parameter, Role, TaskFn, is_doc, without_helpers};

/// With one of these, an argument's own type need not implement serde's traits.
const CUSTOM_SERDE: [&str; 7] = [
    "with",
    "serialize_with",
    "deserialize_with",
    "skip",
    "skip_serializing",
    "skip_deserializing",
    "bound",
];

pub(crate) fn task(task: &TaskFn<'_>, options: &Options) -> TokenStream {
    let function = &task.function.sig;
    let krate = &options.krate;
    let returned = match &function.output {
        ReturnType::Type(_, returned) => quote!(#returned),
        ReturnType::Default => quote!(()),
    };
    let expansion = Expansion {
        task,
        options,
        name: task.name(options),
        ty: generated(&task.type_name()),
        returned,
        private: quote!(#krate::__private),
    };

    let lints = task.function.attrs.iter().filter_map(as_lint_level).collect::<TokenStream>();
    let (value, builder) = (expansion.value_type(), expansion.builder());
    let (body, fields) = (expansion.body(), expansion.serde_fields());
    let (definition, implementations) = (expansion.definition(), expansion.implementations());
    quote! {
        #lints #value
        #lints #builder
        #lints const _: () = { #body #fields #definition #implementations };
    }
}

/// A lint level on the function holds for all that is made of it. An `expect` would go unmet on
/// most of those items.
fn as_lint_level(attribute: &Attribute) -> Option<TokenStream> {
    let (AttrStyle::Outer, Meta::List(list)) = (&attribute.style, &attribute.meta) else {
        return None;
    };
    let lints = &list.tokens;
    match list.path.get_ident()?.to_string().as_str() {
        "expect" => Some(quote!(#[allow(#lints)])),
        "allow" | "warn" | "deny" | "forbid" => Some(quote!(#attribute)),
        _ => None,
    }
}

/// Whether the attribute concerns callers, and so goes on the function that builds the task.
fn is_for_callers(attribute: &Attribute) -> bool {
    matches!(attribute.style, AttrStyle::Outer)
        && ["doc", "deprecated", "must_use"].iter().any(|name| attribute.path().is_ident(name))
}

struct Expansion<'a> {
    task: &'a TaskFn<'a>,
    options: &'a Options,
    name: String,
    ty: Ident,
    returned: TokenStream,
    private: TokenStream,
}

impl Expansion<'_> {
    fn value_type(&self) -> TokenStream {
        let (ty, visibility) = (&self.ty, &self.task.function.vis);
        let function = self.task.function.sig.ident.unraw();
        let doc =
            format!("A call of `{function}` that hasn't run yet. Pass it to `Runtime::submit`.");
        let fields = self.task.arguments().map(|(name, parameter)| {
            let (name, ty) = (generated(name), &parameter.input.ty);
            let mut docs: Vec<_> = parameter
                .input
                .attrs
                .iter()
                .filter(|it| is_doc(it))
                .map(|it| quote!(#it))
                .collect();
            if docs.is_empty() {
                let doc = format!("The argument `{}`.", name.unraw());
                docs.push(quote!(#[doc = #doc]));
            }
            quote!(#(#docs)* #visibility #name: #ty)
        });
        quote! {
            #[doc = #doc]
            #[must_use = "a task does nothing until it is passed to `Runtime::submit`"]
            #visibility struct #ty { #(#fields,)* }
        }
    }

    fn builder(&self) -> TokenStream {
        let (ty, function) = (&self.ty, self.task.function);
        let (visibility, ident) = (&function.vis, generated(&function.sig.ident));
        let attributes = function
            .attrs
            .iter()
            .filter(|it| is_for_callers(it) && !it.path().is_ident("must_use"));
        let (names, types): (Vec<_>, Vec<_>) =
            self.task.arguments().map(|(name, it)| (generated(name), &it.input.ty)).unzip();
        quote! {
            #(#attributes)*
            #visibility fn #ident(#(#names: #types),*) -> #ty {
                #ty { #(#names),* }
            }
        }
    }

    /// The function as it was written. As an associated function it keeps its name in backtraces
    /// and spans, and yet that name, inside it, still builds a task.
    fn body(&self) -> TokenStream {
        let mut function = self.task.function.clone();
        function.vis = syn::Visibility::Inherited;
        function.attrs.retain(|it| !is_for_callers(it) && as_lint_level(it).is_none());
        let inputs =
            self.task.parameters.iter().map(|it| syn::FnArg::Typed(without_helpers(it.input)));
        function.sig.inputs = inputs.collect();
        // The signature isn't free to follow these lints: it must own, and `async` picks the thread.
        quote! {
            enum __DurableTask {}

            #[allow(clippy::needless_pass_by_value, clippy::unnecessary_wraps)]
            #[allow(clippy::unused_async, clippy::missing_const_for_fn)]
            impl __DurableTask { #function }
        }
    }

    /// Serde's derives, on a private twin of the task type. Serde takes paths as strings, which
    /// would lose `$crate` and hygiene, so those strings name only local aliases.
    fn serde_fields(&self) -> TokenStream {
        let (ty, private) = (&self.ty, &self.private);
        let (mut aliases, mut bounded) = (TokenStream::new(), Vec::new());
        let fields: Vec<_> = self
            .task
            .arguments()
            .enumerate()
            .map(|(index, (name, parameter))| {
                let (name, ty, attributes) =
                    (generated(name), &parameter.input.ty, parameter.attributes("serde"));
                let bound = (!parameter.serde_has(&CUSTOM_SERDE)).then(|| {
                    let alias = format_ident!("__Argument{index}");
                    aliases.extend(quote!(type #alias = #ty;));
                    bounded.push(ty);
                    // With `for<..>`, a bound that is false isn't an error where it stands.
                    let serialize = format!("for<'__any> {alias}: __serde::Serialize");
                    let deserialize = format!("{alias}: __serde::Deserialize<'de>");
                    quote!(#[serde(bound(serialize = #serialize, deserialize = #deserialize))])
                });
                quote!(#bound #(#attributes)* #name: #ty)
            })
            .collect();
        // So that the function can itself be a task, with this one as an argument.
        let storable = self.options.on_failed.as_ref().map(|_| {
            quote! {
                impl __serde::Serialize for #ty
                where
                    #(for<'__any> #bounded: __serde::Serialize,)*
                {
                    fn serialize<__S: __serde::Serializer>(
                        &self,
                        __serializer: __S,
                    ) -> ::core::result::Result<__S::Ok, __S::Error> {
                        __Fields::serialize(self, __serializer)
                    }
                }

                impl<'de> __serde::Deserialize<'de> for #ty
                where
                    #(#bounded: __serde::Deserialize<'de>,)*
                {
                    fn deserialize<__D: __serde::Deserializer<'de>>(
                        __deserializer: __D,
                    ) -> ::core::result::Result<Self, __D::Error> {
                        __Fields::deserialize(__deserializer)
                    }
                }
            }
        });
        quote! {
            use #private::serde as __serde;
            #storable
            type __Task = #ty;
            #aliases

            #[derive(__serde::Serialize, __serde::Deserialize)]
            #[serde(crate = "__serde", remote = "__Task")]
            struct __Fields { #(#fields,)* }

            use #private::Underived as _;
            impl #private::Underived for __Fields {}
        }
    }

    /// Each type in the signature, with the trait that it must implement.
    fn requirements(&self) -> Vec<(TokenStream, Ident)> {
        let mut requirements = Vec::new();
        for parameter in &self.task.parameters {
            let ty = &parameter.input.ty;
            let mut require =
                |name| requirements.push((quote!(#ty), Ident::new(name, Span::call_site())));
            match parameter.role {
                Role::Argument(_) if parameter.serde_has(&CUSTOM_SERDE) => {
                    require("CustomArgument")
                }
                Role::Argument(_) => require("Argument"),
                Role::State => require("Shared"),
                Role::Context => require("IsContext"),
            }
            if parameter.is_key() {
                require("Key");
            }
        }
        requirements
    }

    fn definition(&self) -> TokenStream {
        let Self { ty, returned, private, .. } = self;
        let (types, traits): (Vec<_>, Vec<_>) = self.requirements().into_iter().unzip();
        let markers: Vec<_> = (0..types.len()).map(|index| format_ident!("__At{index}")).collect();
        let (options, subject, key, bind) =
            (self.options(), self.subject(), self.key(), self.bind());
        let states = self
            .task
            .parameters
            .iter()
            .filter(|it| matches!(it.role, Role::State))
            .map(|it| &it.input.ty);
        let pointers = std::iter::once(returned).chain(&types).map(pointer_to);
        let takes_context = self.task.parameters.iter().any(|it| matches!(it.role, Role::Context));
        // Not an argument of `__define`: the compiler would blame it for a bad return type.
        let on_error = self.options.on_error.as_ref().map(|path| {
            quote!(__defined.0.on_error = |__returned| #private::apply_on_error(__returned, #path);)
        });
        let on_failed = self.options.on_failed.as_ref().map(|path| {
            let apply = Ident::new("apply_on_failed", Span::call_site().located_at(path.span()));
            quote! {
                __defined.0.on_failed = ::core::option::Option::Some(|__task, __error, __supplies| {
                    #private::#apply((__task, __error, __supplies), #path)
                });
            }
        });
        let registration =
            on_failed.as_ref().map(|_| quote!(#private::inventory::submit!(&__DEFINED.2);));
        let after_failure = match on_failed {
            Some(_) => quote!(#private::Entry::after_failure_of::<#ty>()),
            None => quote!(#private::Entry::of::<#ty>()),
        };
        quote! {
            const fn __define<__AtReturn, #(#markers),*>(
                _: #private::At<__AtReturn>,
                #(_: #private::At<#markers>,)*
            ) -> (#private::Definition<#ty, #returned>, #private::Entry, #private::Entry)
            where
                #(for<'__any> #types: #private::#traits<#markers>,)*
                for<'__any> #returned: #private::Returned<__AtReturn>,
            {
                let __definition = #private::Definition {
                    options: #options,
                    arguments: #private::Codec::<#ty> {
                        check: |__task, __check| __Fields::serialize(__task, __check),
                        write: |__task, __writer| __Fields::serialize(__task, __writer),
                        read: |__reader| __Fields::deserialize(__reader),
                        subject: #subject,
                    },
                    write_output: <#returned as #private::Returned<__AtReturn>>::write,
                    read_output: <#returned as #private::Returned<__AtReturn>>::read,
                    key: #key,
                    states: || ::std::vec![#(#private::StateType::of::<#states>()),*],
                    takes_context: #takes_context,
                    bind: #bind,
                    on_error: |_| ::core::option::Option::None,
                    on_failed: ::core::option::Option::None,
                };
                (__definition, #private::Entry::of::<#ty>(), #after_failure)
            }

            use #private::at as __at;
            static __DEFINED: (#private::Definition<#ty, #returned>, #private::Entry, #private::Entry) = {
                let mut __defined = __define(#(#pointers),*);
                #on_error
                #on_failed
                __defined
            };

            #private::inventory::submit!(&__DEFINED.1);
            #registration
        }
    }

    fn options(&self) -> TokenStream {
        let on_failed = self.options.on_failed.as_ref().map(|_| {
            let flow = self.options.flow.of_on_failed();
            let options =
                self.options_of(&Options { flow, ..Options::default() }, ":on_failed", None);
            quote!(const { &#options })
        });
        self.options_of(self.options, "", on_failed)
    }

    /// `ending` goes on the task's name, and on each alias.
    fn options_of(
        &self,
        options: &Options,
        ending: &str,
        on_failed: Option<TokenStream>,
    ) -> TokenStream {
        let (private, name) = (&self.private, format!("{}{ending}", self.name));
        let aliases = self.options.aliases.iter().map(|alias| alias.value() + ending);
        let Options { max_attempts, backoff: (first, longest), timeout, flow, .. } = options;
        let (first, longest, timeout) =
            (millis(*first), millis(*longest), optional(timeout.map(millis)));
        let (flow, has_key, on_failed) =
            (flow.fields(private), self.task.has_key(), optional(on_failed));
        let at = self.task.function.sig.ident.span();
        let place = quote_spanned!(at=> file: ::core::file!(), line: ::core::line!());
        quote! {
            #private::Options {
                name: #name,
                aliases: &[#(#aliases),*],
                max_attempts: #max_attempts,
                backoff: (#first, #longest),
                timeout: #timeout,
                has_key: #has_key,
                on_failed: #on_failed,
                #flow,
                #place,
            }
        }
    }

    fn subject(&self) -> TokenStream {
        let private = &self.private;
        let names = self.task.arguments().map(|(name, _)| name.unraw().to_string());
        let flattened = self.task.arguments().find(|(_, it)| it.serde_has(&["flatten"]));
        let flattened =
            optional(flattened.map(|(name, _)| name.unraw().to_string()).map(|it| quote!(#it)));
        quote!(#private::Subject::Arguments { names: &[#(#names),*], flattened: #flattened })
    }

    fn key(&self) -> TokenStream {
        match self.task.arguments().find(|(_, it)| it.is_key()).map(|(name, _)| generated(name)) {
            Some(name) => {
                quote!(|__task| ::core::option::Option::Some(::std::string::ToString::to_string(&__task.#name)))
            }
            None => quote!(|_| ::core::option::Option::None),
        }
    }

    fn bind(&self) -> TokenStream {
        let (private, function) = (&self.private, &self.task.function.sig);
        let value = |Parameter { role, input }: &Parameter<'_>| {
            let ty = &input.ty;
            match role {
                Role::Argument(name) => {
                    let name = generated(name);
                    quote!(__task.#name)
                }
                Role::State => quote!(__supplies.state::<#ty>()?),
                Role::Context => quote!(__supplies.context::<#ty>()?),
            }
        };
        let values = self.task.parameters.iter().map(value);
        let locals: Vec<_> =
            (0..values.len()).map(|index| format_ident!("__value{index}")).collect();

        // A body that isn't `Send` is reported at this call, so it stands at the function's name.
        let ident = &function.ident;
        let call = quote_spanned!(ident.span()=> __DurableTask::#ident(#(#locals),*));
        let body = match function.asyncness {
            Some(_) => {
                let check = Ident::new(
                    "task_body_must_be_send",
                    Span::call_site().located_at(ident.span()),
                );
                quote_spanned!(function.ident.span()=> __Body::#check(#call))
            }
            None => quote!(__Body::blocking(move || #call)),
        };
        quote! {
            |__task, __supplies| {
                use #private::Body as __Body;
                #(let #locals = #values;)*
                ::core::result::Result::Ok(#body)
            }
        }
    }

    fn implementations(&self) -> TokenStream {
        let Self { ty, name, returned, private, .. } = self;
        let (krate, type_name) = (&self.options.krate, ty.to_string());
        quote! {
            // Through a parameter, because the return type may be less visible than the task.
            impl<__Return: #private::Shape> #krate::Task for #ty
            where
                for<'__any> #ty: ::core::marker::Send,
                #returned: #private::Same<This = __Return>,
            {
                const NAME: &'static str = #name;
                type Output = <__Return as #private::Shape>::Output;
                type Return = __Return;

                fn definition() -> &'static #private::Definition<Self, __Return> {
                    <#returned as #private::Same>::restate(&__DEFINED.0)
                }
            }

            impl ::core::fmt::Debug for #ty {
                fn fmt(&self, __formatter: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                    __formatter.debug_struct(#type_name).finish_non_exhaustive()
                }
            }
        }
    }
}

/// The same name, marked as generated, so that a lint on it fires only for the user's parameter.
fn generated(name: &Ident) -> Ident {
    let mut name = name.clone();
    name.set_span(Span::call_site().located_at(name.span()));
    name
}

/// An expression that covers the same source as the type, for an error to be reported on.
fn pointer_to(ty: &TokenStream) -> TokenStream {
    let spans: Vec<_> = ty.clone().into_iter().map(|token| token.span()).collect();
    let [first, last] = [spans.first(), spans.last()].map(|it| *it.unwrap_or(&Span::call_site()));
    let (start, end) = (quote_spanned!(first=> __at::<), quote_spanned!(last=> >()));
    quote!(#start #ty #end)
}

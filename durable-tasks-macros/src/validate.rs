//! The mistakes that show in the tokens alone. Those that need types are left to trait bounds.

use quote::ToTokens;
use syn::visit::{self, Visit};
use syn::{Error, Ident, Lifetime, Meta, Path, Result, ReturnType, Safety, Signature, Type};

use crate::options::{Options, check_name};
use crate::parse::{Parameter, Role, TaskFn, is_marker};

/// Types that are surely neither `()` nor an alias of `Result`.
const NEVER_A_RESULT: [&str; 19] = [
    "bool", "char", "f32", "f64", "i8", "i16", "i32", "i64", "i128", "isize", "u8", "u16", "u32",
    "u64", "u128", "usize", "String", "Option", "Vec",
];

pub(crate) fn check(task: &TaskFn<'_>, options: &Options) -> Result<()> {
    let signature = &task.function.sig;
    check_qualifiers(signature)?;
    for parameter in &task.parameters {
        check_attributes(parameter)?;
        let place = match parameter.role {
            Role::Argument(_) => Place::Argument,
            Role::State => Place::State,
            Role::Context => Place::Context,
        };
        check_type(&parameter.input.ty, place, task)?;
    }
    let mut keys = task.parameters.iter().flat_map(|parameter| parameter.attributes("key"));
    if let Some(second) = keys.nth(1) {
        return refuse(
            second,
            "a task has one `#[key]`; remove this one, or combine the two values in one type",
        );
    }
    check_return(task, options)?;
    check_names(task, options)
}

fn refuse(tokens: impl ToTokens, message: &str) -> Result<()> {
    Err(Error::new_spanned(tokens, message))
}

fn check_qualifiers(signature: &Signature) -> Result<()> {
    let generics = &signature.generics;
    if generics.lifetimes().next().is_some() {
        refuse(
            generics,
            "a task outlives its caller, so it can't borrow; remove the lifetime and take owned values",
        )
    } else if !generics.params.is_empty() {
        refuse(
            generics,
            "a task can't be generic, because a replay knows only its name; write concrete types",
        )
    } else if let Some(clause) = &generics.where_clause {
        refuse(clause, "a task can't have a `where` clause; remove it")
    } else if let Some(keyword) = &signature.constness {
        refuse(keyword, "a task can't be `const`; remove it")
    } else if let Safety::Unsafe(keyword) = &signature.safety {
        refuse(
            keyword,
            "a task can't be `unsafe`, because nobody vouches for a replay; use an `unsafe` block inside",
        )
    } else if let Some(abi) = &signature.abi {
        refuse(abi, "a task can't be `extern`; remove it")
    } else {
        Ok(())
    }
}

fn check_attributes(parameter: &Parameter<'_>) -> Result<()> {
    let markers: Vec<_> = parameter.input.attrs.iter().filter(|it| is_marker(it)).collect();
    if let Some(marker) = markers.iter().find(|it| !matches!(it.meta, Meta::Path(_))) {
        let name = marker.path().to_token_stream();
        return refuse(marker, &format!("this attribute takes no value; write `#[{name}]`"));
    }
    if let Some(second) = markers.get(1) {
        return refuse(
            second,
            "a parameter is one of `#[key]`, `#[state]` and `#[context]`; remove one",
        );
    }
    match (parameter.attributes("serde").next(), &parameter.role) {
        (Some(serde), Role::State | Role::Context) => refuse(
            serde,
            "this parameter isn't stored, so `#[serde]` has no meaning here; remove it",
        ),
        _ => Ok(()),
    }
}

fn check_return(task: &TaskFn<'_>, options: &Options) -> Result<()> {
    let returned = match &task.function.sig.output {
        ReturnType::Type(_, returned) if !is_unit(returned) => returned,
        _ => {
            return options.on_error.as_ref().map_or(Ok(()), |path| {
                refuse(path, "this task returns no error for `on_error` to see; return a `Result`, or remove it")
            });
        }
    };
    let is_plain_value = match &**returned {
        Type::Path(it) => it
            .path
            .segments
            .first()
            .is_some_and(|it| NEVER_A_RESULT.iter().any(|name| it.ident == name)),
        Type::Tuple(_) | Type::Array(_) | Type::Never(_) => true,
        _ => false,
    };
    if is_plain_value {
        return refuse(
            returned,
            "a task returns `()` or a `Result`; write `Result<T, E>` with this type as `T`",
        );
    }
    check_type(returned, Place::Return, task)
}

fn is_unit(ty: &Type) -> bool {
    matches!(ty, Type::Tuple(tuple) if tuple.elems.is_empty())
}

fn check_names(task: &TaskFn<'_>, options: &Options) -> Result<()> {
    let name = task.name(options);
    check_name(&name, &task.function.sig.ident)?;
    let mut names = vec![name];
    for alias in &options.aliases {
        if names.contains(&alias.value()) {
            return refuse(alias, "the task has this name already; remove the alias");
        }
        names.push(alias.value());
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Argument,
    State,
    Context,
    Return,
}

fn check_type(ty: &Type, place: Place, task: &TaskFn<'_>) -> Result<()> {
    let mut check = TypeCheck { place, task_type: task.type_name(), verdict: Ok(()) };
    check.visit_type(ty);
    check.verdict
}

struct TypeCheck {
    place: Place,
    task_type: Ident,
    verdict: Result<()>,
}

impl TypeCheck {
    fn refuse(&mut self, tokens: impl ToTokens, message: &str) {
        if self.verdict.is_ok() {
            self.verdict = refuse(tokens, message);
        }
    }

    fn refuse_borrow(&mut self, tokens: impl ToTokens) {
        let message = match self.place {
            Place::Argument => {
                "a task's arguments are stored, so they can't borrow; \
                write an owned type, such as `String` for `&str` or `Vec<T>` for `&[T]`"
            }
            Place::State => {
                "each run gets its own clone of the state; write the type without a borrow"
            }
            Place::Context => "the context is passed by value; write `Context`",
            Place::Return => {
                "a task's result outlives its run, so it can't borrow; write an owned type"
            }
        };
        self.refuse(tokens, message);
    }
}

impl Visit<'_> for TypeCheck {
    fn visit_type(&mut self, ty: &Type) {
        match ty {
            // Serde can't read even a `&'static str` back, but one can be state or an error.
            Type::Reference(it) if it.lifetime.is_none() || self.place == Place::Argument => {
                self.refuse_borrow(ty);
            }
            Type::ImplTrait(_) => {
                self.refuse(ty, "a task can't use `impl Trait`, because a replay must name the type; write a concrete one");
            }
            // What these borrow is the business of their own calls.
            Type::FnPtr(_) | Type::TraitObject(_) => {}
            _ => visit::visit_type(self, ty),
        }
    }

    fn visit_path(&mut self, path: &Path) {
        let is = |name: &str| path.segments.last().is_some_and(|it| it.ident == name);
        if path.is_ident(&self.task_type) {
            let message = format!(
                "the attribute defines a `{}` of its own for this function; rename the function or the type",
                self.task_type
            );
            self.refuse(path, &message);
        } else if path.segments.first().is_some_and(|it| it.ident == "Self") {
            self.refuse(
                path,
                "a task is a free function; move it out of the `impl`, and name the type",
            );
        } else if is("Rc") {
            self.refuse(
                path,
                "a task moves between threads, and an `Rc` can't; write the type itself, or `Arc`",
            );
        }
        visit::visit_path(self, path);
    }

    fn visit_lifetime(&mut self, lifetime: &Lifetime) {
        if lifetime.ident != "static" {
            self.refuse_borrow(lifetime);
        }
    }
}

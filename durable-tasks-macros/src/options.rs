//! The options between the attribute's parentheses.

use proc_macro2::{TokenStream, TokenTree};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::spanned::Spanned;
use syn::{
    Error, Expr, ExprLit, ExprPath, ExprUnary, Ident, Lit, LitStr, Path, Result, Token, UnOp,
    parse_quote,
};

use crate::flow::{self, Flow};
use crate::{duration, schedule};

/// Each option, with how it is written.
const OPTIONS: [(&str, &str); 16] = [
    ("name", r#"name = "orders.receipt""#),
    ("aliases", r#"aliases = ["old_name"]"#),
    ("max_attempts", "max_attempts = 3"),
    ("backoff", r#"backoff = "1s..6h""#),
    ("timeout", r#"timeout = "30s""#),
    ("on_error", "on_error = name_of_a_function"),
    ("on_failed", "on_failed = name_of_a_function"),
    ("priority", "priority = 5"),
    ("queue", r#"queue = "video""#),
    ("unique", r#"unique = "24h""#),
    ("ordered", r#"ordered = "skip_failed""#),
    ("concurrency", "concurrency = 4"),
    ("rate", r#"rate = "100/s""#),
    ("cron", r#"cron = "0 3 * * *""#),
    ("timezone", r#"timezone = "Asia/Shanghai""#),
    ("crate", "crate = path::to::durable_tasks"),
];

const MAX_NAME_BYTES: usize = 200;
const HOUR: u64 = 3_600_000;

/// Durations are in milliseconds.
pub(crate) struct Options {
    pub name: Option<LitStr>,
    pub aliases: Vec<LitStr>,
    pub max_attempts: u32,
    pub backoff: (u64, u64),
    pub timeout: Option<u64>,
    pub on_error: Option<ExprPath>,
    pub on_failed: Option<ExprPath>,
    pub flow: Flow,
    pub krate: Path,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            name: None,
            aliases: Vec::new(),
            max_attempts: 30,
            backoff: (1000, 6 * HOUR),
            timeout: Some(HOUR),
            on_error: None,
            on_failed: None,
            flow: Flow::default(),
            krate: parse_quote!(::durable_tasks),
        }
    }
}

impl Options {
    /// Reads on after an error, because a later `crate = ..` is needed to report it cleanly.
    pub fn parse(tokens: TokenStream) -> (Self, Option<Error>) {
        let mut options = Self::default();
        let mut first_error = None;
        let mut seen = Vec::new();
        let read_all = |input: ParseStream<'_>| {
            while !input.is_empty() {
                if let Err(error) = options.read_one(input, &mut seen) {
                    first_error.get_or_insert(error);
                    while !input.is_empty() && !input.peek(Token![,]) {
                        input.parse::<TokenTree>()?;
                    }
                }
                input.parse::<Option<Token![,]>>()?;
            }
            Ok(())
        };
        let unread = read_all.parse2(tokens).err();
        (options, first_error.or(unread))
    }

    fn read_one(&mut self, input: ParseStream<'_>, seen: &mut Vec<Ident>) -> Result<()> {
        let key = input.call(Ident::parse_any).map_err(|error| {
            Error::new(error.span(), format!("expected an option, such as `{}`", OPTIONS[0].1))
        })?;
        let Some(&(option, example)) = OPTIONS.iter().find(|(name, _)| key == name) else {
            let known = OPTIONS.map(|(name, _)| format!("`{name}`")).join(", ");
            return Err(Error::new(
                key.span(),
                format!("unknown option `{key}`; the options are {known}"),
            ));
        };
        if seen.contains(&key) {
            return Err(Error::new(key.span(), format!("`{key}` is given twice; remove one")));
        }
        seen.push(key.clone());

        let at = key.span();
        match option {
            "unique" | "ordered" if input.peek(Token![=]) => {}
            "unique" => {
                self.flow.unique = Some((at, None));
                return end_of_option(input);
            }
            "ordered" => {
                self.flow.ordered = Some((at, false));
                return end_of_option(input);
            }
            _ => {}
        }

        let value = input.parse::<Token![=]>().and_then(|_| input.parse::<Expr>());
        let value = value.map_err(|_| {
            Error::new(key.span(), format!("`{key}` needs a value; write `{example}`"))
        })?;
        let wrong_form =
            |value: &Expr| Error::new_spanned(value, format!("write it like `{example}`"));
        let text = |value: &Expr| match ungrouped(value) {
            Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => Ok(text.clone()),
            other => Err(wrong_form(other)),
        };
        match (option, ungrouped(&value)) {
            ("name", value) => self.name = Some(task_name(text(value)?)?),
            ("aliases", Expr::Array(list)) => {
                let aliases = list.elems.iter().map(|alias| task_name(text(alias)?));
                self.aliases = aliases.collect::<Result<_>>()?;
            }
            ("max_attempts", Expr::Lit(ExprLit { lit: Lit::Int(number), .. })) => {
                self.max_attempts =
                    number.base10_parse().ok().filter(|&it| it > 0).ok_or_else(|| {
                        let message =
                            "`max_attempts` counts the first run too; write 1 to 4294967295";
                        Error::new(number.span(), message)
                    })?;
            }
            ("backoff", value) => self.backoff = read_text(&text(value)?, backoff)?,
            ("timeout", value) => self.timeout = read_text(&text(value)?, timeout)?,
            ("on_error", Expr::Path(path)) => self.on_error = Some(path.clone()),
            ("on_failed", Expr::Path(path)) => self.on_failed = Some(path.clone()),
            ("priority", value) => {
                let number = whole_number(value).ok_or_else(|| wrong_form(value))?;
                let out_of_range =
                    |_| Error::new_spanned(value, "a priority is an `i8`; write -128 to 127");
                self.flow.priority = number.try_into().map_err(out_of_range)?;
            }
            ("concurrency", value) => {
                let number = whole_number(value).ok_or_else(|| wrong_form(value))?;
                let most = number.try_into().ok().filter(|&most| most > 0).ok_or_else(|| {
                    Error::new_spanned(value, "write 1 to 4294967295; to stop a task, pause it")
                })?;
                self.flow.concurrency = Some((at, most));
            }
            ("queue", value) => self.flow.queue = Some(read_text(&text(value)?, flow::queue)?),
            ("unique", Expr::Lit(ExprLit { lit: Lit::Str(text), .. })) => {
                self.flow.unique = Some((at, Some(read_text(text, flow::hold)?)));
            }
            ("ordered", Expr::Lit(ExprLit { lit: Lit::Str(text), .. })) => {
                self.flow.ordered = Some((at, read_text(text, flow::skips_failed)?));
            }
            ("unique" | "ordered", value) => {
                return Err(Error::new_spanned(
                    value,
                    format!("write `{key}` alone, or `{example}`"),
                ));
            }
            ("rate", value) => self.flow.rate = Some(read_text(&text(value)?, flow::rate)?),
            ("cron", value) => {
                self.flow.cron = Some((at, read_text(&text(value)?, schedule::cron)?))
            }
            ("timezone", value) => {
                self.flow.timezone = Some((at, read_text(&text(value)?, schedule::timezone)?));
            }
            ("crate", Expr::Path(path)) => self.krate = path.path.clone(),
            (_, value) => return Err(wrong_form(value)),
        }
        end_of_option(input)
    }
}

fn end_of_option(input: ParseStream<'_>) -> Result<()> {
    if !input.is_empty() && !input.peek(Token![,]) {
        return Err(input.error("put a comma between options"));
    }
    Ok(())
}

fn whole_number(value: &Expr) -> Option<i128> {
    match ungrouped(value) {
        Expr::Lit(ExprLit { lit: Lit::Int(number), .. }) => number.base10_parse().ok(),
        Expr::Unary(ExprUnary { op: UnOp::Neg(_), expr, .. }) => whole_number(expr).map(|it| -it),
        _ => None,
    }
}

/// A `macro_rules!` fragment comes wrapped in an invisible group.
fn ungrouped(value: &Expr) -> &Expr {
    if let Expr::Group(group) = value { ungrouped(&group.expr) } else { value }
}

fn read_text<T>(text: &LitStr, read: fn(&str) -> std::result::Result<T, String>) -> Result<T> {
    read(&text.value()).map_err(|problem| Error::new_spanned(text, problem))
}

fn task_name(name: LitStr) -> Result<LitStr> {
    check_name(&name.value(), &name).map(|()| name)
}

pub(crate) fn check_name(name: &str, at: &impl Spanned) -> Result<()> {
    let problem = if name.is_empty() || name.len() > MAX_NAME_BYTES {
        format!(
            "a task's name takes 1 to {MAX_NAME_BYTES} bytes; write one like `{}`",
            OPTIONS[0].1
        )
    } else if name.contains(char::is_control) || name.trim() != name {
        "this name has a control character, or a space at one end; remove it".to_owned()
    } else {
        return Ok(());
    };
    Err(Error::new(at.span(), problem))
}

fn backoff(text: &str) -> std::result::Result<(u64, u64), String> {
    let Some((first, longest)) = text.split_once("..") else {
        return duration::millis(text).map(|fixed| (fixed, fixed));
    };
    match (duration::millis(first)?, duration::millis(longest.trim_start_matches('='))?) {
        (0, 1..) => {
            Err("a wait of zero never grows by doubling; start from \"1ms\" or more".into())
        }
        (first, longest) if first > longest => {
            Err("the first wait is longer than the longest; write the shorter one first".into())
        }
        range => Ok(range),
    }
}

fn timeout(text: &str) -> std::result::Result<Option<u64>, String> {
    if text.trim().eq_ignore_ascii_case("none") {
        return Ok(None);
    }
    match duration::millis(text)? {
        0 => Err("no task can finish in no time; for no limit, write `timeout = \"none\"`".into()),
        millis => Ok(Some(millis)),
    }
}

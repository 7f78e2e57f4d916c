//! The options that decide when a task may start: their values, their conflicts and their code.

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::{Error, Result};

use crate::duration;
use crate::parse::TaskFn;

const MAX_QUEUE_BYTES: usize = 200;

/// Durations are in milliseconds. A span is that of the option's name.
#[derive(Default, Clone)]
pub(crate) struct Flow {
    pub priority: i8,
    pub queue: Option<String>,
    pub unique: Option<(Span, Option<u64>)>,
    /// With whether it skips failed tasks.
    pub ordered: Option<(Span, bool)>,
    pub concurrency: Option<(Span, u32)>,
    pub rate: Option<(u32, u64)>,
    pub cron: Option<(Span, String)>,
    pub timezone: Option<(Span, &'static str)>,
}

impl Flow {
    pub fn check(&self, task: &TaskFn<'_>) -> Result<()> {
        let refuse = |span: Span, message: &str| Err(Error::new(span, message));
        let rule =
            self.unique.map(|it| (it.0, "unique")).or(self.ordered.map(|it| (it.0, "ordered")));
        if let (Some(_), Some((span, _))) = (self.unique, self.ordered) {
            let message = "`unique` allows one unfinished task per key, so there is nothing for \
                           `ordered` to put in order; keep one of them";
            return refuse(span, message);
        }
        if self.cron.is_some() {
            if let Some(span) = rule.map(|it| it.0).or(self.concurrency.map(|it| it.0)) {
                return refuse(
                    span,
                    "the runs of a `cron` task never overlap as it is; remove this",
                );
            }
            if let Some((_, argument)) = task.arguments().next() {
                let message = "a tick has no arguments to give a `cron` task; remove this one, or \
                               mark it `#[state]`";
                return Err(Error::new_spanned(&argument.input.pat, message));
            }
        } else if let Some((span, _)) = self.timezone {
            return refuse(span, "`timezone` is for a `cron` schedule; add one, or remove this");
        }
        match rule {
            Some((span, name)) if !task.has_key() => refuse(
                span,
                &format!(
                    "`{name}` goes by a key; put `#[key]` on the parameter that identifies the work"
                ),
            ),
            _ => Ok(()),
        }
    }

    /// Those that the task which calls `on_failed` shares.
    pub fn of_on_failed(&self) -> Self {
        Self { priority: self.priority, queue: self.queue.clone(), ..Self::default() }
    }

    /// Their fields of the runtime's `Options`.
    pub fn fields(&self, private: &TokenStream) -> TokenStream {
        let (priority, queue) = (self.priority, self.queue.as_deref().unwrap_or("default"));
        let key_rule = optional(match (self.unique, self.ordered, &self.cron) {
            (Some(_), ..) => Some(quote!(#private::KeyRule::Unique)),
            (_, Some((_, false)), _) => Some(quote!(#private::KeyRule::Ordered)),
            (_, Some(_), _) | (.., Some(_)) => Some(quote!(#private::KeyRule::OrderedSkipFailed)),
            _ => None,
        });
        let unique_for = optional(self.unique.and_then(|it| it.1).map(millis));
        let concurrency = optional(self.concurrency.map(|(_, most)| quote!(#most)));
        let rate = optional(self.rate.map(|(starts, period)| {
            let period = millis(period);
            quote!((#starts, #period))
        }));
        let zone = self.timezone.map_or("UTC", |it| it.1);
        let cron = optional(self.cron.as_ref().map(|(_, text)| quote!((#text, #zone))));
        quote! {
            priority: #priority,
            queue: #queue,
            key_rule: #key_rule,
            unique_for: #unique_for,
            concurrency: #concurrency,
            rate: #rate,
            cron: #cron
        }
    }
}

pub(crate) fn optional(value: Option<TokenStream>) -> TokenStream {
    value.map_or(
        quote!(::core::option::Option::None),
        |it| quote!(::core::option::Option::Some(#it)),
    )
}

pub(crate) fn millis(millis: u64) -> TokenStream {
    quote!(::core::time::Duration::from_millis(#millis))
}

pub(crate) fn queue(text: &str) -> std::result::Result<String, String> {
    if text.is_empty()
        || text.len() > MAX_QUEUE_BYTES
        || text.contains(char::is_control)
        || text.trim() != text
    {
        return Err(format!(
            "a queue's name takes 1 to {MAX_QUEUE_BYTES} bytes, with no control character and no \
             space at an end; write one like \"video\""
        ));
    }
    Ok(text.to_owned())
}

pub(crate) fn hold(text: &str) -> std::result::Result<u64, String> {
    match duration::millis(text)? {
        0 => Err("to hold a key only until its task ends, write `unique` with no value".into()),
        millis => Ok(millis),
    }
}

pub(crate) fn skips_failed(text: &str) -> std::result::Result<bool, String> {
    match text.trim().eq_ignore_ascii_case("skip_failed") {
        true => Ok(true),
        false => Err("write `ordered`, or `ordered = \"skip_failed\"` to pass failed tasks".into()),
    }
}

pub(crate) fn rate(text: &str) -> std::result::Result<(u32, u64), String> {
    let wrong = || {
        format!(
            "`{text}` is not a rate; write a whole number above 0, a slash and a duration, such as \
             \"100/s\" or \"5/10m\""
        )
    };
    let (starts, period) = text.split_once('/').ok_or_else(wrong)?;
    let starts = starts.trim().parse().ok().filter(|&starts| starts > 0).ok_or_else(wrong)?;
    let one = if period.trim_start().starts_with(|c: char| c.is_ascii_digit()) { "" } else { "1" };
    let period = duration::millis(&format!("{one}{period}")).ok().filter(|&it| it > 0);
    Ok((starts, period.ok_or_else(wrong)?))
}

#[cfg(test)]
mod tests {
    use super::rate;

    #[test]
    fn a_rate_is_read_however_it_is_spaced_or_cased() {
        let read = ["100/s", " 100 / S ", "5/10m", "1/d", "3/250ms"].map(|it| rate(it).unwrap());
        assert_eq!(read, [(100, 1000), (100, 1000), (5, 600_000), (1, 86_400_000), (3, 250)]);
        for text in ["", "100", "/s", "0/s", "1/0s", "1.5/s", "-1/s", "1/", "1/M", "1/sec", "1/s/s"]
        {
            assert!(rate(text).is_err(), "{text}");
        }
    }
}

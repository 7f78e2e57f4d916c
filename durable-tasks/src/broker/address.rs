//! What the brokers' URLs have in common: `scheme://user:password@host,host/topic?setting=value`.

use std::time::Duration;

use percent_encoding::percent_decode_str;

use super::Topic;
use crate::record::TaskId;
use crate::store::StoreError;

/// What differs between the brokers.
pub(super) struct Grammar {
    pub scheme: &'static str,
    pub default_port: u16,
    /// What a topic's name may have beside letters and digits.
    pub punctuation: &'static str,
    pub longest_topic: usize,
}

#[derive(Clone)]
pub(super) struct Address {
    scheme: &'static str,
    pub credentials: Option<(String, String)>,
    /// Each with its port.
    pub hosts: Vec<String>,
    pub topic: String,
    pub dead_letter_topic: Option<String>,
    pub group: Option<String>,
    /// The other settings, with their names in lower case.
    pub settings: Vec<(String, String)>,
}

impl Address {
    pub fn parse(url: &str, grammar: &Grammar) -> Result<Self, StoreError> {
        Self::try_parse(url, grammar).map_err(|problem| {
            let Grammar { scheme, default_port: port, .. } = grammar;
            StoreError::misconfigured(format!(
                "the {scheme} URL {problem}; write it like \
                 {scheme}://user:password@host:{port},host:{port}/topic?group=name, and \
                 percent-encode any / ? # & or % in a password"
            ))
        })
    }

    fn try_parse(url: &str, grammar: &Grammar) -> Result<Self, String> {
        let (_, rest) = url.split_once("://").ok_or("has no ://")?;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, topic) = rest.split_once('/').unwrap_or((rest, ""));
        let (credentials, hosts) = match authority.rsplit_once('@') {
            Some((credentials, hosts)) => {
                let (user, password) =
                    credentials.split_once(':').ok_or("has a user but no password")?;
                (Some((decoded(user)?, decoded(password)?)), hosts)
            }
            None => (None, authority),
        };
        // RocketMQ's own tools part hosts with semicolons.
        let hosts =
            hosts.split([',', ';']).map(|host| with_port(host.trim(), grammar.default_port));
        let hosts = hosts.collect::<Option<_>>().ok_or("has a missing or malformed host")?;

        let mut settings: Vec<(String, String)> = Vec::new();
        for setting in query.split('&').filter(|setting| !setting.is_empty()) {
            let (name, value) = setting.split_once('=').ok_or("has a setting with no value")?;
            let name = name.trim().to_ascii_lowercase();
            if !is_a_name(&name, "._", 100) {
                return Err("has a setting with a malformed name".to_owned());
            }
            if settings.iter().any(|(other, _)| *other == name) {
                return Err(format!("has {name} twice"));
            }
            settings.push((name, decoded(value)?));
        }
        let mut take = |wanted: &str| {
            let index = settings.iter().position(|(name, _)| name == wanted)?;
            Some(settings.remove(index).1)
        };
        let (group, dead_letter_topic) = (take("group"), take("dead_letter_topic"));
        let topic = decoded(topic.trim_end_matches('/'))?;

        let Grammar { scheme, punctuation, longest_topic, .. } = *grammar;
        if topic.is_empty() {
            return Err("names no topic".to_owned());
        }
        if ![&topic]
            .into_iter()
            .chain(&dead_letter_topic)
            .all(|it| is_a_name(it, punctuation, longest_topic))
        {
            return Err(format!(
                "has a topic that isn't 1 to {longest_topic} letters, digits and {punctuation}"
            ));
        }
        if dead_letter_topic.as_ref() == Some(&topic) {
            return Err("has its own topic as the dead_letter_topic".to_owned());
        }
        if group.as_ref().is_some_and(|group| group.trim().is_empty()) {
            return Err("has an empty group".to_owned());
        }
        Ok(Self { scheme, credentials, hosts, topic, dead_letter_topic, group, settings })
    }

    pub fn label(&self) -> String {
        format!("{}://{}/{}", self.scheme, self.hosts.join(","), self.topic)
    }

    pub fn name_of(&self, topic: Topic) -> Result<&str, StoreError> {
        let none = || StoreError::misconfigured("it has no dead_letter_topic; add one to its URL");
        match topic {
            Topic::Tasks => Ok(&self.topic),
            Topic::DeadLetters => self.dead_letter_topic.as_deref().ok_or_else(none),
        }
    }

    /// The default has the topic in it, because RocketMQ needs a group's members to read the same
    /// topics. It keeps to what both brokers allow, and must never change: a new group starts over.
    pub fn group_for(&self, namespace: &str) -> String {
        let topic = &self.topic;
        let plain = match namespace {
            "default" => format!("durable-tasks-{topic}"),
            _ => format!("durable-tasks-{topic}--{namespace}"),
        };
        let hashed = || TaskId::derived(format!("{topic}\0{namespace}").as_bytes());
        match &self.group {
            Some(group) => group.clone(),
            None if is_a_name(&plain, "-_", LONGEST_GROUP) => plain,
            None => format!("durable-tasks-{}", hashed()),
        }
    }
}

/// RocketMQ's limit. Kafka's is higher.
pub(super) const LONGEST_GROUP: usize = 120;

/// A little less than the runtime's deadline, so that the client's own error is the one reported.
/// The bounds are those of RocketMQ's client.
pub(super) fn client_timeout(deadline: Duration) -> Duration {
    deadline.mul_f32(0.9).clamp(Duration::from_millis(100), Duration::from_secs(300))
}

pub(super) fn is_a_name(text: &str, punctuation: &str, longest: usize) -> bool {
    (1..=longest).contains(&text.len())
        && text.chars().all(|it| it.is_ascii_alphanumeric() || punctuation.contains(it))
}

fn decoded(text: &str) -> Result<String, &'static str> {
    let text = percent_decode_str(text).decode_utf8().ok().filter(|text| !text.contains('\0'));
    text.map(String::from).ok_or("has a percent-encoded part that isn't text")
}

fn with_port(host: &str, default_port: u16) -> Option<String> {
    let url =
        url::Url::parse(&format!("tcp://{host}")).ok().filter(|it| it.fragment().is_none())?;
    Some(format!("{}:{}", url.host_str()?, url.port().unwrap_or(default_port)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const GRAMMAR: Grammar =
        Grammar { scheme: "queue", default_port: 7, punctuation: "-_.", longest_topic: 249 };

    #[test]
    fn every_part_is_read() {
        let url =
            "Queue://k%69m:a+b@c%2F@one, two:8;[::1]/tasks/?Group=g&a.b=1+%26&dead_letter_topic=d&";
        let address = Address::parse(url, &GRAMMAR).unwrap();
        assert_eq!(address.label(), "queue://one:7,two:8,[::1]:7/tasks");
        assert_eq!(address.credentials, Some(("kim".into(), "a+b@c/".into())));
        assert_eq!(address.settings, [("a.b".into(), "1+&".into())]);
        assert_eq!(address.name_of(Topic::DeadLetters).unwrap(), "d");
        assert_eq!(address.group_for("shop"), "g");
    }

    #[test]
    fn each_namespace_has_a_group_that_both_brokers_allow() {
        let address = Address::parse("queue://host/tasks", &GRAMMAR).unwrap();
        assert_eq!(address.group_for("default"), "durable-tasks-tasks");
        assert_eq!(address.group_for("shop"), "durable-tasks-tasks--shop");
        assert_eq!(address.group_for("商店"), "durable-tasks-7f796d9f-c94e-571d-929e-216c02193b33");
        assert!(is_a_name(&address.group_for(&"a".repeat(128)), "-_", LONGEST_GROUP));
    }

    #[test]
    fn a_mistake_is_named_without_the_password() {
        for (rest, problem) in [
            ("kim:hunter2@host", "names no topic"),
            ("kim:hunter2@/tasks", "malformed host"),
            ("kim:hunter2@host:port/tasks", "malformed host"),
            ("kim:hunter2/x@host/tasks", "malformed host"),
            ("kim:1/hunter2@host/tasks", "a topic that isn't"),
            ("kim:1?hunter2@host/tasks?a=b", "malformed name"),
            ("hunter2@host/tasks", "no password"),
            ("kim:hunter2%00@host/tasks", "isn't text"),
            ("host/tasks?hunter2", "no value"),
            ("host/tasks?a=hunter2&A=b", "has a twice"),
            ("host/tasks?group=", "empty group"),
            ("host/tasks?dead_letter_topic=tasks", "its own topic"),
        ] {
            let error = Address::parse(&format!("queue://{rest}"), &GRAMMAR).err().unwrap();
            let error = error.to_string();
            assert!(error.contains(problem) && !error.contains("hunter2"), "{rest}: {error}");
        }
    }
}

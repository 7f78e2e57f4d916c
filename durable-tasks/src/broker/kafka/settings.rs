//! From a URL to librdkafka's settings.

use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;

use crate::broker::address::Address;
use crate::store::StoreError;

/// A setting that a promise rests on, under each of its names.
struct Fixed {
    names: &'static [&'static str],
    /// The ways to write the one value that it may have. With none, it can't be given at all.
    values: &'static [&'static str],
    why: &'static str,
}

const YES: &[&str] = &["true", "t", "1"];
const NO: &[&str] = &["false", "f", "0"];

const FIXED: &[Fixed] = &[
    Fixed {
        names: &["acks", "request.required.acks"],
        values: &["all", "-1"],
        why: "an accepted task would be lost with its partition's leader",
    },
    Fixed { names: &["enable.idempotence"], values: YES, why: "a resent task would run twice" },
    Fixed {
        names: &["enable.auto.commit", "auto.commit.enable"],
        values: NO,
        why: "a task would be acknowledged before it is stored",
    },
    Fixed {
        names: &["auto.offset.reset"],
        values: &["earliest", "smallest", "beginning"],
        why: "tasks that were sent before the group existed would be skipped",
    },
    Fixed {
        names: &["isolation.level"],
        values: &["read_committed"],
        why: "tasks of aborted transactions would run",
    },
    Fixed {
        names: &["allow.auto.create.topics"],
        values: NO,
        why: "a mistyped topic would take tasks that no node reads",
    },
    Fixed {
        names: &["delivery.report.only.error"],
        values: NO,
        why: "submit would never hear that a task was taken",
    },
    Fixed { names: &["enable.partition.eof"], values: NO, why: "it would be taken for an error" },
    Fixed { names: &["transactional.id"], values: &[], why: "no send would ever be committed" },
    Fixed {
        names: &["message.timeout.ms", "delivery.timeout.ms"],
        values: &[],
        why: "store_timeout is how long a send may take",
    },
    Fixed {
        names: &["bootstrap.servers", "metadata.broker.list"],
        values: &[],
        why: "the hosts come before the topic",
    },
    Fixed { names: &["group.id"], values: &[], why: "it is written as group=" },
];

/// What differs from librdkafka's defaults, and that the URL may change.
const DEFAULTS: &[(&[&str], &str)] = &[
    (&["client.id"], "durable-tasks"),
    // Sends come in batches already.
    (&["linger.ms", "queue.buffering.max.ms"], "0"),
    (&["reconnect.backoff.max.ms"], "1000"),
    // A commit blocks the consumer until this has passed for each of its tries. The default is a minute.
    (&["socket.timeout.ms"], "10000"),
    // What is fetched ahead, where the default is 64 MB.
    (&["queued.max.messages.kbytes"], "4096"),
    (&["queued.min.messages"], "5000"),
    (&["fetch.queue.backoff.ms"], "10"),
];

/// So that a dead node's partitions move within 15 s. Under the newer protocol, the server decides.
const CLASSIC_GROUP_DEFAULTS: &[(&[&str], &str)] =
    &[(&["session.timeout.ms"], "10000"), (&["heartbeat.interval.ms"], "1000")];

#[derive(Clone)]
pub(super) struct Settings(ClientConfig);

impl Settings {
    pub fn new(address: &Address) -> Result<Self, StoreError> {
        let mut config = ClientConfig::new();
        let mut is_tls = false;
        for (name, value) in &address.settings {
            // librdkafka takes a topic's settings with this prefix too.
            let plain = name.strip_prefix("topic.").unwrap_or(name);
            let is =
                |values: &[&str]| values.iter().any(|it| it.eq_ignore_ascii_case(value.trim()));
            match FIXED.iter().find(|fixed| fixed.names.contains(&plain)) {
                Some(fixed) if is(fixed.values) => {}
                Some(Fixed { why, .. }) => return Err(refusal(name, why)),
                None if name == "tls" && (is(YES) || is(NO)) => is_tls = is(YES),
                None if name == "tls" => return Err(refusal(name, "it must be true or false")),
                None => drop(config.set(name, value)),
            }
        }

        let protocol = config.get("security.protocol").map(str::to_ascii_lowercase);
        if is_tls && protocol.as_ref().is_some_and(|it| !it.ends_with("ssl")) {
            return Err(refusal("security.protocol", "it contradicts tls=true"));
        }
        let has_user = address.credentials.is_some() || config.get("sasl.username").is_some();
        if has_user && protocol.as_ref().is_some_and(|it| !it.starts_with("sasl")) {
            return Err(refusal("security.protocol", "the user and the password would go unused"));
        }
        // Nobody who names a certificate means to go without TLS.
        is_tls |= address.settings.iter().any(|(name, _)| name.starts_with("ssl."));
        let protocol = match (has_user, is_tls) {
            (true, true) => "sasl_ssl",
            (true, false) => "sasl_plaintext",
            (false, true) => "ssl",
            (false, false) => "plaintext",
        };
        if let Some((user, password)) = &address.credentials {
            config.set("sasl.username", user).set("sasl.password", password);
        }
        for name in ["sasl.mechanism", "sasl.mechanisms"] {
            if let Some(mechanism) = config.get(name).map(str::to_ascii_uppercase) {
                config.set(name, mechanism);
            }
        }

        let is_classic =
            !config.get("group.protocol").is_some_and(|it| it.eq_ignore_ascii_case("consumer"));
        let for_group = if is_classic { CLASSIC_GROUP_DEFAULTS } else { &[] };
        let for_security: [(&[&str], _); 2] =
            [(&["security.protocol"], protocol), (&["sasl.mechanism", "sasl.mechanisms"], "PLAIN")];
        for (names, value) in DEFAULTS.iter().chain(for_group).chain(&for_security) {
            if names.iter().all(|name| config.get(name).is_none()) {
                config.set(names[0], *value);
            }
        }
        for Fixed { names, values, .. } in FIXED {
            if let Some(value) = values.first() {
                config.set(names[0], *value);
            }
        }
        config.set("bootstrap.servers", address.hosts.join(","));
        let is_debugged = config.get("debug").is_some();
        config.set_log_level(if is_debugged {
            RDKafkaLogLevel::Debug
        } else {
            RDKafkaLogLevel::Warning
        });
        config.create_native_config().map_err(|error| unusable(&error))?;
        Ok(Self(config))
    }

    pub fn for_producer(&self, timeout: Duration) -> ClientConfig {
        self.0.clone().set("message.timeout.ms", timeout.as_millis().to_string()).clone()
    }

    pub fn for_consumer(&self, group: &str) -> ClientConfig {
        self.0.clone().set("group.id", group).clone()
    }
}

fn refusal(name: &str, why: &str) -> StoreError {
    StoreError::misconfigured(format!("the kafka URL can't set {name} so: {why}; remove it"))
}

/// For a client that can't be made. librdkafka's words on one setting quote its value.
pub(super) fn unusable(error: &KafkaError) -> StoreError {
    StoreError::misconfigured(match error {
        KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, _, name, _) => format!(
            "the kafka URL has {name}, which is neither group, dead_letter_topic, tls nor a \
             setting of librdkafka; check its spelling"
        ),
        KafkaError::ClientConfig(_, _, name, _) => format!(
            "the kafka URL gives {name} a value that this build of librdkafka doesn't take; see \
             its CONFIGURATION.md"
        ),
        error => format!("the kafka URL's settings don't work together ({error}); correct them"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(rest: &str) -> Result<ClientConfig, String> {
        let address = Address::parse(&format!("kafka://{rest}"), &super::super::GRAMMAR).unwrap();
        Settings::new(&address).map(|it| it.0).map_err(|error| error.to_string())
    }

    #[test]
    fn librdkafka_ends_up_with_the_values_that_the_promises_need() {
        let config = settings("a,b:1/t?ACKS=All&queue.buffering.max.ms=7&compression.type=zstd");
        let native = config.unwrap().create_native_config().unwrap();
        for (name, value) in [
            ("bootstrap.servers", "a:9092,b:1"),
            ("request.required.acks", "-1"),
            ("enable.idempotence", "true"),
            ("enable.auto.commit", "false"),
            ("auto.offset.reset", "smallest"),
            ("linger.ms", "7"),
            ("compression.codec", "zstd"),
        ] {
            assert_eq!(native.get(name).unwrap(), value, "{name}");
        }
    }

    #[test]
    fn the_protocol_follows_from_the_user_and_tls() {
        for (rest, protocol) in [
            ("h/t?tls=false", "plaintext"),
            ("h/t?tls=TRUE", "ssl"),
            ("h/t?ssl.ca.location=ca.pem", "ssl"),
            ("u:p@h/t", "sasl_plaintext"),
            ("h/t?sasl.username=u&sasl.password=p&tls=1", "sasl_ssl"),
            ("u:p@h/t?security.protocol=SASL_SSL", "SASL_SSL"),
        ] {
            assert_eq!(settings(rest).unwrap().get("security.protocol"), Some(protocol), "{rest}");
        }
    }

    #[test]
    fn a_setting_that_breaks_a_promise_or_is_unknown_is_refused_by_name() {
        for setting in [
            "acks=1",
            "topic.request.required.acks=0",
            "enable.idempotence=false",
            "enable.auto.commit=true",
            "auto.offset.reset=latest",
            "isolation.level=read_uncommitted",
            "allow.auto.create.topics=true",
            "delivery.timeout.ms=0",
            "transactional.id=hunter2",
            "sasl.pasword=hunter2",
            "linger.ms=hunter2",
            "tls=hunter2",
            "security.protocol=ssl",
            "security.protocol=sasl_plaintext&tls=true",
        ] {
            let error = settings(&format!("kim:hunter2@host/t?{setting}")).unwrap_err();
            let (name, _) = setting.split_once('=').unwrap();
            assert!(error.contains(name) && !error.contains("hunter2"), "{setting}: {error}");
        }
    }
}

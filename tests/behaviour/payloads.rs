//! What runs now is what would run after a crash.

use std::collections::{BTreeMap, HashMap};

use durable_tasks::{Context, Runtime, SubmitErrorKind, Task, TaskError, durable_task};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use support::{Backend, assert_mentions, ms, on_each_store, on_sqlite};

/// Every shape of serde's data model that a task is likely to meet.
#[derive(Debug, Clone, Serialize, Deserialize)]
enum Tree {
    Unit,
    Flag(bool),
    Signed(i128),
    Unsigned(u64),
    Single(f32),
    Double(f64),
    Text(String, char),
    Nothing(Option<()>),
    Maybe(Option<Option<Box<Tree>>>),
    List(Vec<Tree>),
    Map { by_text: BTreeMap<String, Tree>, by_number: BTreeMap<i64, Tree> },
}

impl Tree {
    /// The rule of the docs, written again without serde.
    fn survives_json(&self) -> bool {
        match self {
            Self::Single(float) => float.is_finite(),
            Self::Double(float) => float.is_finite(),
            Self::Nothing(Some(())) | Self::Maybe(Some(None)) => false,
            Self::Maybe(Some(Some(tree))) => tree.survives_json(),
            Self::List(trees) => trees.iter().all(Self::survives_json),
            Self::Map { by_text, by_number } => {
                by_text.values().chain(by_number.values()).all(Self::survives_json)
            }
            _ => true,
        }
    }
}

fn trees() -> impl Strategy<Value = Tree> {
    use proptest::collection::{btree_map, vec};
    use proptest::option::weighted;

    let text = || vec(any::<char>(), 0..8).prop_map(String::from_iter);
    let leaf = prop_oneof![
        Just(Tree::Unit),
        any::<bool>().prop_map(Tree::Flag),
        any::<i128>().prop_map(Tree::Signed),
        any::<u64>().prop_map(Tree::Unsigned),
        proptest::num::f32::ANY.prop_map(Tree::Single),
        proptest::num::f64::ANY.prop_map(Tree::Double),
        any::<u64>().prop_map(|bits| Tree::Double(f64::from_bits(bits))),
        (text(), any::<char>()).prop_map(|(text, letter)| Tree::Text(text, letter)),
        weighted(0.2, Just(())).prop_map(Tree::Nothing),
    ];
    leaf.prop_recursive(4, 24, 4, move |tree| {
        prop_oneof![
            weighted(0.8, weighted(0.8, tree.clone().prop_map(Box::new))).prop_map(Tree::Maybe),
            vec(tree.clone(), 0..4).prop_map(Tree::List),
            (btree_map(text(), tree.clone(), 0..3), btree_map(any::<i64>(), tree, 0..3))
                .prop_map(|(by_text, by_number)| Tree::Map { by_text, by_number }),
        ]
    })
}

/// `Debug` prints the shortest text that identifies a float, so equal text means equal bits.
#[durable_task]
async fn describe(before: u8, tree: Tree, after: u8) -> anyhow::Result<(String, Tree)> {
    Ok((format!("{before} {tree:?} {after}"), tree))
}

on_each_store!(any_value_runs_unchanged_or_is_refused_by_name);
async fn any_value_runs_unchanged_or_is_refused_by_name(backend: Backend) {
    let tasks = backend.start().await;
    let (strategy, mut seeded) = (trees(), TestRunner::deterministic());
    let (mut accepted, mut refused) = (Vec::new(), 0);
    for case in 0..1000 {
        let tree = strategy.new_tree(&mut seeded).unwrap().current();
        // Every other one goes through the store.
        match tasks.submit(describe(1, tree.clone(), 2)).delay(ms(case % 2)).await {
            Ok(handle) => accepted.push((tree, handle)),
            Err(error) => {
                assert!(!tree.survives_json(), "{tree:?}: {error}");
                assert_mentions(error, &["the argument `tree`"]);
                refused += 1;
            }
        }
    }
    assert!((50..500).contains(&refused), "{refused} were refused");
    for (tree, handle) in accepted {
        assert!(tree.survives_json(), "{tree:?} was accepted");
        let (seen, returned) = handle.result().await.unwrap();
        assert_eq!((seen, format!("{returned:?}")), (format!("1 {tree:?} 2"), format!("{tree:?}")));
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Marker;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all(serialize = "UPPERCASE"))]
enum OneWay {
    #[default]
    #[serde(rename(serialize = "Fine"))]
    Fine,
    Secret,
}

#[durable_task]
#[allow(clippy::too_many_arguments)]
async fn risky(
    _ratio: f32,
    _limit: Option<f64>,
    _nested: Option<Option<u8>>,
    _unit: Option<()>,
    _marker: Vec<Option<Marker>>,
    #[serde(rename = "json")] _value: Option<Value>,
    _by_pair: HashMap<(u8, u8), u8>,
    _one_way: OneWay,
) {
}

async fn refusal<T: Task>(tasks: &Runtime, task: T) -> String {
    let error = tasks.submit(task).await.unwrap_err();
    assert_eq!(error.kind(), SubmitErrorKind::Invalid);
    error.to_string()
}

on_sqlite!(what_json_would_change_is_refused_by_name);
async fn what_json_would_change_is_refused_by_name(backend: Backend) {
    let tasks = backend.start().await;
    let fine = || {
        risky(
            0.1,
            None,
            Some(Some(0)),
            None,
            vec![None],
            Some(json!([null])),
            HashMap::new(),
            OneWay::Fine,
        )
    };
    tasks.submit(fine()).await.unwrap().result().await.unwrap();

    let deep = (0..200).fold(json!(1), |inner, _| json!([inner]));
    for (task, name, problem) in [
        (RiskyTask { _ratio: f32::NAN, ..fine() }, "`_ratio`", "NaN"),
        (RiskyTask { _limit: Some(f64::INFINITY), ..fine() }, "`_limit`", "infinite"),
        (RiskyTask { _nested: Some(None), ..fine() }, "`_nested`", "`Some`"),
        (RiskyTask { _unit: Some(()), ..fine() }, "`_unit`", "`Some`"),
        (RiskyTask { _marker: vec![None, Some(Marker)], ..fine() }, "`_marker`", "`Some`"),
        (RiskyTask { _value: Some(Value::Null), ..fine() }, "`json`", "`Some`"),
        (RiskyTask { _value: Some(deep), ..fine() }, "`json`", "deep"),
        (RiskyTask { _by_pair: [((1, 2), 3)].into(), ..fine() }, "`_by_pair`", "keys must be"),
        (RiskyTask { _one_way: OneWay::Secret, ..fine() }, "`_one_way`", "can't be read back"),
    ] {
        let message = refusal(&tasks, task).await;
        assert_mentions(&message, &[name, problem]);
        assert!(!message.contains("SECRET"), "{message}");
    }
    assert_eq!(tasks.stats().await.unwrap().by_name["risky"].values().sum::<u64>(), 1);
}

#[durable_task]
async fn flattened(_plain: f64, #[serde(flatten)] _rest: BTreeMap<String, f64>) {}

on_sqlite!(a_flattened_maps_keys_are_data_and_stay_out_of_messages);
async fn a_flattened_maps_keys_are_data_and_stay_out_of_messages(backend: Backend) {
    let tasks = backend.start().await;
    assert_mentions(refusal(&tasks, flattened(f64::NAN, BTreeMap::new())).await, &["`_plain`"]);
    let message = refusal(&tasks, flattened(1.0, [("secret".into(), f64::NAN)].into())).await;
    assert!(message.contains("`_rest`") && !message.contains("secret"), "{message}");
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Number {
    Small(u8),
    Large(u64),
}

#[durable_task]
async fn forgetful(#[serde(skip)] cache: u8, number: Number) -> anyhow::Result<String> {
    Ok(format!("{cache} {number:?}"))
}

on_sqlite!(a_types_own_serde_choices_apply_as_in_a_replay);
async fn a_types_own_serde_choices_apply_as_in_a_replay(backend: Backend) {
    let handle = backend.start().await.submit(forgetful(9, Number::Large(1))).await.unwrap();
    assert_eq!(handle.result().await.unwrap(), "0 Small(1)");
}

#[durable_task]
async fn divide(by: f64, copies: usize) -> anyhow::Result<Vec<f64>> {
    Ok(vec![1.0 / by; copies])
}

on_each_store!(an_output_that_cant_be_stored_fails_its_task_with_no_retry);
async fn an_output_that_cant_be_stored_fails_its_task_with_no_retry(backend: Backend) {
    let tasks = backend.builder().max_payload(100).start().await.unwrap();
    for (task, problem) in
        [(divide(0.0, 1), "the output holds a NaN"), (divide(2.0, 50), "the output is over")]
    {
        let result = tasks.submit(task).await.unwrap().result().await;
        let Err(TaskError::Failed { attempts: 1, error }) = result else { panic!("{result:?}") };
        assert_mentions(error, &[problem]);
    }
}

#[durable_task(backoff = "1ms")]
async fn edgy(
    max: u64,
    list: Vec<u8>,
    map: BTreeMap<u8, u8>,
    text: String,
    #[context] context: Context,
) -> anyhow::Result<(u64, Vec<u8>, BTreeMap<u8, u8>, String)> {
    anyhow::ensure!(context.attempt() > 1, "once more");
    Ok((max, list, map, text))
}

on_each_store!(the_bytes_never_change_through_delay_retry_and_recovery);
async fn the_bytes_never_change_through_delay_retry_and_recovery(backend: Backend) {
    let bytes = r#"{"max":18446744073709551615,"list":[],"map":{},"text":"\u0000/é"}"#;
    let raw = backend.raw().await;
    let recovered = raw.insert(support::backend::leased("edgy", bytes, ms(1))).await;
    let tasks = backend.builder().lease(ms(1000)).start().await.unwrap();
    let task = edgy(u64::MAX, Vec::new(), BTreeMap::new(), "\0/é".into());
    let delayed = tasks.submit(task).delay(ms(10)).await.unwrap().id();

    for (id, failures) in [(delayed, 1), (recovered, 1)] {
        let output = tasks.result::<EdgyTask>(id).await.unwrap();
        assert_eq!(output, (u64::MAX, Vec::new(), BTreeMap::new(), "\0/é".into()));
        let record = raw.record(id).await;
        assert_eq!((&record.payload[..], record.state.failures), (bytes.as_bytes(), failures));
    }
}

//! Odd forms that must compile without a warning. They are a test target of their own, and not
//! trybuild cases, so that Clippy sees them too.

#![deny(warnings, missing_docs, missing_debug_implementations, unused, unused_qualifications)]
#![deny(clippy::pedantic, clippy::nursery)]

pub mod attributes;
pub mod conditional_parameters;
pub mod flow_options;
pub mod forbidden_lints;
pub mod inside_macro_rules;
pub mod patterns;
pub mod raw_identifiers;
pub mod renamed_crate;
pub mod return_types;
pub mod shadowed_names;
pub mod visibility;

use durable_tasks::Task;

const fn name<T: Task>(_: &T) -> &'static str {
    T::NAME
}

#[test]
fn each_form_builds_a_task_of_the_expected_name() {
    assert_eq!(name(&attributes::documented(1)), "documented");
    assert_eq!(name(&conditional_parameters::conditional(1, 2)), "conditional");
    assert_eq!(name(&flow_options::limited(1)), "limited");
    assert_eq!(name(&inside_macro_rules::generated(1, 2)), "from.a.macro");
    assert_eq!(name(&patterns::patterns(1, (2, 3), [4, 5], true, (6, 7))), "patterns");
    assert_eq!(name(&raw_identifiers::r#move(1, 2)), "move");
    assert_eq!(name(&renamed_crate::renamed(1)), "renamed");
    assert_eq!(name(&return_types::aliased()), "aliased");
    assert_eq!(name(&shadowed_names::shadowed(1, 2)), "shadowed");
}

//! Each file in `mistakes/` is one mistake, beside the one error that it must give.
//!
//! After changing a message, run this with `TRYBUILD=overwrite` and read the difference.

#[rustversion::attr(not(stable(1.95)), ignore = "the expected output is worded by Rust 1.95")]
#[test]
fn each_mistake_gives_its_message() {
    trybuild::TestCases::new().compile_fail("mistakes/*.rs");
}

#[test]
fn each_mistake_gives_one_error() {
    let files = std::fs::read_dir("mistakes").unwrap().map(|file| file.unwrap().path());
    let cases: Vec<_> =
        files.filter(|path| path.extension().is_some_and(|it| it == "rs")).collect();
    assert!(!cases.is_empty());
    for case in cases {
        let output = std::fs::read_to_string(case.with_extension("stderr")).unwrap();
        let diagnostics =
            output.lines().filter(|it| it.starts_with("error") || it.starts_with("warning"));
        assert_eq!(diagnostics.count(), 1, "{}:\n{output}", case.display());
    }
}

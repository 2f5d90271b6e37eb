//! Each test that the docs cite exists.
//!
//! A citation is a code span in the last column of a table, where that column is headed `test` or
//! `tests`. It is a filter for `cargo xtask test`, so it may be any part of a test's full name.

use super::{files, tests_in};
use crate::host;

fn citations(page: &str) -> Vec<&str> {
    let (mut found, mut in_table_of_tests) = (Vec::new(), false);
    for line in page.lines() {
        let last_cell = line.strip_suffix('|').and_then(|row| row.rsplit('|').next());
        match last_cell.map(str::trim) {
            None => in_table_of_tests = false,
            Some("test" | "tests") => in_table_of_tests = true,
            Some(cell) if in_table_of_tests => {
                let code_spans = cell.split('`').skip(1).step_by(2);
                found.extend(code_spans.filter(|span| !span.starts_with("cargo ")));
            }
            Some(_) => {}
        }
    }
    found
}

#[test]
fn only_a_column_of_tests_holds_citations() {
    let page = "| a | tests |\n| --- | --- |\n| `no` | `one`, `two::`, `cargo xtask vm`, VM |\n\n\
                | a | b |\n| --- | --- |\n| `no` | `no` |\n";
    assert_eq!(citations(page), ["one", "two::"]);
}

#[test]
fn each_test_that_the_docs_cite_exists() {
    let sh = host::shell().unwrap();
    let tests = tests_in(&sh, "*.rs").unwrap();
    let (mut cited, mut missing) = (0, Vec::new());
    for file in files(&sh, "*.md").unwrap() {
        for citation in citations(&sh.read_file(&file).unwrap()) {
            cited += 1;
            if !tests.iter().any(|test| test.contains(citation)) {
                missing.push(format!("{file}: {citation}"));
            }
        }
    }
    assert!(cited > 0, "the docs have no table with a column of tests");
    assert!(missing.is_empty(), "no test's name contains these:\n{}", missing.join("\n"));
}

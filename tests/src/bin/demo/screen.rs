//! How the demo looks. Colour goes only to a terminal.

use std::env;
use std::io::{self, IsTerminal};

const BOLD: u8 = 1;
const RED: u8 = 31;
const CYAN: u8 = 36;

pub fn heading(text: &str) {
    println!("\n{}", styled(BOLD, text));
}

pub fn command(line: &str) {
    println!("  {}", styled(CYAN, &format!("$ {line}")));
}

pub fn output(text: &str) {
    for line in text.lines() {
        println!("  {}", if is_denial(line) { styled(RED, line) } else { line.to_owned() });
    }
}

/// Whether this is the line with which `enforcer run` reports a denial.
pub fn is_denial(line: &str) -> bool {
    line.starts_with("enforcer: denied")
}

fn styled(code: u8, text: &str) -> String {
    if io::stdout().is_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) {
        format!("\x1b[{code}m{text}\x1b[0m")
    } else {
        text.to_owned()
    }
}

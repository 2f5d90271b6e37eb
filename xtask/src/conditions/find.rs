//! Finds the conditions in Rust source: each comparison, and each operand of `if`, `&&` and `||`.

use std::ops::Range;

use anyhow::Result;
use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::{BinOp, Expr};

#[derive(Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Condition {
    pub line: usize,
    start: usize,
    end: usize,
}

impl Condition {
    fn bytes(&self) -> Range<usize> {
        self.start..self.end
    }

    /// On one line, however it was wrapped.
    pub fn text(&self, source: &str) -> String {
        source[self.bytes()].split_whitespace().collect::<Vec<_>>().join(" ")
    }

    pub fn inverted_in(&self, source: &str) -> String {
        let mut changed = source.to_owned();
        changed.replace_range(self.bytes(), &format!("!({})", &source[self.bytes()]));
        changed
    }
}

pub fn conditions(source: &str) -> Result<Vec<Condition>> {
    let mut found = Found::default();
    found.visit_file(&syn::parse_file(source)?);
    found.0.sort();
    found.0.dedup();
    Ok(found.0)
}

#[derive(Default)]
struct Found(Vec<Condition>);

impl Found {
    fn operand(&mut self, expression: &Expr) {
        match expression {
            Expr::Binary(both) if matches!(both.op, BinOp::And(_) | BinOp::Or(_)) => {}
            Expr::Paren(inner) => self.operand(&inner.expr),
            // A pattern has no inverse.
            Expr::Let(_) => {}
            _ => self.note(expression),
        }
    }

    fn note(&mut self, expression: &impl Spanned) {
        let Range { start, end } = expression.span().byte_range();
        self.0.push(Condition { line: expression.span().start().line, start, end });
    }
}

impl Visit<'_> for Found {
    fn visit_expr_binary(&mut self, both: &syn::ExprBinary) {
        use BinOp::{And, Eq, Ge, Gt, Le, Lt, Ne, Or};
        match both.op {
            And(_) | Or(_) => {
                [&both.left, &both.right].into_iter().for_each(|side| self.operand(side))
            }
            Eq(_) | Ne(_) | Lt(_) | Le(_) | Gt(_) | Ge(_) => self.note(both),
            _ => {}
        }
        visit::visit_expr_binary(self, both);
    }

    fn visit_expr_if(&mut self, branch: &syn::ExprIf) {
        self.operand(&branch.cond);
        visit::visit_expr_if(self, branch);
    }

    fn visit_arm(&mut self, arm: &syn::Arm) {
        arm.guard.iter().for_each(|(_, guard)| self.operand(guard));
        visit::visit_arm(self, arm);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_operand_and_comparison_is_found_once_and_can_be_inverted() {
        let source = "fn f() { if a && (b == 1 || !c) && let Some(x) = d { g(e < 2) } }";
        let found = conditions(source).unwrap();
        let texts: Vec<_> = found.iter().map(|condition| condition.text(source)).collect();
        assert_eq!(texts, ["a", "b == 1", "!c", "e < 2"]);
        assert!(found[1].inverted_in(source).contains("(!(b == 1) || !c)"));
    }
}

//! Text for people. Names that an agent chose stay plain text, on one line.

use std::borrow::Cow;

pub fn is_printable(c: char) -> bool {
    matches!(c, ' '..='~') || c.escape_debug().len() == 1
}

/// Escapes whatever a terminal would act on or hide: controls, and marks that reorder text.
pub fn printable(text: &str) -> Cow<'_, str> {
    if text.chars().all(is_printable) {
        return text.into();
    }
    let escape =
        |c: char| if is_printable(c) { c.to_string() } else { c.escape_debug().to_string() };
    text.chars().map(escape).collect::<String>().into()
}

/// Lines up rows under their headings. Every cell is made printable.
pub fn table<const N: usize>(head: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows = std::iter::once(head.map(str::to_owned)).chain(rows);
    let rows: Vec<_> = rows.map(|row| row.map(|cell| printable(&cell).into_owned())).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::printable;

    #[test]
    fn controls_are_escaped_and_ordinary_text_is_kept() {
        assert_eq!(printable("a\x1b[2J\nb\u{202e}\u{9b}"), r"a\u{1b}[2J\nb\u{202e}\u{9b}");
        assert_eq!(printable(r#"naïve "代理" a\x2db"#), r#"naïve "代理" a\x2db"#);
    }
}

//! JSON objects as aligned text.

use fastsock_report::align_columns;
use serde_json::Value;

/// A heading of `columns`, and a line for each row with the fields of those names.
pub(crate) fn render(columns: &[&str], rows: &[Value]) -> String {
    let mut lines = vec![columns.iter().map(|column| column.to_uppercase()).collect::<Vec<_>>()];
    lines.extend(rows.iter().map(|row| columns.iter().map(|&name| cell(&row[name])).collect()));
    let is_numeric = |index: usize| rows.iter().any(|row| row[columns[index]].is_number());
    align_columns(&lines, is_numeric).into_iter().map(|line| line + "\n").collect()
}

pub(crate) fn cell(value: &Value) -> String {
    let text = match value {
        Value::Null => String::new(),
        // A program chooses its own name, and must not get to drive the terminal with it.
        Value::String(text) => text.replace(char::is_control, "?"),
        Value::Bool(yes) => if *yes { "yes" } else { "no" }.to_owned(),
        Value::Number(number) => number.to_string(),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(","),
        Value::Object(fields) => {
            let set = fields.iter().filter(|(_, value)| **value != 0);
            set.map(|(name, value)| format!("{name}={}", cell(value))).collect::<Vec<_>>().join(",")
        }
    };
    if text.is_empty() { "-".to_owned() } else { text }
}

#[test]
fn columns_line_up_and_control_characters_are_hidden() {
    let rows = serde_json::json!([{"name": "a\x1b[2J", "n": 5}, {"name": null, "n": 1000}]);
    let text = render(&["name", "n"], rows.as_array().unwrap());
    assert_eq!(text, "NAME      N\na?[2J     5\n-      1000\n");
}

use crate::*;

const HOSTILE: &str = "=<script>|`*\u{1b}";

fn report(title: &str, column: &str) -> Report {
    let rows = vec![vec![HOSTILE.into(), Cell::significant(0.000_012_345, 2)]];
    let plot = Plot {
        title: HOSTILE.into(),
        x_label: HOSTILE.into(),
        y_label: HOSTILE.into(),
        x_axis: XAxis::Categories(vec![HOSTILE.into()]),
        series: vec![Series::new(HOSTILE, Style::Line, vec![(0.0, 0.0), (1.0, f64::NAN)])],
    };
    let blocks = vec![
        Block::Table(Table::new(&["name", column], rows).meant_for(Audience::Both)),
        Block::Code(format!("```\n{HOSTILE}")),
        Block::Plot(plot),
    ];
    Report { title: title.into(), sections: vec![Section::new(HOSTILE, blocks)] }
}

#[test]
fn a_page_keeps_text_as_text() {
    let page = render(&[report(HOSTILE, "loss")], Format::Html);
    assert!(!page.contains("<script") && page.contains("<svg") && page.contains(">0.000012<"));
}

#[test]
fn markdown_keeps_its_tables_and_fences_whole() {
    let text = render(&[report("A", "loss")], Format::Markdown);
    assert!(text.contains("| =\\<script\\>\\|\\`\\*  | 0.000012 |\n"), "{text}");
    assert!(text.contains("````\n```\n"), "{text}");
}

#[test]
fn csv_is_one_table_with_no_formula() {
    assert_eq!(
        render(&[report("a,b", "loss"), report("@c", "rate")], Format::Csv),
        "title,name,loss,rate\n\"a,b\",'=<script>|`* ,0.000012345,\n'@c,'=<script>|`* ,,0.000012345\n"
    );
}

#[test]
fn a_terminal_is_sent_no_control_character() {
    let text = render(&[report("A", "loss")], Format::Text);
    assert!(text.contains("0.000012") && !text.contains('\u{1b}'));
}

#[test]
fn a_markdown_heading_has_a_rule_under_each_column() {
    assert_eq!(markdown::heading(&["Job", "`read`"]), "| Job | `read` |\n|---|---|");
}

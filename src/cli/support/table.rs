//! Prints tables as plain aligned columns, one line per row, on a terminal and in a pipe alike.

use comfy_table::{CellAlignment, Table, presets};

use super::{error::CliError, output};
use crate::secret;

const COLUMN_GAP: u16 = 2;

/// A column's header and alignment.
#[derive(Clone, Copy)]
pub enum Column {
    /// Left-aligned.
    Text(&'static str),
    /// Right-aligned.
    Number(&'static str),
}

/// Prints a header line and `rows`. Control characters in the cells are escaped.
pub fn print_table<const N: usize>(
    columns: [Column; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<(), CliError> {
    output::print(format_table(columns, rows))
}

/// Prints `rows` left-aligned and without a header line. Prints nothing if there are no rows.
pub fn print_rows<const N: usize>(
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<(), CliError> {
    let table = build_table(rows);
    if table.is_empty() { Ok(()) } else { output::print(table.trim_fmt()) }
}

fn format_table<const N: usize>(
    columns: [Column; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let header = columns.map(|(Column::Text(title) | Column::Number(title))| title.to_owned());
    let mut table = build_table(std::iter::once(header).chain(rows));
    for (table_column, column) in table.column_iter_mut().zip(columns) {
        if matches!(column, Column::Number(_)) {
            table_column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

/// The table has no maximum width, so its cells are never wrapped.
fn build_table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Table {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| secret::escape_controls(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, COLUMN_GAP));
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_are_aligned_without_borders_or_trailing_spaces() {
        let columns = [Column::Text("Server"), Column::Number("Tools"), Column::Text("")];
        let rows = [["git", "12", "x"], ["filesystem", "1,024", ""]];
        assert_eq!(
            format_table(columns, rows.map(|row| row.map(String::from))),
            "Server      Tools\ngit            12  x\nfilesystem  1,024"
        );
    }

    #[test]
    fn long_cell_with_control_characters_stays_on_one_line() {
        let words = "word ".repeat(100);
        let table = format_table([Column::Text("Name")], [[format!("{words}\n\x1b[2J")]]);
        assert_eq!(table, format!("Name\n{words}\\n\\u{{1b}}[2J"));
    }
}

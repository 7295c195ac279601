//! Tables and colour. Every text passes through here, so that none can steer the terminal.

use std::{io::IsTerminal, time::Duration};

use clap::builder::styling::{AnsiColor, Style};

use crate::logs::one_line;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

pub fn paint(style: Style, text: &str) -> String {
    let is_unwanted = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    let style = if is_unwanted || !std::io::stdout().is_terminal() { PLAIN } else { style };
    format!("{style}{}{style:#}", one_line(text))
}

/// Rows in aligned columns.
pub fn table<const N: usize>(rows: &[[(Style, String); N]]) -> String {
    let width = |text: &str| one_line(text).chars().count();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| width(&row[column].1)).max().unwrap_or(0)
    });
    let line = |row: &[(Style, String); N]| {
        let cells = row.iter().zip(widths).map(|((style, text), column)| {
            paint(*style, text) + &" ".repeat(column - width(text) + 2)
        });
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// How long ago, in one unit.
pub fn age(since: jiff::Timestamp) -> String {
    let elapsed = Duration::try_from(jiff::Timestamp::now().duration_since(since));
    match elapsed.unwrap_or_default().as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7_200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3_600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

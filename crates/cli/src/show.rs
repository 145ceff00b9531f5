//! Names, times and claims as text and as JSON. No name reaches any output unescaped.

use std::fmt::Display;
use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use baton_core::escape;
use baton_core::monitor::Party;
use comfy_table::{CellAlignment, Table, presets};
use serde_json::{Value, json};

/// Unlike `println!`, it does not panic when the reader has gone.
pub fn print(text: impl Display) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{text}")?)
}

/// For formats that do their own quoting: as it is if that is printable, else escaped.
pub fn text(bytes: &[u8]) -> String {
    let printable = str::from_utf8(bytes).ok().filter(|text| !text.chars().any(char::is_control));
    printable.map_or_else(|| escape(bytes), str::to_owned)
}

pub fn seconds(seconds: f64) -> String {
    match seconds {
        0.0 => "-".into(),
        ..0.001 => format!("{:.0} µs", seconds * 1e6),
        ..1.0 => format!("{:.0} ms", seconds * 1e3),
        ..100.0 => format!("{seconds:.1} s"),
        ..6000.0 => format!("{:.0} min", seconds / 60.0),
        f64::INFINITY => "longer".into(),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

pub fn time(time: Option<Duration>) -> String {
    // The table's clock is no finer.
    let show = |time: Duration| {
        if time.as_millis() < 5 { "<5 ms".into() } else { seconds(time.as_secs_f64()) }
    };
    time.map(show).unwrap_or_default()
}

pub fn mode(party: &Party) -> String {
    let wide = if party.is_wide() { " wide" } else { "" };
    if party.permits() > 1 {
        format!("1 of {}", party.permits())
    } else {
        format!("{}{wide}", party.mode())
    }
}

pub fn who(party: &Party) -> String {
    party.process.as_ref().map_or("another program".into(), ToString::to_string)
}

pub fn party(party: &Party) -> Value {
    let process = party.process.as_ref();
    let site = process.and_then(|process| process.site.as_ref());
    json!({
        "name": text(party.name()),
        "mode": party.mode(),
        "wide": party.is_wide(),
        "permits": party.permits(),
        "host": process.map(|process| text(&process.host)),
        "pid": process.map(|process| process.pid),
        "file": site.map(|(file, _)| text(file)),
        "line": site.map(|(_, line)| line),
        "seconds": party.time().map(|time| time.as_secs_f64()),
        "lease": party.time_left.map(|time| time.as_secs_f64()),
        "blockedBy": party.blocked_by.as_deref().map(text),
    })
}

/// Prints columns; those whose title starts with `>` are aligned to the right.
pub fn table(titles: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Result<()> {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(titles.iter().map(|title| title.trim_start_matches('>')))
        .add_rows(rows);
    for (column, title) in table.column_iter_mut().zip(titles) {
        column.set_padding((0, 2));
        column.set_cell_alignment(if title.starts_with('>') {
            CellAlignment::Right
        } else {
            CellAlignment::Left
        });
    }
    print(table.trim_fmt())
}

mod bench;
mod child;
mod crashes;
mod creation;
mod damage;
mod format;
mod fuzz;
mod grant_rule;
mod interleavings;
mod invariants;
mod loom_machine;
mod scenarios;
mod stage;
mod threads;
mod truncation;
mod waiting;

use std::sync::atomic::Ordering::Relaxed;

use contract::backend::{Site, Ticket as _};
use contract::error::Kind;
use model::setting;
use tempfile::TempDir;

use self::invariants::assert_empty;
use super::*;

const MILLISECOND: Duration = Duration::from_millis(1);

/// A small table that goes with the directory.
fn settings() -> (TempDir, Settings) {
    let directory = tempfile::tempdir_in("/dev/shm").unwrap();
    let settings = Settings {
        table: directory.path().join("table"),
        table_size: 3 << 20,
        ..Settings::default()
    };
    (directory, settings)
}

fn open(path: &Path) -> std::fs::File {
    std::fs::File::options().read(true).write(true).open(path).unwrap()
}

#[track_caller]
fn assert_damaged<T>(outcome: Result<T>) {
    let message = outcome.err().expect("the damage went unnoticed").to_string();
    assert!(message.contains("damaged. Delete it"), "{message}");
}

/// Claims, separated by spaces: `a` is exclusive, `a/0` shared, `a/2` one of two permits and
/// `a*` wide.
fn claims(text: &str) -> Vec<Claim> {
    let parse = |word: &str| {
        let (name, mode) = word.split_once('/').unwrap_or((word, "1"));
        let claim = Claim::new(name.trim_end_matches('*').as_bytes(), Mode(mode.parse().unwrap()));
        Claim { wide: name.ends_with('*'), ..claim }
    };
    contract::claim::merge(text.split(' ').map(parse).collect())
}

/// The request of an owner that holds nothing, and is willing to queue.
fn request(claims: &[Claim]) -> Request<'_> {
    Request { claims, owner: 0, nesting: Nesting::None, queue: true, site: Site::default() }
}

#[track_caller]
fn hold(table: &Rc<Table>, text: &str) -> Ticket {
    match table.enter(&request(&claims(text)), false, 0).unwrap() {
        Entry::Granted(ticket) => ticket,
        _ => panic!("{text} is not free"),
    }
}

#[track_caller]
fn queue(table: &Rc<Table>, text: &str, fair: bool) -> Ticket {
    match table.enter(&request(&claims(text)), fair, 0).unwrap() {
        Entry::Queued(ticket) => ticket,
        _ => panic!("{text} is free"),
    }
}

fn try_once(table: &Rc<Table>, text: &str) -> Result<Entry<Ticket>> {
    table.enter(&Request { queue: false, ..request(&claims(text)) }, false, 0)
}

/// Tries once, and releases what it gets.
fn is_free(table: &Rc<Table>, text: &str) -> bool {
    match try_once(table, text).unwrap() {
        Entry::Granted(mut ticket) => ticket.leave().is_ok(),
        _ => false,
    }
}

/// Whether to run every case, as `scripts/torture-core` does, and not a slice.
fn is_thorough() -> bool {
    setting("BATON_THOROUGH", 0) != 0
}

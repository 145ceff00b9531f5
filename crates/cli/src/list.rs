//! `baton list`

use anyhow::Result;
use baton_core::escape;
use baton_core::monitor::Party;
use serde_json::{Value, json};

use crate::show;
use crate::target::{Found, Target};

pub fn print(target: &Target, json: bool) -> Result<()> {
    let mut locks = target.locks()?;
    if json {
        target.has_seen_all();
        let parties = |parties: &[Party]| Value::from_iter(parties.iter().map(show::party));
        let lock = |Found { prefix, lock }: &Found| {
            json!({
                "name": show::text(&lock.name),
                "prefix": prefix.as_deref().map(show::text),
                "holders": parties(&lock.holders),
                "waiters": parties(&lock.waiters),
            })
        };
        return show::print(Value::from_iter(locks.iter().map(lock)));
    }
    if locks.is_empty() {
        return show::print(format_args!("No lock is held or awaited in {}.", target.scope()?));
    }
    locks.sort_by_key(|it| (it.prefix.clone(), std::cmp::Reverse(it.lock.blocked)));
    for locks in locks.chunk_by(|a, b| a.prefix == b.prefix) {
        show::print(format_args!("In {}:", target.place(locks[0].prefix.as_slice())))?;
        let titles = ["NAME", "STATE", "MODE", ">FOR", ">LEFT", "BEHIND", "WHO"];
        show::table(&titles, locks.iter().flat_map(rows))?;
    }
    Ok(())
}

fn rows(Found { lock, .. }: &Found) -> impl Iterator<Item = Vec<String>> {
    let holders = lock.holders.iter().map(|party| ("holds".into(), party));
    let waiters = lock.waiters.iter().zip(1..).map(|(it, place)| (format!("waits #{place}"), it));
    holders.chain(waiters).map(|(state, party)| {
        vec![
            escape(party.name()),
            state,
            show::mode(party),
            show::time(party.time()),
            show::time(party.time_left),
            party.blocked_by.as_deref().map(escape).unwrap_or_default(),
            show::who(party),
        ]
    })
}

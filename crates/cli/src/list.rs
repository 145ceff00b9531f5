//! `baton list`

use anyhow::Result;
use baton_core::escape;
use baton_core::monitor::{Party, Status};
use serde_json::{Value, json};

use crate::show;
use crate::target::Target;

pub fn print(target: &Target, json: bool) -> Result<()> {
    let locks = target.locks()?;
    if json {
        let parties = |parties: &[Party]| Value::from_iter(parties.iter().map(show::party));
        let lock = |lock: &Status| {
            let (holders, waiters) = (parties(&lock.holders), parties(&lock.waiters));
            json!({ "name": show::text(&lock.name), "holders": holders, "waiters": waiters })
        };
        return show::print(Value::from_iter(locks.iter().map(lock)));
    }
    if locks.is_empty() {
        return show::print("No lock is held or awaited.");
    }
    let rows = locks.iter().flat_map(|lock| {
        let holders = lock.holders.iter().map(|party| ("holds".into(), party));
        holders.chain(
            lock.waiters.iter().zip(1..).map(|(party, place)| (format!("waits #{place}"), party)),
        )
    });
    let row = |(state, party): (String, &Party)| {
        vec![
            escape(party.name()),
            state,
            show::mode(party),
            show::time(party.time()),
            show::time(party.time_left),
            show::who(party),
        ]
    };
    show::table(&["NAME", "STATE", "MODE", ">FOR", ">LEFT", "WHO"], rows.map(row))
}

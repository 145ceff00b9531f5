//! PostgreSQL, whose advisory locks are shared or exclusive, and belong to one database.
//!
//! Each name has these keys. A claim goes *through* a door by taking it, then what lies behind
//! it, and dropping the door again, all in one statement.
//!
//! | Key | Claims on the name | Claims beneath it | A wide claim on it |
//! |---|---|---|---|
//! | Turnstile | Readers go through. A writer that waits long holds it. | | |
//! | Name | Hold it, in their mode | | Holds it, in its mode |
//! | Writers' turnstile | | A writer that waits long holds it | Goes through |
//! | Writers' door | | Writers go through, alone | Holds it, shared |
//! | Writers | | Writers hold it, shared | Waits until it is free |
//! | Readers' door | | Readers go through, together | Holds it, if it writes |
//! | Readers | | Readers hold it, shared | Waits until it is free, if it writes |

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use contract::claim::{Claim, Mode, ancestors, outermost};
use contract::error::{Result, escape, fail};
use xxhash_rust::xxh3::xxh3_64;

use crate::connection::Failure;
use crate::dialect::{Ask, Cause, Dialect, Facts, Key, Step, refuse_proxy, refuse_replica, row};

/// The low bits of a key. A plan takes them in this order, but a turnstile just before its key.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Turnstile,
    Name,
    WritersDoor,
    Writers,
    ReadersDoor,
    Readers,
    WritersTurnstile,
}

const ROLE_BITS: u64 = 7;
const ADVISORY_LOCKS: &str = "pg_locks WHERE locktype='advisory' AND granted AND objsubid=1";
/// How `pg_locks` shows a key and its mode.
const AS_LISTED: &str =
    "(classid::int8<<32|objid::int8)*(CASE mode WHEN 'ShareLock' THEN -1 ELSE 1 END)";

pub struct Postgres;

/// Positive and above 32 bits, so that it is a `bigint` as it is written.
fn key(name: &[u8], role: Role, is_shared: bool) -> Key {
    let hash = (xxh3_64(name) >> 2 | 1 << 62) & !ROLE_BITS | role as u64;
    Key { hash, is_shared }
}

fn has_role(key: Key, role: Role) -> bool {
    key.hash & ROLE_BITS == role as u64
}

fn call(function: &str, key: Key) -> String {
    format!("{function}{}({})", if key.is_shared { "_shared" } else { "" }, key.hash)
}

fn as_listed(keys: impl Iterator<Item = Key>) -> String {
    keys.map(|key| format!("{}{}", if key.is_shared { "-" } else { "" }, key.hash))
        .collect::<Vec<_>>()
        .join(",")
}

impl Dialect for Postgres {
    fn describe(&self, ask: Ask, session: u64) -> Result<Facts> {
        let [server, database, is_standby, peer, pooling, idle_limit, version] =
            row(ask("SELECT extract(epoch FROM pg_postmaster_start_time()),\
             (SELECT oid FROM pg_database WHERE datname=current_database()),\
             pg_is_in_recovery(),pg_backend_pid(),current_setting('baton.session_pooling',true),\
             current_setting('idle_session_timeout',true),version()")?)?;
        // CockroachDB, for one, has the functions and lets them succeed.
        if !version.starts_with("PostgreSQL") {
            return Err(fail!(Refused, "the database only imitates PostgreSQL. Use a RedisMutex"));
        }
        if peer.parse() != Ok(session) && !["on", "true", "1"].contains(&pooling.as_str()) {
            return Err(refuse_proxy("run SET baton.session_pooling = on on connecting"));
        }
        if is_standby != "f" {
            return Err(refuse_replica("a standby"));
        }
        Ok(Facts {
            server,
            database,
            mismatch: "pg_is_in_recovery()".into(),
            // A primary becomes a standby only by a restart.
            demoted: "false".into(),
            // A long-lived process lifts it in any case, as it may be set later.
            idle_limit: (!idle_limit.is_empty()).then_some(if idle_limit == "0" {
                Duration::MAX
            } else {
                Duration::ZERO
            }),
            has_whole_timeouts: false,
        })
    }

    fn lift_idle_limit(&self) -> &'static str {
        "SET idle_session_timeout=0"
    }

    fn plan(
        &self,
        claims: &[Claim],
        _: &Facts,
        join: &mut dyn FnMut(Key) -> bool,
    ) -> Result<Vec<Step>> {
        let mut stages = BTreeMap::<(&[u8], Role), Vec<Step>>::new();
        let through = |door, behind| vec![Step::Take(door), Step::Take(behind), Step::Drop(door)];
        for claim in &outermost(claims) {
            let (name, is_reader, is_wide) = (claim.name, claim.mode == Mode::SHARED, claim.wide);
            let (door, inside) = match is_reader {
                true => (Role::ReadersDoor, Role::Readers),
                false => (Role::WritersDoor, Role::Writers),
            };
            for above in ancestors(name) {
                // A wide claim that has shut the door waits for this owner, which must not wait for it.
                let (behind, door_key) = (key(above, inside, true), key(above, door, is_reader));
                let steps = || if join(behind) { Vec::new() } else { through(door_key, behind) };
                stages.entry((above, door)).or_insert_with(steps);
            }
            let own = key(name, Role::Name, is_reader);
            let steps = match is_reader {
                true => through(key(name, Role::Turnstile, true), own),
                false => vec![Step::Take(own)],
            };
            stages.insert((name, Role::Name), steps);
            let drain = |inside| Step::Drain(key(name, inside, false), 0);
            if is_wide {
                let turnstile = key(name, Role::WritersTurnstile, true);
                let mut steps = through(turnstile, key(name, Role::WritersDoor, true));
                steps.push(drain(Role::Writers));
                stages.insert((name, Role::WritersDoor), steps);
            }
            if is_wide && !is_reader {
                let shut = Step::Take(key(name, Role::ReadersDoor, false));
                stages.insert((name, Role::ReadersDoor), vec![shut, drain(Role::Readers)]);
            }
        }
        Ok(stages.into_values().flatten().collect())
    }

    fn turnstile(&self, key: Key) -> Option<Key> {
        let pairs = [(Role::Name, Role::Turnstile), (Role::WritersDoor, Role::WritersTurnstile)];
        let (_, role) = pairs.into_iter().find(|&(of, _)| has_role(key, of) && !key.is_shared)?;
        Some(Key { hash: key.hash & !ROLE_BITS | role as u64, ..key })
    }

    fn can_collide(&self, step: Step) -> bool {
        let key = step.key();
        !key.is_shared && (has_role(key, Role::WritersDoor) || has_role(key, Role::Writers))
    }

    fn leftovers(&self, step: Step) -> Vec<Key> {
        vec![step.key()]
    }

    /// The wait is for a lock that ends with the statement, so that a timeout which races with the
    /// grant leaves nothing behind. The block keeps the timeout out of the server's log.
    fn attempt(&self, steps: &[Step], wait: Duration, facts: &Facts) -> String {
        let mut sql = String::new();
        if let Some(first) = steps.first().filter(|_| !wait.is_zero()) {
            let _ = write!(
                sql,
                "SET LOCAL statement_timeout=0;SET LOCAL lock_timeout={};\
                 DO $$BEGIN PERFORM {};EXCEPTION WHEN lock_not_available THEN END$$;",
                wait.as_millis() + 1,
                call("pg_advisory_xact_lock", first.key())
            );
        }
        let _ = write!(sql, "SELECT CASE WHEN {} THEN -1", facts.mismatch);
        for (done, &step) in steps.iter().enumerate() {
            let (take, release) =
                (call("pg_try_advisory_lock", step.key()), self.release(step.key()));
            let _ = match step {
                Step::Take(_) => write!(sql, " WHEN NOT {take} THEN {done}"),
                Step::Drop(_) => write!(sql, " WHEN NOT {release} THEN {done}"),
                Step::Drain(..) => {
                    write!(sql, " WHEN NOT {take} THEN {done} WHEN NOT {release} THEN {done}")
                }
            };
        }
        let _ = write!(sql, " ELSE {} END", steps.len());
        sql
    }

    fn release(&self, key: Key) -> String {
        call("pg_advisory_unlock", key)
    }

    fn has(&self, keys: &[Key]) -> String {
        format!(
            "(SELECT count(*)={} FROM {ADVISORY_LOCKS} AND pid=pg_backend_pid() AND {AS_LISTED} IN({}))",
            keys.len(),
            as_listed(keys.iter().copied())
        )
    }

    fn blocker(&self, ask: Ask, steps: &[Step]) -> Result<Option<String>> {
        let conflicts = steps.iter().flat_map(|&step| {
            let key = step.key();
            let readers = (!key.is_shared).then_some(Key { is_shared: true, ..key });
            let writer = (!self.can_collide(step)).then_some(Key { is_shared: false, ..key });
            readers.into_iter().chain(writer)
        });
        // Those at a turnstile come last, for they do not hold the name yet.
        let mut holders = ask(&format!(
            "SELECT pid,usename,coalesce(host(client_addr),CASE WHEN client_port<0 THEN 'localhost' END) \
             FROM (SELECT pid FROM {ADVISORY_LOCKS} AND {AS_LISTED} IN({}) AND database=\
             (SELECT oid FROM pg_database WHERE datname=current_database()) \
             ORDER BY objid::int8&{ROLE_BITS} IN(0,6) LIMIT 1) held LEFT JOIN pg_stat_activity USING(pid)",
            as_listed(conflicts)
        ))?;
        Ok(holders.pop().and_then(|row| <[String; 3]>::try_from(row).ok()).map(
            |[pid, user, host]| {
                // The address of another role's session is hidden.
                let from = if host.is_empty() { "" } else { " from " };
                format!("backend {pid} of {}{from}{}", escape(user), escape(host))
            },
        ))
    }

    fn cause(&self, failure: &Failure) -> Cause {
        match failure.code.as_str() {
            "40P01" => Cause::Deadlock,
            // query_canceled and lock_not_available.
            "57014" | "55P03" => Cause::Interrupted,
            _ => Cause::Other,
        }
    }
}

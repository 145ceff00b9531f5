//! PostgreSQL, whose advisory locks are shared or exclusive, and belong to one database.
//!
//! Each name has these keys. A claim goes *through* a door by taking it, then what lies behind
//! it, and dropping the door again, all in one statement.
//!
//! | Key | Claims on the name | Claims beneath it | A wide claim on it |
//! |---|---|---|---|
//! | Turnstile | Readers go through. A writer that waits long holds it. | | |
//! | Name | Hold it, in their mode | | Holds it, in its mode |
//! | Writers' door | | Writers go through, alone | Holds it, shared |
//! | Writers | | Writers hold it, shared | Waits until it is free |
//! | Readers' door | | Readers go through, together | Holds it, if it writes |
//! | Readers | | Readers hold it, shared | Waits until it is free, if it writes |

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use contract::claim::{Claim, Mode, ancestors, is_beneath};
use contract::error::{Result, escape, fail};
use xxhash_rust::xxh3::xxh3_64;

use crate::connection::Failure;
use crate::dialect::{Ask, Cause, Dialect, Facts, Key, Step, refuse_proxy, refuse_replica, row};

/// The low bits of a key, in the order in which a plan takes them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Turnstile,
    Name,
    WritersDoor,
    Writers,
    ReadersDoor,
    Readers,
}

const ROLE_BITS: u64 = 7;
const ADVISORY_LOCKS: &str = "pg_locks WHERE locktype='advisory' AND granted AND objsubid=1";
/// How `pg_locks` shows a key and its mode.
const AS_LISTED: &str = "(classid::int8<<32|objid::int8,mode='ShareLock')";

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
    keys.map(|key| format!("({},{})", key.hash, key.is_shared)).collect::<Vec<_>>().join(",")
}

/// Without what a wide claim covers. A wide reader with a writer beneath it would wait for that
/// writer in another such request, and so becomes a writer.
fn simplify(claims: &[Claim]) -> Vec<(&[u8], bool, bool)> {
    let wide: Vec<_> = claims.iter().filter(|claim| claim.wide).collect();
    let is_reader = |claim: &Claim| claim.mode == Mode::SHARED;
    let outermost = claims
        .iter()
        .filter(|claim| !wide.iter().any(|above| is_beneath(&claim.name, &above.name)));
    let has_writer = |above: &Claim| {
        above.wide && claims.iter().any(|it| !is_reader(it) && is_beneath(&it.name, &above.name))
    };
    outermost.map(|it| (&it.name[..], is_reader(it) && !has_writer(it), it.wide)).collect()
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
            return Err(refuse_proxy("set baton.session_pooling = on for the database"));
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
            idle_limit: (!["", "0"].contains(&idle_limit.as_str())).then_some(Duration::ZERO),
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
        for (name, is_reader, is_wide) in simplify(claims) {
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
            let mut shut = |door, is_shared, inside| {
                let drain = Step::Drain(key(name, inside, false), 0);
                stages.insert((name, door), vec![Step::Take(key(name, door, is_shared)), drain]);
            };
            if is_wide {
                shut(Role::WritersDoor, true, Role::Writers);
            }
            if is_wide && !is_reader {
                shut(Role::ReadersDoor, false, Role::Readers);
            }
        }
        Ok(stages.into_values().flatten().collect())
    }

    fn turnstile(&self, key: Key) -> Option<Key> {
        let turnstile = Key { hash: key.hash & !ROLE_BITS | Role::Turnstile as u64, ..key };
        (has_role(key, Role::Name) && !key.is_shared).then_some(turnstile)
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
             ORDER BY objid::int8&{ROLE_BITS}=0 LIMIT 1) held LEFT JOIN pg_stat_activity USING(pid)",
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

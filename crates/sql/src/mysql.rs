//! MySQL and MariaDB, whose `GET_LOCK` is exclusive and server-wide.
//!
//! A name has a main lock and a few reader slots. A writer takes the main lock, and then waits until
//! the slots are free. A reader takes a slot, and keeps it if the main lock is free after that.

use std::fmt::Write;
use std::time::Duration;

use contract::claim::{Claim, Mode};
use contract::error::{Result, escape, fail};
use xxhash_rust::xxh3::xxh3_128;

use crate::connection::Failure;
use crate::dialect::{Ask, Cause, Dialect, Facts, Key, Step, refuse_proxy, refuse_replica, row};

/// Every writer looks at each. The number is part of the format.
const SLOTS: u8 = 8;
/// A reader that finds all slots taken can wait for only one, so it soon looks at the others again.
const SLOT_WAIT: Duration = Duration::from_millis(10);

pub struct MySql;

fn main_lock(key: Key) -> String {
    format!("'baton:{:032x}'", key.hash)
}

fn slot(key: Key, number: u8) -> String {
    format!("'baton:{:032x}:{number}'", key.hash)
}

/// Calls `function` on each slot until it is true.
fn any_slot(key: Key, function: impl Fn(String) -> String, otherwise: &str) -> String {
    let cases = (0..SLOTS).map(|number| format!("WHEN {} THEN 1 ", function(slot(key, number))));
    format!("CASE {}ELSE {otherwise} END", cases.collect::<String>())
}

impl MySql {
    /// A condition that runs `step`, and is true if it fails.
    fn failure(&self, step: Step, wait: Duration, facts: &Facts) -> String {
        let timeout = |time: Duration| match time.as_secs_f64() {
            seconds if facts.has_whole_timeouts => seconds.ceil(),
            seconds => (seconds * 1e6).ceil() / 1e6,
        };
        let get = |name: String, wait| format!("GET_LOCK({name},{})", timeout(wait));
        let take_slot =
            |key, otherwise: &str| any_slot(key, |it| get(it, Duration::ZERO), otherwise);
        let main = main_lock(step.key());
        let success = match step {
            Step::Take(key) if !key.is_shared => get(main, wait),
            Step::Take(key) if wait.is_zero() => format!(
                "IF(IF(IS_FREE_LOCK({main}),{},0),IF(IS_FREE_LOCK({main}),1,{}=2),0)",
                take_slot(key, "0"),
                self.release(key)
            ),
            // It queues for the main lock, and keeps that until it has a slot.
            Step::Take(key) => {
                let last_resort = get(slot(key, fastrand::u8(..SLOTS)), wait.min(SLOT_WAIT));
                format!(
                    "IF({},IF({},RELEASE_LOCK({main}),RELEASE_LOCK({main})=2),0)",
                    get(main.clone(), wait),
                    take_slot(key, &last_resort)
                )
            }
            Step::Drain(key, number) if wait.is_zero() => {
                return format!("IS_USED_LOCK({})", slot(key, number));
            }
            Step::Drain(key, number) => {
                format!(
                    "IF({},RELEASE_LOCK({}),0)",
                    get(slot(key, number), wait),
                    slot(key, number)
                )
            }
            Step::Drop(key) => self.release(key),
        };
        format!("{success} IS NOT TRUE")
    }
}

impl Dialect for MySql {
    fn describe(&self, ask: Ask, session: u64) -> Result<Facts> {
        // A UUID ends in the server's MAC address, or in a number that it drew when it started.
        let [server, database, id, read_only, has_no_writes, peer, is_pinned, idle_limit, version] =
            row(ask("SELECT HEX(CONCAT_WS(' ',@@hostname,@@port,@@datadir,RIGHT(UUID(),12))),\
                 HEX(DATABASE()),@@server_id,@@read_only,@@innodb_read_only,CONNECTION_ID(),\
                 @baton_session_pooling IS TRUE,@@global.wait_timeout,VERSION() LIMIT 1")?)?;
        if peer.parse() != Ok(session) && is_pinned != "1" {
            return Err(refuse_proxy("run SET @baton_session_pooling = 1 on connecting"));
        }
        // From MariaDB 12 on it is a word.
        let demoted = match (read_only.as_str(), has_no_writes.as_str()) {
            ("0", "0" | "OFF") => "@@read_only",
            ("OFF", "0" | "OFF") => "@@read_only<>'OFF'",
            _ => return Err(refuse_replica("read-only, as a replica is")),
        };
        let is_hex = database.bytes().all(|byte| byte.is_ascii_hexdigit());
        let other_database = match is_hex && !database.is_empty() {
            true => format!("NOT DATABASE()<=>x'{database}'"),
            false => "DATABASE() IS NOT NULL".into(),
        };
        let id = id.parse::<u64>().unwrap_or(0);
        Ok(Facts {
            mismatch: format!("{demoted} OR @@server_id<>{id} OR {other_database}"),
            demoted: demoted.into(),
            idle_limit: idle_limit.parse().ok().map(Duration::from_secs),
            has_whole_timeouts: !version.contains("MariaDB"),
            server,
            database,
        })
    }

    fn vet(&self, ask: Ask) -> Result<()> {
        let show = |what: &str, names: &str| {
            ask(&format!("SHOW GLOBAL {what} WHERE Variable_name IN({names})"))
        };
        let variables = show("VARIABLES", "'wsrep_on','group_replication_single_primary_mode'")?;
        let status = show("STATUS", "'Slaves_running','Slave_running','wsrep_ready'")?;
        let mut is_replica = false;
        for pair in variables.iter().chain(&status) {
            match [0, 1].map(|at| pair.get(at).map_or("", String::as_str)) {
                ["wsrep_on" | "wsrep_ready", "ON"] => {
                    return Err(refuse_replica("a node of Galera"));
                }
                ["group_replication_single_primary_mode", "OFF"] => {
                    return Err(refuse_replica("one of several primaries"));
                }
                ["Slaves_running" | "Slave_running", value] => {
                    is_replica |= !matches!(value, "0" | "OFF");
                }
                _ => {}
            }
        }
        // MySQL 8 shows it only here, and only to a user with REPLICATION CLIENT.
        if !status.iter().any(|pair| pair[0].starts_with("Slave")) {
            let channels = ask("SHOW REPLICA STATUS").unwrap_or_default();
            let mut threads = channels.iter().filter_map(|channel| channel.get(10..12)).flatten();
            is_replica = threads.any(|is_running| is_running != "No");
        }
        if is_replica { Err(refuse_replica("a replica")) } else { Ok(()) }
    }

    /// A limit that the application has set for its own session stays.
    fn lift_idle_limit(&self) -> &'static str {
        "SET SESSION wait_timeout=IF(@@wait_timeout=@@global.wait_timeout,2147483,@@wait_timeout)"
    }

    fn plan(
        &self,
        claims: &[Claim],
        facts: &Facts,
        _: &mut dyn FnMut(Key) -> bool,
    ) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        for claim in claims {
            if claim.wide {
                return Err(fail!(
                    Unsupported,
                    "MySQL and MariaDB have no wide(). Use PostgreSQL, a Mutex or a RedisMutex"
                ));
            }
            let hash = xxh3_128(&[facts.database.as_bytes(), b":", &claim.name].concat());
            let key = Key { hash, is_shared: claim.mode == Mode::SHARED };
            steps.push(Step::Take(key));
            steps.extend((0..SLOTS).filter(|_| !key.is_shared).map(|it| Step::Drain(key, it)));
        }
        Ok(steps)
    }

    /// A reader has the main lock for a moment, and a writer each slot.
    fn leftovers(&self, step: Step) -> Vec<Key> {
        [false, true].map(|is_shared| Key { is_shared, ..step.key() }).into()
    }

    fn attempt(&self, steps: &[Step], wait: Duration, facts: &Facts) -> String {
        let mut sql = String::from("SELECT");
        if facts.has_whole_timeouts && wait.subsec_nanos() != 0 {
            let _ = write!(sql, "/*+ MAX_EXECUTION_TIME({}) */", wait.as_millis() + 1);
        }
        let _ = write!(sql, " CASE WHEN {} THEN -1", facts.mismatch);
        for (done, &step) in steps.iter().enumerate() {
            let wait = if done == 0 { wait } else { Duration::ZERO };
            let _ = write!(sql, " WHEN {} THEN {done}", self.failure(step, wait, facts));
        }
        let _ = write!(sql, " ELSE {} END n", steps.len());
        sql
    }

    fn release(&self, key: Key) -> String {
        let release = |name| format!("RELEASE_LOCK({name})");
        if key.is_shared { any_slot(key, release, "0") } else { release(main_lock(key)) }
    }

    fn has(&self, keys: &[Key]) -> String {
        let is_own = |name| format!("IS_USED_LOCK({name})=CONNECTION_ID()");
        let has = |&key: &Key| match key.is_shared {
            true => any_slot(key, is_own, "0"),
            false => is_own(main_lock(key)),
        };
        keys.iter().map(has).collect::<Vec<_>>().join(" AND ")
    }

    fn blocker(&self, ask: Ask, steps: &[Step]) -> Result<Option<String>> {
        // A writer that has the main lock may itself be waiting for a reader.
        let (drains, takes): (Vec<_>, Vec<_>) =
            steps.iter().partition(|step| matches!(step, Step::Drain(..)));
        let mut users = String::new();
        for &step in drains.into_iter().chain(takes) {
            let name = match step {
                Step::Drain(key, number) => slot(key, number),
                _ => main_lock(step.key()),
            };
            let _ = write!(users, "IS_USED_LOCK({name}),");
        }
        let [session] = row(ask(&format!("SELECT COALESCE({users}NULL) n"))?)?;
        if session.is_empty() {
            return Ok(None);
        }
        // It lists the sessions of other users only for one with PROCESS.
        let sessions = ask("SHOW PROCESSLIST").unwrap_or_default();
        Ok(Some(match sessions.iter().find(|it| it.len() > 2 && it[0] == session) {
            Some(it) => {
                format!("connection {session} of {} from {}", escape(&it[1]), escape(&it[2]))
            }
            None => format!("connection {session}"),
        }))
    }

    fn cause(&self, failure: &Failure) -> Cause {
        match failure.code.as_str() {
            // ER_LOCK_DEADLOCK on MariaDB, ER_USER_LOCK_DEADLOCK on MySQL.
            "1213" | "3058" => Cause::Deadlock,
            // KILL QUERY, MariaDB's max_statement_time, and MySQL's max_execution_time.
            "1317" | "1969" | "3024" => Cause::Interrupted,
            _ => Cause::Other,
        }
    }
}

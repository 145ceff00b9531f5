//! MySQL and MariaDB, whose `GET_LOCK` is exclusive and server-wide.
//!
//! A name has a main lock and a few reader slots. A writer takes the main lock, and then waits until
//! the slots are free. A reader takes a slot, and keeps it if the main lock is free after that.

use std::fmt::Write;
use std::time::Duration;

use contract::claim::{Claim, Mode};
use contract::error::{Result, escape, fail};
use xxhash_rust::xxh3::xxh3_64;

use crate::connection::Failure;
use crate::dialect::{Ask, Cause, Dialect, Facts, Key, Step, refuse_proxy, refuse_replica, row};

/// Every writer looks at each. The number is part of the format.
const SLOTS: u8 = 8;
const DIGITS: &str = "0123456789";
/// A reader that finds all slots taken cannot wait for them all, so it pauses. This is false.
const PAUSE: &str = "SLEEP(0.01)=2";

pub struct MySql;

/// The names of a key's locks, as SQL.
struct Names(String);

impl Names {
    fn of(key: Key) -> Self {
        Self(format!("'baton:{:016x}", key.hash))
    }

    fn main(&self) -> String {
        [&self.0, "'"].concat()
    }

    /// The one after the last is the main lock.
    fn slot(&self, number: u8) -> String {
        if number == SLOTS {
            return self.main();
        }
        [&self.0, ":", &DIGITS[number.into()..][..1], "'"].concat()
    }

    /// Evaluates `condition` for each slot until it is true.
    fn any_slot(&self, condition: impl Fn(String) -> String, otherwise: &str) -> String {
        let cases =
            (0..SLOTS).map(|number| ["WHEN ", &condition(self.slot(number)), " THEN 1 "].concat());
        ["CASE ", &cases.collect::<String>(), "ELSE ", otherwise, " END"].concat()
    }

    fn release(&self, is_shared: bool) -> String {
        let release = |name: String| ["RELEASE_LOCK(", &name, ")"].concat();
        if is_shared { self.any_slot(release, "0") } else { release(self.main()) }
    }

    /// A condition that runs `step`, and is true if it fails.
    fn failure(&self, step: Step, wait: Duration, facts: &Facts) -> String {
        let get = |name: String, wait: Duration| match wait.as_micros().div_ceil(1000) {
            0 => ["GET_LOCK(", &name, ",0)"].concat(),
            time if facts.has_whole_timeouts => format!("GET_LOCK({name},{})", time.div_ceil(1000)),
            time => format!("GET_LOCK({name},{time}e-3)"),
        };
        let take_slot = |otherwise: &str| self.any_slot(|it| get(it, Duration::ZERO), otherwise);
        let success = match step {
            Step::Drain(_, number) if wait.is_zero() => {
                return ["IS_USED_LOCK(", &self.slot(number), ")"].concat();
            }
            Step::Drain(_, number) => {
                let slot = self.slot(number);
                format!("IF({},RELEASE_LOCK({slot}),0)", get(slot.clone(), wait))
            }
            Step::Take(key) if !key.is_shared => get(self.main(), wait),
            Step::Take(_) if wait.is_zero() => format!(
                "IF(IF(IS_FREE_LOCK({main}),{},0),IF(IS_FREE_LOCK({main}),1,{}=2),0)",
                take_slot("0"),
                self.release(true),
                main = self.main()
            ),
            // It queues for the main lock, and keeps that until it has a slot.
            Step::Take(_) => format!(
                "IF({},IF({},{release},{release}=2),0)",
                get(self.main(), wait),
                take_slot(PAUSE),
                release = self.release(false)
            ),
            Step::Drop(key) => self.release(key.is_shared),
        };
        success + " IS NOT TRUE"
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
            true => format!("NOT(CAST(DATABASE() AS BINARY)<=>x'{database}')"),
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
        "SET SESSION wait_timeout=\
         CAST(IF(@@wait_timeout=@@global.wait_timeout,2147483,@@wait_timeout) AS UNSIGNED)"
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
            let hash = xxh3_64(&[facts.database.as_bytes(), b":", &claim.name].concat());
            let key = Key { hash, is_shared: claim.mode == Mode::SHARED };
            steps.push(Step::Take(key));
            steps.extend((0..SLOTS).filter(|_| !key.is_shared).map(|it| Step::Drain(key, it)));
        }
        Ok(steps)
    }

    /// It must still stay behind a waiting writer.
    fn join(&self, key: Key) -> Option<Step> {
        key.is_shared.then_some(Step::Drain(key, SLOTS))
    }

    /// A reader has the main lock for a moment, and a writer each slot.
    fn leftovers(&self, step: Step) -> Vec<Key> {
        [false, true].map(|is_shared| Key { is_shared, ..step.key() }).into()
    }

    fn attempt(&self, steps: &[Step], wait: Duration, facts: &Facts) -> String {
        let mut sql = String::with_capacity(1024) + "SELECT";
        if facts.has_whole_timeouts && wait.subsec_nanos() != 0 {
            let _ = write!(sql, "/*+ MAX_EXECUTION_TIME({}) */", wait.as_millis() + 1);
        }
        sql.extend([" CASE WHEN ", &facts.mismatch, " THEN -1"]);
        let (mut done, mut wait) = (0, wait);
        for of_one_key in steps.chunk_by(|one, next| one.key() == next.key()) {
            let names = Names::of(of_one_key[0].key());
            for &step in of_one_key {
                let failure = names.failure(step, std::mem::take(&mut wait), facts);
                let _ = write!(sql, " WHEN {failure} THEN {done}");
                done += 1;
            }
        }
        let _ = write!(sql, " ELSE {done} END n");
        sql
    }

    fn release(&self, key: Key) -> String {
        Names::of(key).release(key.is_shared)
    }

    fn has(&self, keys: &[Key]) -> String {
        let is_own = |name| format!("IS_USED_LOCK({name})=CONNECTION_ID()");
        let has = |&key: &Key| match key.is_shared {
            true => Names::of(key).any_slot(is_own, "0"),
            false => is_own(Names::of(key).main()),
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
                Step::Drain(key, number) => Names::of(key).slot(number),
                _ => Names::of(step.key()).main(),
            };
            let _ = write!(users, "IS_USED_LOCK({name}),");
        }
        let [session] = row(ask(&format!("SELECT COALESCE({users}NULL) n"))?)?;
        if session.is_empty() {
            // All that can stop a reader then is that the slots are taken.
            let has_reader = steps.iter().any(|step| step.key().is_shared);
            return Ok(
                has_reader.then(|| format!("up to {SLOTS} readers, the most on this server"))
            );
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

//! How many of a primary's followers must acknowledge a write.
//!
//! Any replica may be promoted, so all count, with two exceptions. One that has hung is given up
//! after a few seconds, unless it is the last. And a follower that has never answered promptly,
//! such as a migration tool that acknowledges on a timer, is *excused* for as long as that lasts.

use std::time::{Duration, Instant};

use contract::time::Deadline;
use redis::InfoDict;

/// A replica that is asked answers within this.
pub(super) const PROMPT: Duration = Duration::from_millis(50);
/// Replicas also acknowledge each second unasked. One that is silent for this long has hung.
const HUNG: Duration = Duration::from_secs(3);
/// Redis's default `repl-timeout`, after which a primary drops a silent replica.
const DROPPED: Duration = Duration::from_secs(60);
/// The only follower is excused for nothing less than this, which a mere distance never takes.
const VERY_LATE: Duration = Duration::from_millis(500);
const LATE_TO_EXCUSE: u32 = 2;
const PROMPT_TO_REINSTATE: u32 = 2;
/// After this many prompt answers in a row, the followers are replicas and are never excused.
const PROMPT_TO_PROVE: u32 = 8;
/// `LATE_TO_EXCUSE` and `PROMPT_TO_PROVE` where no follower would be left. A timer's answer is
/// prompt by chance, but not twice in a row.
const TO_EXCUSE_ALL: (u32, u32) = (3, 2);
const TRIAL_EVERY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Replicas {
    /// The followers that have not hung, or 1 if all have.
    pub count: u32,
    /// Their addresses, unless the server does not list them.
    listed: Option<Vec<String>>,
    /// One has left, perhaps to be promoted. The primary must be found anew.
    pub has_lost_one: bool,
    record: Record,
}

/// How the present followers have answered.
#[derive(Default)]
struct Record {
    excused: u32,
    /// When to see whether the excused have become prompt.
    trial: Option<Deadline>,
    prompt_in_a_row: u32,
    late_in_a_row: u32,
    most_prompt_in_a_row: u32,
    missing_since: Option<Instant>,
}

struct Follower {
    address: String,
    has_hung: bool,
    /// It announces no port, so nobody could promote it.
    is_tool: bool,
}

fn follower(line: &str) -> Option<Follower> {
    let field = |name| line.split(',').find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
    // Dragonfly gives no offset, and its lag counts writes, not seconds.
    let lag = field("offset").and(field("lag")).and_then(|lag| lag.parse().ok());
    matches!(field("state"), Some("online" | "stable_sync")).then(|| Follower {
        address: [field("ip"), field("port")].map(Option::unwrap_or_default).join(":"),
        has_hung: lag.is_some_and(|lag| Duration::from_secs(lag) >= HUNG),
        is_tool: field("port") == Some("0"),
    })
}

impl Replicas {
    pub fn is_listed(&self) -> bool {
        self.listed.is_some()
    }

    /// Takes in the answer to `INFO replication`, if the server gave one.
    pub fn list(&mut self, info: Option<&InfoDict>) {
        let lines: Vec<String> = (0..).map_while(|at| info?.get(&format!("slave{at}"))).collect();
        let connected = info.and_then(|info| info.get::<u32>("connected_slaves"));
        if lines.is_empty() && connected != Some(0) {
            self.listed = None;
            return;
        }
        let (hung, well): (Vec<_>, Vec<_>) =
            lines.iter().filter_map(|line| follower(line)).partition(|it| it.has_hung);
        let addresses = Some(well.iter().map(|it| it.address.clone()).collect());
        if self.listed != addresses {
            (self.listed, self.record) = (addresses, Record::default());
            let tools = well.iter().filter(|it| it.is_tool).count();
            if tools < well.len() {
                self.excuse(tools as u32);
            }
        }
        self.recount((well.len() as u32).max(hung.iter().any(|it| !it.is_tool).into()));
    }

    /// Takes in that `answers` followers of a server that does not list them have answered.
    pub fn found(&mut self, answers: u32) {
        if answers > self.count {
            (self.count, self.record) = (answers, Record::default());
        }
    }

    fn recount(&mut self, count: u32) {
        self.has_lost_one |= count < self.count;
        self.count = count;
    }

    fn excuse(&mut self, followers: u32) {
        (self.record.excused, self.record.trial) = (followers, Some(Deadline::after(TRIAL_EVERY)));
    }

    pub fn required(&self) -> u32 {
        self.count.saturating_sub(self.record.excused)
    }

    /// For how many to wait at first: those that are required, or all for a trial.
    pub fn expected(&self) -> u32 {
        if self.record.trial.is_some_and(Deadline::has_passed) {
            self.count
        } else {
            self.required()
        }
    }

    /// Takes in how many of the `expected` answered promptly. Returns whether that is enough.
    /// Where replicas are optional it always is.
    pub fn answered_promptly(&mut self, answers: u32, expected: u32, is_optional: bool) -> bool {
        let (required, record) = (self.required(), &mut self.record);
        if answers >= self.count {
            (record.late_in_a_row, record.missing_since) = (0, None);
            record.prompt_in_a_row = record.prompt_in_a_row.saturating_add(1);
            record.most_prompt_in_a_row = record.most_prompt_in_a_row.max(record.prompt_in_a_row);
            if record.prompt_in_a_row >= PROMPT_TO_REINSTATE {
                record.excused = 0;
            }
            return true;
        }
        record.prompt_in_a_row = 0;
        let is_enough = answers >= required || is_optional;
        if is_enough && answers < expected {
            self.excuse(self.count - answers);
        }
        is_enough
    }

    /// Takes in that all answered after `time`, and only `prompt` of them promptly.
    pub fn answered_late(&mut self, prompt: u32, time: Duration, may_excuse_all: bool) {
        let record = &mut self.record;
        record.missing_since = None;
        record.late_in_a_row += u32::from(prompt > 0 || (may_excuse_all && time >= VERY_LATE));
        let (late, proof) =
            if prompt > 0 { (LATE_TO_EXCUSE, PROMPT_TO_PROVE) } else { TO_EXCUSE_ALL };
        if record.late_in_a_row >= late && record.most_prompt_in_a_row < proof {
            record.late_in_a_row = 0;
            self.excuse(self.count.saturating_sub(prompt));
        }
    }

    /// Takes in that only `answers` answered at all. Without a list, one that has hung cannot be
    /// told from one that has gone, and is waited for as long as a primary would keep it.
    pub fn answered_too_few(&mut self, answers: u32) {
        let missing_for = self.record.missing_since.get_or_insert_with(Instant::now).elapsed();
        if !self.is_listed() && missing_for >= if answers == 0 { DROPPED } else { HUNG } {
            self.recount(answers);
            self.record = Record::default();
        }
    }
}

#[cfg(test)]
mod tests;

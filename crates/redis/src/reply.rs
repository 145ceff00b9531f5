//! What the script says: its replies, and its messages to waiters.

use std::time::Duration;

use contract::backend::Class;
use contract::dead_holders::DeadHolder;
use contract::party::{Holder, Obstacle, Process};
use contract::time::show;
use host::Id;
use redis::Value;
use redis_client::Token;
use redis_client::failure::{Outcome, fields, read, unexpected};

/// The reply to `acquire`.
pub enum Answer {
    Granted {
        fence: u64,
        /// It was handed over by a client that could not say so.
        missed_notice: bool,
        /// In a cohort: the members before this one.
        ahead: Option<Vec<Id>>,
    },
    Queued(Queued),
    /// So much had expired that the script has only cleared some of it.
    Again,
    Busy {
        lease_key: Option<Vec<u8>>,
        blocker: Option<Token>,
    },
    /// The queue of the claim at this position is full.
    Full(usize),
}

#[derive(Default)]
pub struct Queued {
    pub arrival: u64,
    /// How many wait ahead for the name.
    pub place: u32,
    /// For this long the blocker will notify when it goes; zero if it may not.
    pub quiet_for: Duration,
    /// Whether the server that ran the script has the connection's subscription.
    pub is_subscribed: bool,
    /// The key of the lease that is in the way, which another program may delete.
    pub lease_key: Option<Vec<u8>>,
    pub blocker: Option<Token>,
    /// About how many wait under the prefix.
    pub crowd: u32,
    pub is_behind_waiter: bool,
}

/// What an `acquire` found on its way.
#[derive(Default)]
pub struct Findings {
    pub dead_holders: Vec<DeadHolder>,
    /// Pinned keys whose time is up, for a sweep.
    pub overdue: Vec<Vec<u8>>,
    /// More has expired than it has cleared.
    pub has_backlog: bool,
}

impl Findings {
    fn parse(reply: Value) -> Outcome<Self> {
        if reply == Value::Int(0) {
            return Ok(Self::default());
        }
        let mut next = fields(reply)?;
        let dead_holders = read::<Vec<Value>>(next())?.into_iter();
        let parse = |dead| parse_dead_holder(&mut fields(dead)?, "whose TTL ran out");
        let dead_holders = dead_holders.map(parse).collect::<Outcome<_>>()?;
        Ok(Self { dead_holders, overdue: read(next())?, has_backlog: read(next())? })
    }
}

/// The reply to `sweep`, with the time until the next request expires.
pub fn parse_sweep(reply: Value) -> Outcome<(Findings, Duration)> {
    let mut next = fields(reply)?;
    Ok((Findings::parse(next())?, Duration::from_millis(read(next())?)))
}

impl Answer {
    pub fn parse(reply: Value) -> Outcome<(Self, Findings)> {
        if let Value::Int(fence) = reply {
            let answer = Self::Granted { fence: fence as u64, missed_notice: false, ahead: None };
            return Ok((answer, Findings::default()));
        }
        let mut next = fields(reply)?;
        let word: String = read(next())?;
        let findings = Findings::parse(next())?;
        let answer = match word.as_str() {
            "granted" => Self::Granted {
                fence: read(next())?,
                missed_notice: read(next())?,
                ahead: read::<Option<Vec<u8>>>(next())?.as_deref().map(parse_ids).transpose()?,
            },
            "queued" => Self::Queued(Queued {
                arrival: read(next())?,
                place: read(next())?,
                quiet_for: Duration::from_millis(read(next())?),
                is_subscribed: read(next())?,
                lease_key: read(next())?,
                blocker: parse_token(next())?,
                crowd: read(next())?,
                is_behind_waiter: read(next())?,
            }),
            "again" => Self::Again,
            "busy" => Self::Busy { lease_key: read(next())?, blocker: parse_token(next())? },
            "full" => Self::Full(read::<usize>(next())?.saturating_sub(1)),
            _ => return Err(unexpected()),
        };
        Ok((answer, findings))
    }
}

fn parse_dead_holder(next: &mut impl FnMut() -> Value, fate: &'static str) -> Outcome<DeadHolder> {
    let (name, process) = (read(next())?, parse_process(next())?.ok_or_else(unexpected)?);
    Ok(DeadHolder { class: Class::Redis, name, process, fate })
}

/// The holders that have ended, each with the position of its token, and the keys that the rest need.
type Eviction = (Vec<(usize, DeadHolder)>, Vec<Vec<u8>>);

/// The reply to `evict`.
pub fn parse_eviction(reply: Value) -> Outcome<Eviction> {
    let parse = |holder| {
        let mut next = fields(holder)?;
        Ok((read(next())?, parse_dead_holder(&mut next, "which died")?))
    };
    let mut next = fields(reply)?;
    Ok((read::<Vec<Value>>(next())?.into_iter().map(parse).collect::<Outcome<_>>()?, read(next())?))
}

pub fn parse_token(reply: Value) -> Outcome<Option<Token>> {
    match parse_ids(&read::<Option<Vec<u8>>>(reply)?.unwrap_or_default())?[..] {
        [first, second] => Ok(Some(Token(first, second))),
        _ => Ok(None),
    }
}

/// The second halves of tokens, one after another.
pub fn parse_ids(text: &[u8]) -> Outcome<Vec<Id>> {
    let parse = |id| Id::from_str_radix(str::from_utf8(id).ok()?, 16).ok();
    text.chunks(16).map(parse).collect::<Option<_>>().ok_or_else(unexpected)
}

pub fn parse_process(reply: Value) -> Outcome<Option<Process>> {
    let Some((host, pid, file, line, time)) = read::<Option<(_, _, Vec<u8>, _, i64)>>(reply)?
    else {
        return Ok(None);
    };
    let time = Some(Duration::from_millis(time.max(0) as u64));
    Ok(Some(Process { host, pid, site: (!file.is_empty()).then_some((file, line)), time }))
}

/// The reply to `inspect`.
pub fn parse_obstacle(reply: Value) -> Outcome<Obstacle> {
    let mut next = fields(reply)?;
    let (waiting, foreign_ttl) = (read(next())?, read::<Option<i64>>(next())?);
    let other = if foreign_ttl.is_some() { Holder::Foreign } else { Holder::None };
    let holder = parse_process(next())?.map_or(other, Holder::Process);
    let step = Duration::from_millis(read(next())?);
    let remark = if step >= Duration::from_secs(1) {
        Some(format!(
            "The clock of Redis has stepped back, so this hold lasts about {} too long if its \
             holder is dead",
            show(step)
        ))
    } else {
        (foreign_ttl == Some(-1))
            .then(|| "Its key has no TTL, so if that program is gone, use `baton release`".into())
    };
    Ok(Obstacle { name: read(next())?, holder, waiting, remark })
}

/// The value of a name's key, the last fence given out, and the other keys of the name's holders.
type Holders = (Vec<u8>, u64, Vec<Vec<u8>>);

/// The reply to `find_holders`.
pub fn parse_holders(reply: Value) -> Outcome<Option<Holders>> {
    let mut next = fields(reply)?;
    let Some(value) = read(next())? else { return Ok(None) };
    Ok(Some((value, read(next())?, read(next())?)))
}

/// A message to a waiter. Of two, the greater supersedes the other.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Notice {
    /// Of the waiter's latest heartbeat that the script knew of.
    pub serial: u64,
    /// With a fence the lock was handed over for all the time that the heartbeat asked for.
    /// Without, the waiter should ask again.
    pub fence: Option<u64>,
    /// In a cohort: the members before this one.
    pub ahead: Option<Vec<Id>>,
}

impl Notice {
    pub fn parse(message: &[u8]) -> Option<(Token, Self)> {
        let field = |at: usize, radix| {
            u64::from_str_radix(str::from_utf8(message.get(at * 16..at * 16 + 16)?).ok()?, radix)
                .ok()
        };
        Some((
            Token(field(0, 16)?, field(1, 16)?),
            Self {
                serial: field(2, 10)?,
                fence: field(3, 10).filter(|_| message.get(64) == Some(&b'!')),
                ahead: message.get(66..).map(parse_ids).transpose().ok()?,
            },
        ))
    }
}

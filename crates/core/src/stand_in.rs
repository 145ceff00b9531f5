//! Claims in the host's table that stand in for those of another back end.
//!
//! A waiter has a *turn*: it queues for that claim, and holds it while it waits at the server. A holder
//! has a *note*, which keeps nobody out, and says who it is. To the table both are ordinary claims.
//!
//! Their names are `MARK`, the kind, the class, the hash of the name, the number of the queue, and
//! as much of the name as fits.

use contract::backend::Class;
use contract::claim::{Claim, MAX_NAME, Mode, Relation, hash_name};
use contract::party::{Holder, Obstacle, Party};

const MARK: &[u8] = b"\0baton\xff";
const QUEUE_AT: usize = MARK.len() + 2 + 16;
const NAME_AT: usize = QUEUE_AT + 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Turn = b't' as isize,
    Note = b'n' as isize,
}

fn name(kind: Kind, class: Class, queue: u64, of: &Claim) -> Vec<u8> {
    let numbers = format!("{:016x}{queue:016x}", of.hash);
    let shown = &of.name[..of.name.len().min(MAX_NAME - NAME_AT)];
    [MARK, &[kind as u8, b'0' + class as u8], numbers.as_bytes(), shown].concat()
}

/// What a name stands in for, if it is one of these.
pub fn parse(name: &[u8]) -> Option<(Kind, Class, &[u8])> {
    let &[kind, class, ..] = name.strip_prefix(MARK)? else { return None };
    let kind = [Kind::Turn, Kind::Note].into_iter().find(|&it| it as u8 == kind)?;
    let class = *Class::ALL.get(usize::from(class.wrapping_sub(b'0')))?;
    let shown = name.get(NAME_AT..)?;
    let hash = format!("{:016x}", hash_name(shown));
    let is_whole = name.len() == MAX_NAME || name[..QUEUE_AT].ends_with(hash.as_bytes());
    is_whole.then_some((kind, class, shown))
}

/// A request with writers queues only for their names, so that it holds back no other reader.
pub fn turns(
    class: Class,
    queue: u64,
    claims: &[Claim],
    has_limit: bool,
) -> impl Iterator<Item = Claim> {
    let has_writer = claims.iter().any(|claim| claim.mode != Mode::SHARED);
    let queued = claims.iter().filter(move |claim| !has_writer || claim.mode != Mode::SHARED);
    queued.map(move |claim| Claim {
        // Who has the turn is a waiter too.
        max_waiters: claim.max_waiters.filter(|_| has_limit).map(|limit| limit.saturating_sub(1)),
        ..Claim::new(&name(Kind::Turn, class, queue, claim), Mode::EXCLUSIVE)
    })
}

pub fn notes(class: Class, queue: u64, claims: &[Claim]) -> impl Iterator<Item = Claim> {
    claims.iter().map(move |claim| Claim::new(&name(Kind::Note, class, queue, claim), claim.mode))
}

/// Adds what the table's `parties` show to what the server has said, if it could be asked.
pub fn explain(
    (class, queue, claims): (Class, u64, &[Claim]),
    parties: &[Party],
    of_server: Option<Obstacle>,
) -> Obstacle {
    // A request that has not connected may be for any place. Once it has, it has a second turn.
    let standing_in = |kind, claim: &Claim| {
        let (own, unknown) = (name(kind, class, queue, claim), name(kind, class, 0, claim));
        parties.iter().filter(move |party| match party.name() {
            theirs if theirs == unknown => !party.is_holder,
            theirs if queue == 0 => theirs.starts_with(&own[..QUEUE_AT]),
            theirs => theirs == own,
        })
    };
    let local = claims.iter().find_map(|claim| {
        let conflicts = |it: &&Party| it.claim.mode.relation(claim.mode) == Relation::Conflict;
        Some((
            claim.name.to_vec(),
            standing_in(Kind::Note, claim).find(conflicts)?.process.clone()?,
        ))
    });
    let (name, local) = local.unzip();
    let holder = match (of_server.map(|obstacle| obstacle.holder), local) {
        (Some(Holder::None), _) => Holder::None,
        (_, Some(process)) => Holder::Process(process),
        (Some(holder), None) => holder,
        (None, None) => Holder::Described("a process elsewhere".into()),
    };
    let waiting = claims.iter().map(|claim| standing_in(Kind::Turn, claim).count()).max();
    Obstacle { name, holder, waiting: waiting.unwrap_or(0), remark: None }
}

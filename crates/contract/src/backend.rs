//! What a back end implements: [`Backend`] for a place that grants claims, and [`Ticket`] for one
//! request there. Re-entry, deadlines, retries and statistics are the core's.

use std::any::Any;
use std::rc::Rc;
use std::time::Duration;

use crate::claim::Claim;
use crate::error::{Error, Result, fail, quote};
use crate::party::{Obstacle, Party};
use crate::settings::Settings;

/// The kinds of back end, in the order in which `all()` takes them. The statistics file stores
/// these numbers, so a new one goes last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Local,
    Flock,
    Redis,
    Database,
}

impl Class {
    pub const ALL: [Self; 4] = [Self::Local, Self::Flock, Self::Redis, Self::Database];

    pub fn name(self) -> &'static str {
        match self {
            Self::Local => "Mutex",
            Self::Flock => "FlockMutex",
            Self::Redis => "RedisMutex",
            Self::Database => "DatabaseMutex",
        }
    }
}

/// What not every back end can do. All grant exclusive claims.
#[derive(Clone, Copy, PartialEq)]
pub enum Feature {
    Shared,
    Wide,
    Permits,
    /// It keeps a queue, which can be fair and have a limit.
    Queue,
    /// It answers [`Backend::parties`].
    Listing,
}

impl Feature {
    pub const ALL: [Self; 5] =
        [Self::Shared, Self::Wide, Self::Permits, Self::Queue, Self::Listing];
    pub const NAMES: [&str; 5] = ["shared", "wide", "permits", "queue", "listing"];
}

/// Whether a back end has its connection, or must get one from the caller for each acquisition.
#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    Own,
    /// The caller has one.
    AtHand,
    /// Asking for it may open one, so that is put off for as long as possible.
    ToBeMade,
}

/// One place that grants claims: a file, a prefix on a server, or a database.
pub trait Backend: Any {
    fn kind(&self) -> (Class, &[Feature]);

    fn enter(
        self: Rc<Self>,
        request: &Request,
        settings: &Settings,
    ) -> Result<Entry<Box<dyn Ticket>>>;

    /// As `enter`, for a request that will have to wait, if that saves a try.
    fn enqueue(self: Rc<Self>, _request: &Request) -> Option<Box<dyn Ticket>> {
        None
    }

    /// Unless it is `Own`, the core enters the back end that the caller gives for this one.
    fn link(&self) -> Link {
        Link::Own
    }

    /// Makes the host's waiters queue in the table, and only the first enter. The number keeps this
    /// place's queues apart from another's, and is 0 if the place is not known yet.
    fn host_queue(&self) -> Option<u64> {
        None
    }

    /// Whether others may be waiting here for the caller. It must then not stay in its host's
    /// queue, where the place cannot see that it is part of a deadlock.
    fn may_be_awaited(&self) -> bool {
        false
    }

    /// Whether equal names here and in `held`, which is in use, are the same lock. Re-entry rests on it.
    fn is(&self, held: &dyn Any) -> Result<bool>;

    /// Orders the places of its class alike in every process and release, so that `all()` cannot
    /// deadlock. Claims of equal rank are asked for in one request.
    fn rank(&self, claim: &Claim) -> Result<Vec<RankField>>;

    /// Of two of equal rank, the stricter one takes the request.
    fn is_stricter_than(&self, _other: &dyn Any) -> bool {
        false
    }

    /// What people know the lock by, if that is not the name in its claim.
    fn subject(&self) -> Option<&[u8]> {
        None
    }

    /// Who keeps `claims` from being granted, as far as that can be told quickly.
    fn inspect(&self, claims: &[Claim]) -> Option<Obstacle>;

    /// The living claims that overlap `wanted`, or all.
    fn parties(&self, _wanted: Option<&Claim>) -> Result<Vec<Party>> {
        Err(fail!(Unsupported, "it cannot list its holders"))
    }

    /// The same place, whose holds belong to `owner` and end after `ttl`. `None` if it has no leases.
    fn leased(&self, _ttl: Duration, _owner: Rc<[u8]>) -> Option<Rc<dyn Leases>> {
        None
    }

    /// A lease re-enters nothing.
    fn is_lease(&self) -> bool {
        false
    }
}

/// What can be done to a lease without its ticket, from any process.
pub trait Leases: Backend {
    /// Starts the TTL anew, if the owner has the lease.
    fn refresh(&self, claim: &Claim) -> Result<bool>;

    /// As `refresh`, and gives the lease the mode of `claim`, unless another holder is in the way.
    fn convert(&self, claim: &Claim) -> Result<bool>;

    /// Whether the owner has the lease, in any mode.
    fn is_held(&self, claim: &Claim) -> Result<bool>;

    /// Returns whether the owner had the lease.
    fn release(&self, claim: &Claim) -> Result<bool>;

    /// Frees the name, whoever holds it, and ends their whole requests. Returns whether anybody did.
    fn force_release(&self, claim: &Claim) -> Result<bool>;
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum RankField {
    Missing,
    Number(u64),
    Bytes(Vec<u8>),
}

/// The line of the application that asks for a lock.
#[derive(Debug, Clone, Copy, Default)]
pub struct Site<'a> {
    pub file: &'a [u8],
    pub line: u32,
}

/// Claims to be granted whole.
pub struct Request<'a> {
    pub claims: &'a [Claim],
    /// Unique within the thread.
    pub owner: u64,
    pub nesting: Nesting,
    /// Whether to queue if the claims cannot be granted at once.
    pub queue: bool,
    pub site: Site<'a>,
}

/// The holds that cannot end while a request waits. It passes the waiters that those hold up,
/// and only through those can it be part of a deadlock.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Nesting {
    None,
    Owner,
    /// The wait blocks the thread, and with it all of the thread's owners.
    Thread,
}

pub enum Entry<T> {
    Granted(T),
    Queued(T),
    /// Not granted, and not asked to queue.
    Busy,
}

impl<T> Entry<T> {
    #[inline]
    pub fn map<U>(self, wrap: impl FnOnce(T) -> U) -> Entry<U> {
        match self {
            Self::Granted(ticket) => Entry::Granted(wrap(ticket)),
            Self::Queued(ticket) => Entry::Queued(wrap(ticket)),
            Self::Busy => Entry::Busy,
        }
    }

    pub fn boxed(self) -> Entry<Box<dyn Ticket>>
    where
        T: Ticket + 'static,
    {
        self.map(|ticket| Box::new(ticket) as _)
    }
}

/// A request's place in a queue, and then its hold. Dropping one releases nothing, which is how
/// a forked child forgets its parent's.
pub trait Ticket {
    /// Waits for the grant for at most `limit`; may return `false` sooner, as after a signal.
    fn wait(&mut self, limit: Duration) -> Result<bool>;

    /// The `limit` that suits a `wait` which no signal ends.
    fn longest_wait(&self) -> Option<Duration> {
        None
    }

    /// The final try when time is up. Fails if an outage, not a holder, is in the way.
    fn last_look(&mut self) -> Result<bool> {
        self.wait(Duration::ZERO)
    }

    /// Fails with `Lost` if the hold is known to have ended. With `ask`, finds out afresh.
    fn check(&mut self, ask: bool) -> Result<()>;

    /// For how long the hold is sure to last without a renewal.
    fn time_left(&self) -> Duration {
        Duration::MAX
    }

    fn fence(&mut self) -> Result<u64>;

    /// Gives up the place or the hold, once. Fails with `Lost` if the hold had ended already.
    fn leave(&mut self) -> Result<()>;
}

pub fn queue_full(claim: &Claim) -> Error {
    let (name, limit) = (quote(&claim.name), claim.max_waiters.unwrap_or(0));
    fail!(QueueFull, "{name} is busy and its queue is full (maxWaiters: {limit})")
}

//! The thread that renews a process's holds, and finishes the releases that could not be sent.
//!
//! It takes no signals, and goes on while PHP is stuck in a query. It uses the connection on which
//! the lock was granted. A process that has jobs on several servers at once gets a thread for
//! each, so that one that hangs does not hold up the others.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use contract::error::{Result, fail};
use contract::time::Deadline;
use os::PerProcess;

use super::client::{CALLS_PER_ROUND_TRIP, Client, Pace};
use super::node::Reply;
use super::script_call::{CALL_LIFE, ScriptCall, Token};

const RETRY_AFTER: Duration = Duration::from_millis(100);
/// A reply is of use for as long as the hold lasts, but other jobs wait behind it.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const MOST_THREADS: usize = 64;
/// Beyond this many jobs on a server, a release that could not be sent is left to its TTL.
const MOST_JOBS: usize = 100_000;

static WATCHDOG: PerProcess<Watchdog> = PerProcess::new();

/// Something on a server that lasts as long as it is renewed.
pub trait Watched: Send + Sync {
    /// The [`Client::server_id`] that it began with, and what tells it apart there.
    fn id(&self) -> (u64, Token);

    /// The client and the slot of its calls.
    fn place(&self) -> (&Client, u16);

    fn ttl(&self) -> Duration;

    /// For how long it is sure to last.
    fn time_left(&self) -> Duration;

    fn renewal(&self) -> ScriptCall;

    /// Takes in the reply to a renewal, if one came. Returns when the next is due, unless it has ended.
    fn renewed(&self, reply: Option<&Reply>) -> Option<Instant>;

    /// The call that ends it, for when an earlier release went unanswered.
    fn late_release(&self) -> ScriptCall;
}

#[derive(Default)]
struct Watchdog {
    schedule: Mutex<Schedule>,
    changed: Condvar,
}

#[derive(Default)]
struct Schedule {
    threads: usize,
    /// By the first half of `Watched::id`.
    servers: BTreeMap<u64, Jobs>,
    /// No job is due before this. It outlives the job that set it, so that a run of short holds
    /// does not wake a thread for each.
    alarm: Option<Instant>,
}

#[derive(Default)]
struct Jobs {
    by_token: BTreeMap<Token, Job>,
    /// A thread is working on some of them.
    is_taken: bool,
}

#[derive(Clone)]
struct Job {
    hold: Arc<dyn Watched>,
    due: Instant,
    /// From one try to the next, as a rule. It is done a quarter of this early, if that saves a round trip.
    period: Duration,
    /// For a release: when it is no longer worth trying.
    release_until: Option<Deadline>,
}

/// Makes sure of a thread for `hold`. Called before a lock is asked for, when failing is still
/// harmless.
pub fn start(hold: &dyn Watched) -> Result<()> {
    let watchdog = WATCHDOG.get();
    watchdog.ensure_thread(&mut watchdog.schedule(), hold.id().0).map_err(|cause| {
        fail!(Unavailable, "the thread that renews locks cannot be started: {cause}")
    })
}

/// Renews `hold` when that is `due`, and then about once in each `period`.
pub fn renew(hold: Arc<dyn Watched>, due: Instant, period: Duration) {
    WATCHDOG.get().add(Job { hold, due, period, release_until: None });
}

pub fn forget(hold: &dyn Watched) {
    let (mut schedule, (server, token)) = (WATCHDOG.get().schedule(), hold.id());
    schedule.servers.get_mut(&server).map(|jobs| jobs.by_token.remove(&token));
}

pub fn release_later(hold: Arc<dyn Watched>) {
    let life = hold.ttl().saturating_mul(2).saturating_add(CALL_LIFE);
    WATCHDOG.get().add(Job {
        hold,
        due: Instant::now() + RETRY_AFTER,
        period: RETRY_AFTER * 2,
        release_until: Some(Deadline::after(life)),
    });
}

impl Job {
    fn is_release(&self) -> bool {
        self.release_until.is_some()
    }

    /// When the job is due again after a try that `started` then, unless it is done.
    fn next(&self, reply: Option<&Reply>, started: Instant) -> Option<Instant> {
        let retry = started + RETRY_AFTER.min(self.period / 2);
        match (self.is_release(), reply.is_some_and(|reply| reply.doubt.is_none())) {
            (true, is_done) => (!is_done).then_some(retry),
            (false, true) => self.hold.renewed(reply),
            (false, false) => self.hold.renewed(reply).map(|due| due.max(retry)),
        }
    }
}

impl Watchdog {
    fn schedule(&self) -> MutexGuard<'_, Schedule> {
        os::lock(&self.schedule)
    }

    /// Starts another thread, unless there is one for `server` and each other that has jobs.
    fn ensure_thread(&'static self, schedule: &mut Schedule, server: u64) -> std::io::Result<()> {
        let is_busy = |(other, jobs): &(&u64, &Jobs)| {
            **other != server && (jobs.is_taken || !jobs.by_token.is_empty())
        };
        if schedule.threads <= schedule.servers.iter().filter(is_busy).count().min(MOST_THREADS - 1)
        {
            os::spawn("baton-watchdog", || self.run())?;
            schedule.threads += 1;
        }
        Ok(())
    }

    fn add(&'static self, job: Job) {
        let (mut schedule, (server, token)) = (self.schedule(), job.hold.id());
        self.wake_by(&mut schedule, job.due);
        // `start` may not have been called, or its thread may have other jobs by now.
        let _ = self.ensure_thread(&mut schedule, server);
        let jobs = &mut schedule.servers.entry(server).or_default().by_token;
        if !job.is_release() || jobs.len() < MOST_JOBS {
            jobs.insert(token, job);
        }
    }

    fn wake_by(&self, schedule: &mut Schedule, due: Instant) {
        if schedule.alarm.is_none_or(|alarm| due < alarm) {
            schedule.alarm = Some(due);
            self.changed.notify_all();
        }
    }

    fn run(&self) {
        loop {
            let (server, jobs) = self.await_jobs();
            let (urgency, started) = (self.urgency(server), Instant::now());
            // A Cluster's slots may have moved since the grant.
            let place = |job: &Job| {
                let (client, slot) = job.hold.place();
                (job.is_release(), client.server_id(slot))
            };
            let mut jobs: Vec<_> = jobs.into_iter().map(|job| (place(&job), job)).collect();
            jobs.sort_by_key(|(place, _)| *place);
            for group in jobs.chunk_by(|a, b| a.0 == b.0) {
                // A server that hangs costs one wait a round, however many locks it has.
                let mut is_answering = true;
                for batch in group.chunks(CALLS_PER_ROUND_TRIP) {
                    let batch: Vec<_> = batch.iter().map(|(_, job)| job).collect();
                    is_answering = is_answering && self.work(&batch, urgency);
                    if !is_answering {
                        batch.iter().for_each(|job| self.plan(job, job.next(None, started)));
                    }
                }
            }
            let mut schedule = self.schedule();
            schedule.servers.entry(server).or_default().is_taken = false;
            self.wake_by(&mut schedule, Instant::now());
        }
    }

    /// Takes a server on which a job is due. Returns its jobs that are due, or soon will be.
    fn await_jobs(&self) -> (u64, Vec<Job>) {
        let mut schedule = self.schedule();
        loop {
            let now = Instant::now();
            let left =
                schedule.alarm.map_or(Duration::MAX, |alarm| alarm.saturating_duration_since(now));
            if !left.is_zero() {
                schedule = os::wait(&self.changed, schedule, left);
                continue;
            }
            schedule.servers.retain(|_, jobs| {
                jobs.by_token.retain(|_, job| !job.release_until.is_some_and(Deadline::has_passed));
                jobs.is_taken || !jobs.by_token.is_empty()
            });
            let earliest = (schedule.servers.iter().filter(|(_, jobs)| !jobs.is_taken))
                .filter_map(|(&server, jobs)| {
                    Some((jobs.by_token.values().map(|job| job.due).min()?, server))
                })
                .min();
            // While a job is due the alarm stays so, and the other threads look for theirs.
            schedule.alarm = earliest.map(|(due, _)| due);
            if let Some((_, server)) = earliest.filter(|&(due, _)| due <= now) {
                let jobs = schedule.servers.entry(server).or_default();
                jobs.is_taken = true;
                let is_near = |job: &&Job| job.due <= now + job.period / 4;
                return (server, jobs.by_token.values().filter(is_near).cloned().collect());
            }
        }
    }

    /// Does jobs of one kind. Returns whether the server answered.
    fn work(&self, batch: &[&Job], (ttl, hold_ends): (Duration, Deadline)) -> bool {
        let Job { hold: first, release_until, .. } = batch[0];
        let (client, started) = (first.place().0, Instant::now());
        let call = |job: &&Job| match release_until {
            Some(_) => job.hold.late_release(),
            None => job.hold.renewal(),
        };
        let mut calls: Vec<_> = batch.iter().map(call).collect();
        let wait = if release_until.is_some() { Duration::ZERO } else { ttl.min(LONGEST_WAIT) };
        let pace = Pace {
            // The next hold to end sets another pace.
            deadline: Deadline::after(wait.max(client.endpoint.io_timeout).min(hold_ends.left())),
            silence: client.silence().min(ttl / 4).max(RETRY_AFTER),
            hold_ends,
        };
        let Ok(outcomes) = client.attempt(&mut calls, pace) else { return false };
        for (job, outcome) in batch.iter().zip(outcomes) {
            self.plan(job, job.next(outcome.as_ref().ok(), started));
        }
        true
    }

    /// The shortest `ttl` and the nearest end among the holds on `server`, due or not.
    fn urgency(&self, server: u64) -> (Duration, Deadline) {
        let schedule = self.schedule();
        let jobs =
            schedule.servers.get(&server).into_iter().flat_map(|jobs| jobs.by_token.values());
        let holds = jobs.filter(|job| !job.is_release()).map(|job| &job.hold);
        let ttl = holds.clone().map(|hold| hold.ttl()).min();
        let left = holds.map(|hold| hold.time_left()).filter(|left| !left.is_zero()).min();
        (ttl.unwrap_or(Duration::MAX), left.map_or(Deadline::NEVER, Deadline::after))
    }

    /// Repeats `job` when it is `due`, or ends it, unless it was withdrawn or replaced meanwhile.
    fn plan(&self, job: &Job, due: Option<Instant>) {
        let (mut schedule, (server, token)) = (self.schedule(), job.hold.id());
        let jobs = &mut schedule.servers.entry(server).or_default().by_token;
        let is_same = |current: &&mut Job| current.is_release() == job.is_release();
        match (jobs.get_mut(&token).filter(is_same), due) {
            (Some(current), Some(due)) => current.due = due,
            (Some(_), None) => drop(jobs.remove(&token)),
            (None, _) => {}
        }
    }
}

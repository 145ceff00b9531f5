//! The thread that renews a process's holds, and finishes the releases that could not be sent.
//!
//! It takes no signals, and goes on while PHP is stuck in a query. It uses the connection on which
//! the lock was granted. A process that has jobs on several servers at once gets a thread for
//! each, so that one that hangs does not hold up the others.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use contract::error::{Result, fail};
use contract::time::Deadline;
use os::PerProcess;

use super::client::Pace;
use super::failure::Outcome;
use super::node::Reply;
use super::script::{self, Token};
use super::tenure::Tenure;

const RETRY_AFTER: Duration = Duration::from_millis(100);
/// A reply is of use for as long as the hold lasts, but other jobs wait behind it.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const CALLS_PER_ROUND_TRIP: usize = 128;
const MOST_THREADS: usize = 64;
/// Beyond this many jobs on a server, a release that could not be sent is left to its TTL.
const MOST_JOBS: usize = 100_000;

static WATCHDOG: PerProcess<Watchdog> = PerProcess::new();

#[derive(Default)]
struct Watchdog {
    agenda: Mutex<Agenda>,
    changed: Condvar,
}

#[derive(Default)]
struct Agenda {
    threads: usize,
    /// By `Tenure::server`.
    servers: HashMap<u64, Jobs>,
    /// No job is due before this. It outlives the job that set it, so that a run of short holds
    /// does not wake a thread for each.
    alarm: Option<Instant>,
}

#[derive(Default)]
struct Jobs {
    by_token: HashMap<Token, Job>,
    /// A thread is working on some of them.
    is_taken: bool,
}

#[derive(Clone)]
struct Job {
    tenure: Arc<Tenure>,
    due: Instant,
    /// The job is done this much before it is due, if that saves a round trip.
    leeway: Duration,
    /// For a release: when it is no longer worth trying.
    release_until: Option<Deadline>,
}

/// Makes sure of a thread for `server`. Called before a lock is asked for, when failing is still
/// harmless.
pub(super) fn start(server: u64) -> Result<()> {
    let watchdog = WATCHDOG.get();
    watchdog.staff(&mut watchdog.agenda(), server).map_err(|cause| {
        fail!(Unavailable, "the thread that renews locks cannot be started: {cause}")
    })
}

/// Keeps renewing a hold that was asked for at the time `sent`.
pub(super) fn renew(tenure: &Arc<Tenure>, sent: Instant) {
    let (tenure, period) = (Arc::clone(tenure), tenure.period());
    WATCHDOG.get().add(Job { tenure, due: sent + period, leeway: period / 4, release_until: None });
}

pub(super) fn forget(tenure: &Tenure) {
    let mut agenda = WATCHDOG.get().agenda();
    agenda.servers.get_mut(&tenure.server).map(|jobs| jobs.by_token.remove(&tenure.token));
}

pub(super) fn release_later(tenure: &Arc<Tenure>) {
    let life = tenure.ttl.saturating_mul(2).saturating_add(script::CALL_LIFE);
    WATCHDOG.get().add(Job {
        tenure: Arc::clone(tenure),
        due: Instant::now() + RETRY_AFTER,
        leeway: RETRY_AFTER / 2,
        release_until: Some(Deadline::after(life)),
    });
}

impl Job {
    fn is_release(&self) -> bool {
        self.release_until.is_some()
    }

    /// When to try again after a try that `started` then.
    fn retry(&self, started: Instant) -> Instant {
        started + RETRY_AFTER.min(self.leeway * 2)
    }

    /// When the job is due again after `outcome`, unless it is done.
    fn next(&self, outcome: Outcome<Reply>, started: Instant) -> Option<Instant> {
        match outcome {
            Ok(reply) if !self.is_release() && !self.tenure.renewed(&reply) => None,
            Ok(Reply { doubt: None, sent, .. }) => {
                (!self.is_release()).then(|| sent + self.tenure.period())
            }
            _ => Some(self.retry(started)),
        }
    }
}

impl Watchdog {
    fn agenda(&self) -> MutexGuard<'_, Agenda> {
        os::lock(&self.agenda)
    }

    /// Starts another thread, unless there is one for `server` and each other that has jobs.
    fn staff(&'static self, agenda: &mut Agenda, server: u64) -> std::io::Result<()> {
        let is_busy = |(other, jobs): &(&u64, &Jobs)| {
            **other != server && (jobs.is_taken || !jobs.by_token.is_empty())
        };
        if agenda.threads <= agenda.servers.iter().filter(is_busy).count().min(MOST_THREADS - 1) {
            os::spawn("baton-watchdog", || self.run())?;
            agenda.threads += 1;
        }
        Ok(())
    }

    fn add(&'static self, job: Job) {
        let mut agenda = self.agenda();
        self.wake_by(&mut agenda, job.due);
        // For a lease's release, and for a hold whose thread another Fiber's has taken meanwhile.
        let _ = self.staff(&mut agenda, job.tenure.server);
        let jobs = &mut agenda.servers.entry(job.tenure.server).or_default().by_token;
        if !job.is_release() || jobs.len() < MOST_JOBS {
            jobs.insert(job.tenure.token, job);
        }
    }

    fn wake_by(&self, agenda: &mut Agenda, due: Instant) {
        if agenda.alarm.is_none_or(|alarm| due < alarm) {
            agenda.alarm = Some(due);
            self.changed.notify_all();
        }
    }

    fn run(&self) {
        loop {
            let (server, jobs) = self.await_jobs();
            let (urgency, started) = (self.urgency(server), Instant::now());
            // A Cluster's slots may have moved since the grant.
            let place =
                |job: &Job| (job.is_release(), job.tenure.client.server_id(job.tenure.keys.slot));
            let mut jobs: Vec<_> = jobs.into_iter().map(|job| (place(&job), job)).collect();
            jobs.sort_by_key(|(place, _)| *place);
            for group in jobs.chunk_by(|a, b| a.0 == b.0) {
                // A server that hangs costs one wait a round, however many locks it has.
                let mut is_answering = true;
                for batch in group.chunks(CALLS_PER_ROUND_TRIP) {
                    let batch: Vec<_> = batch.iter().map(|(_, job)| job).collect();
                    is_answering = is_answering && self.work(&batch, urgency);
                    if !is_answering {
                        batch.iter().for_each(|job| self.plan(job, Some(job.retry(started))));
                    }
                }
            }
            let mut agenda = self.agenda();
            agenda.servers.entry(server).or_default().is_taken = false;
            self.wake_by(&mut agenda, Instant::now());
        }
    }

    /// Takes a server on which a job is due. Returns its jobs that are due, or soon will be.
    fn await_jobs(&self) -> (u64, Vec<Job>) {
        let mut agenda = self.agenda();
        loop {
            let now = Instant::now();
            let left =
                agenda.alarm.map_or(Duration::MAX, |alarm| alarm.saturating_duration_since(now));
            if !left.is_zero() {
                agenda = os::wait(&self.changed, agenda, left);
                continue;
            }
            agenda.servers.retain(|_, jobs| {
                jobs.by_token.retain(|_, job| !job.release_until.is_some_and(Deadline::has_passed));
                jobs.is_taken || !jobs.by_token.is_empty()
            });
            let earliest = (agenda.servers.iter().filter(|(_, jobs)| !jobs.is_taken))
                .filter_map(|(&server, jobs)| {
                    Some((jobs.by_token.values().map(|job| job.due).min()?, server))
                })
                .min();
            // While a job is due the alarm stays so, and the other threads look for theirs.
            agenda.alarm = earliest.map(|(due, _)| due);
            if let Some((_, server)) = earliest.filter(|&(due, _)| due <= now) {
                let jobs = agenda.servers.entry(server).or_default();
                jobs.is_taken = true;
                let is_near = |job: &&Job| job.due <= now + job.leeway;
                return (server, jobs.by_token.values().filter(is_near).cloned().collect());
            }
        }
    }

    /// Does jobs of one kind. Returns whether the server answered.
    fn work(&self, batch: &[&Job], (ttl, hold_ends): (Duration, Deadline)) -> bool {
        let Job { tenure: first, release_until, .. } = batch[0];
        let (client, started) = (&first.client, Instant::now());
        let call = |job: &&Job| match release_until {
            Some(_) => job.tenure.release(true),
            None => job.tenure.renewal(),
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
            self.plan(job, job.next(outcome, started));
        }
        true
    }

    /// The shortest `ttl` and the nearest end among the holds on `server`, due or not.
    fn urgency(&self, server: u64) -> (Duration, Deadline) {
        let agenda = self.agenda();
        let jobs = agenda.servers.get(&server).into_iter().flat_map(|jobs| jobs.by_token.values());
        let holds = jobs.filter(|job| !job.is_release()).map(|job| &job.tenure);
        let ttl = holds.clone().map(|hold| hold.ttl).min();
        let left = holds.map(|hold| hold.time_left()).filter(|left| !left.is_zero()).min();
        (ttl.unwrap_or(Duration::MAX), left.map_or(Deadline::NEVER, Deadline::after))
    }

    /// Repeats `job` when it is `due`, or ends it, unless it was withdrawn or replaced meanwhile.
    fn plan(&self, job: &Job, due: Option<Instant>) {
        let (mut agenda, token) = (self.agenda(), job.tenure.token);
        let jobs = &mut agenda.servers.entry(job.tenure.server).or_default().by_token;
        let is_same = |current: &&mut Job| current.is_release() == job.is_release();
        match (jobs.get_mut(&token).filter(is_same), due) {
            (Some(current), Some(due)) => current.due = due,
            (Some(_), None) => drop(jobs.remove(&token)),
            (None, _) => {}
        }
    }
}

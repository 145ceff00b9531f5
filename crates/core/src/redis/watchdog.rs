//! The thread that renews a process's holds, and finishes the releases that could not be sent.
//!
//! It has connections of its own and takes no signals, so it goes on while PHP is stuck in a query.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::client::Client;
use super::script::{Command, Token};
use super::tenure::Tenure;
use crate::error::{Result, fail};
use crate::os::{self, PerProcess};
use crate::time::Deadline;

const RETRY_AFTER: Duration = Duration::from_millis(100);
const CALLS_PER_ROUND_TRIP: usize = 128;
const IDLE_CLIENTS: usize = 16;
/// Beyond this many jobs, a release that could not be sent is left to its TTL.
const MOST_JOBS: usize = 100_000;

static WATCHDOG: PerProcess<Watchdog> = PerProcess::new();

#[derive(Default)]
struct Watchdog {
    agenda: Mutex<Agenda>,
    changed: Condvar,
}

#[derive(Default)]
struct Agenda {
    is_running: bool,
    jobs: HashMap<Token, Job>,
    /// No job is due before this. It outlives the job that set it, so that a run of short holds
    /// does not wake the thread for each.
    alarm: Option<Instant>,
}

#[derive(Clone)]
struct Job {
    tenure: Arc<Tenure>,
    command: Command,
    due: Instant,
    /// When a release is no longer worth trying.
    pointless: Deadline,
}

/// Starts the thread. Called before a lock is asked for, when failing is still harmless.
pub(super) fn start() -> Result<()> {
    let watchdog = WATCHDOG.get();
    let mut agenda = watchdog.agenda();
    if !agenda.is_running {
        os::spawn("baton-watchdog", || watchdog.run()).map_err(|cause| {
            fail!(Unavailable, "the thread that renews locks cannot be started: {cause}")
        })?;
        agenda.is_running = true;
    }
    Ok(())
}

pub(super) fn renew_from(due: Instant, tenure: &Arc<Tenure>) {
    let pointless = Deadline::NEVER;
    WATCHDOG.get().add(Job { tenure: Arc::clone(tenure), command: Command::Renew, due, pointless });
}

pub(super) fn forget(token: Token) {
    WATCHDOG.get().agenda().jobs.remove(&token);
}

pub(super) fn release_later(tenure: &Arc<Tenure>) {
    let (due, pointless) =
        (Instant::now() + RETRY_AFTER, Deadline::after(tenure.ttl.max(super::script::WAITER_LIFE)));
    if WATCHDOG.get().agenda().jobs.len() < MOST_JOBS && start().is_ok() {
        WATCHDOG.get().add(Job {
            tenure: Arc::clone(tenure),
            command: Command::LateRelease,
            due,
            pointless,
        });
    }
}

impl Watchdog {
    fn agenda(&self) -> MutexGuard<'_, Agenda> {
        self.agenda.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, job: Job) {
        let mut agenda = self.agenda();
        if agenda.alarm.is_none_or(|alarm| job.due < alarm) {
            agenda.alarm = Some(job.due);
            self.changed.notify_one();
        }
        agenda.jobs.insert(job.tenure.token, job);
    }

    fn run(&self) {
        let mut clients: Vec<Client> = Vec::new();
        loop {
            let mut jobs = self.await_jobs();
            jobs.sort_by_key(|job| {
                (
                    job.command != Command::Renew,
                    Arc::as_ptr(&job.tenure.endpoint),
                    job.tenure.keys.slot,
                )
            });
            let together = |a: &Job, b: &Job| {
                a.command == b.command
                    && a.tenure.endpoint == b.tenure.endpoint
                    && a.tenure.keys.slot == b.tenure.keys.slot
            };
            // A server that hangs costs one wait a round, however many locks it has.
            let mut silent = HashSet::new();
            for batch in
                jobs.chunk_by(together).flat_map(|group| group.chunks(CALLS_PER_ROUND_TRIP))
            {
                let Tenure { endpoint, keys, .. } = &*batch[0].tenure;
                let known = clients.iter().position(|client| client.endpoint == *endpoint);
                let mut client = known.map_or_else(
                    || Client::new(Arc::clone(endpoint), false),
                    |at| clients.remove(at),
                );
                let server = client.primary(keys.slot).unwrap_or(&endpoint.addresses[0]).clone();
                if silent.contains(&server) || !self.work(&mut client, batch) {
                    silent.insert(server);
                    batch
                        .iter()
                        .for_each(|job| self.plan(job, Some(RETRY_AFTER.min(job.tenure.ttl / 10))));
                }
                clients.insert(0, client);
            }
            clients.truncate(IDLE_CLIENTS);
        }
    }

    /// The jobs that are due, and the renewals that soon will be.
    fn await_jobs(&self) -> Vec<Job> {
        let mut agenda = self.agenda();
        loop {
            let now = Instant::now();
            let left =
                agenda.alarm.map_or(Duration::MAX, |alarm| alarm.saturating_duration_since(now));
            if !left.is_zero() {
                agenda = self
                    .changed
                    .wait_timeout(agenda, left)
                    .unwrap_or_else(PoisonError::into_inner)
                    .0;
                continue;
            }
            agenda.jobs.retain(|_, job| match job.command {
                Command::Renew => job.tenure.check().is_ok(),
                _ => !job.pointless.has_passed(),
            });
            agenda.alarm = agenda.jobs.values().map(|job| job.due).min();
            if agenda.alarm.is_some_and(|alarm| alarm <= now) {
                let is_near =
                    |job: &&Job| job.due <= now + RETRY_AFTER.min(job.tenure.ttl / 10) / 2;
                return agenda.jobs.values().filter(is_near).cloned().collect();
            }
        }
    }

    /// Returns whether the server answered.
    fn work(&self, client: &mut Client, batch: &[Job]) -> bool {
        let mut calls: Vec<_> = batch.iter().map(|job| job.tenure.call(job.command)).collect();
        let sent = Instant::now();
        let deadline = Deadline::after(self.time_to_spare(client, &batch[0]));
        let Ok(replies) = client.run_all(batch[0].tenure.keys.slot, &mut calls, deadline) else {
            return false;
        };
        for (job, reply) in batch.iter().zip(replies) {
            let goes_on = job.command == Command::Renew && job.tenure.renewed(sent, &reply).is_ok();
            self.plan(job, goes_on.then(|| (job.tenure.ttl / 3).saturating_sub(sent.elapsed())));
        }
        true
    }

    /// How long a call may take without endangering a hold, also one that begins meanwhile.
    fn time_to_spare(&self, client: &Client, job: &Job) -> Duration {
        let most =
            job.tenure.endpoint.allowance / if job.command == Command::Renew { 2 } else { 8 };
        let agenda = self.agenda();
        let holds = agenda.jobs.values().filter(|job| job.command == Command::Renew);
        // A hold on another server still needs time for its own renewal afterwards.
        let spare = |Job { tenure, .. }: &Job| {
            let is_here = tenure.endpoint == job.tenure.endpoint
                && client.primary(tenure.keys.slot) == client.primary(job.tenure.keys.slot);
            tenure.time_left() / if is_here { 1 } else { 2 }
        };
        holds.map(spare).fold(most, Duration::min).max(RETRY_AFTER)
    }

    /// Repeats `job` after `delay`, or ends it, unless it was withdrawn or replaced meanwhile.
    fn plan(&self, job: &Job, delay: Option<Duration>) {
        let (jobs, token) = (&mut self.agenda().jobs, job.tenure.token);
        match (jobs.get_mut(&token).filter(|current| current.command == job.command), delay) {
            (Some(current), Some(delay)) => current.due = Instant::now() + delay,
            (Some(_), None) => drop(jobs.remove(&token)),
            (None, _) => {}
        }
    }
}

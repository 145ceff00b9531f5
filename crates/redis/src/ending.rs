//! Releasing every request of a process that is about to end.
//!
//! That is learnt in a signal handler, on a thread that may have been stopped anywhere: inside
//! `malloc`, or with a connection locked. So the handler only wakes a thread that stands by, and waits
//! for it for a limited time.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, TryLockError, Weak, mpsc};
use std::time::Duration;

use contract::time::Deadline;
use os::{PerProcess, futex};
use redis_client::watchdog::Watched;
use redis_client::{Client, Token};

use crate::hold::Hold;

/// FPM follows SIGTERM with SIGKILL after a second.
pub const LONGEST_DELAY: Duration = Duration::from_millis(750);
/// The connection in use may be stuck with the stopped thread. After this long a new one is tried beside it.
const SECOND_TRY_AFTER: Duration = Duration::from_millis(50);

const RUNNING: u64 = 0;
const ENDING: u64 = 1;
const ASKED: u64 = 2;
const DONE: u64 = 3;

static PROCESS: PerProcess<Process> = PerProcess::new();
/// One more than the generation whose thread stands by. A handler may not make `PROCESS`.
static STANDS_BY: AtomicU32 = AtomicU32::new(0);

#[derive(Default)]
struct Process {
    /// From before a request's first call until its release is done, or given up.
    requests: Mutex<BTreeMap<Token, Weak<Hold>>>,
    phase: AtomicU64,
    /// A signal that came while `requests` was locked, for whoever unlocks it to send again.
    deferred: AtomicI32,
}

/// What [`release_and_end`] has done.
#[derive(PartialEq)]
pub enum Ending {
    /// No code under a lock may run any more.
    Released,
    NothingReleased,
    /// The signal will come again in a moment.
    Deferred,
}

impl Process {
    fn change(&self, change: impl FnOnce(&mut BTreeMap<Token, Weak<Hold>>)) {
        change(&mut os::lock(&self.requests));
        std::sync::atomic::fence(SeqCst);
        if self.deferred.load(SeqCst) != 0 {
            os::signal::send_to_self(self.deferred.swap(0, SeqCst));
        }
    }

    fn stand_by(&self) {
        while let phase @ ..ASKED = self.phase.load(SeqCst) {
            futex::wait(&self.phase, phase as u32, Duration::MAX);
        }
        let mut by_server = BTreeMap::<_, Vec<_>>::new();
        let requests = Vec::from_iter(os::lock(&self.requests).values().cloned());
        for hold in requests.iter().filter_map(Weak::upgrade) {
            by_server.entry(hold.id().0).or_default().push(hold);
        }
        // Side by side, since one server may hang.
        let (running, finished) = mpsc::channel::<()>();
        for holds in by_server.into_values() {
            let running = running.clone();
            let _ = os::spawn("baton-release", move || drop((release_either_way(holds), running)));
        }
        drop(running);
        let _ = finished.recv();
        self.phase.store(DONE, SeqCst);
        futex::wake_all(&self.phase);
    }
}

fn release_either_way(holds: Vec<Arc<Hold>>) {
    let (tell, done) = mpsc::channel();
    let start = |client: Arc<Client>, tell: mpsc::Sender<()>| {
        let holds = holds.clone();
        let _ = os::spawn("baton-release", move || {
            let mut calls = Vec::from_iter(holds.iter().map(|hold| hold.late_release()));
            client.run_all(&mut calls, Deadline::after(LONGEST_DELAY)).then(|| tell.send(()));
        });
    };
    start(Arc::clone(&holds[0].client), tell.clone());
    if done.recv_timeout(SECOND_TRY_AFTER).is_err() {
        start(Arc::new(Client::new(Arc::clone(&holds[0].client.endpoint))), tell);
        let _ = done.recv();
    }
}

/// Without the thread, which is tried again with the next request, holds end as after a kill.
pub fn list(hold: &Arc<Hold>) {
    let process = PROCESS.get();
    process.change(|requests| {
        if STANDS_BY.load(SeqCst) != os::generation() + 1
            && os::spawn("baton-ending", || process.stand_by()).is_ok()
        {
            STANDS_BY.store(os::generation() + 1, SeqCst);
        }
        // Another thread may have started since the handler counted them.
        if process.phase.load(SeqCst) == RUNNING {
            requests.insert(hold.token, Arc::downgrade(hold));
        }
    });
}

pub fn unlist(token: Token) {
    PROCESS.get().change(|requests| drop(requests.remove(&token)));
}

/// Ends all holds and waits of the process, if no code under a lock runs and `is_sure` says that none
/// will. It may be called in the handler of a `signal` (or 0), and takes `LONGEST_DELAY` at most.
pub fn release_and_end(signal: i32, is_sure: impl FnOnce() -> bool) -> Ending {
    if STANDS_BY.load(SeqCst) != os::generation() + 1 {
        return Ending::NothingReleased;
    }
    let process = PROCESS.get();
    process.phase.fetch_max(ENDING, SeqCst);
    if !is_sure() {
        return Ending::NothingReleased;
    }
    process.deferred.store(signal, SeqCst);
    match process.requests.try_lock() {
        Err(TryLockError::WouldBlock) if signal != 0 => return Ending::Deferred,
        Ok(requests) if requests.is_empty() => return Ending::NothingReleased,
        _ => process.deferred.store(0, SeqCst),
    }
    let deadline = Deadline::after(LONGEST_DELAY);
    process.phase.fetch_max(ASKED, SeqCst);
    futex::wake_all(&process.phase);
    while process.phase.load(SeqCst) == ASKED && !deadline.has_passed() {
        futex::wait(&process.phase, ASKED as u32, deadline.left());
    }
    Ending::Released
}

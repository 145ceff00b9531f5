//! What the processes of one host know of each other's requests to a server.
//!
//! Each request has an entry in the host file, with its random token. So a token that the server
//! lists and that stands in my file is of my host, where I can see it finish or die. No host name or
//! inode could say as much, since containers and cloned machines share those.

mod dead;
mod file;
mod slot;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::rc::Rc;

use contract::settings::Settings;

pub use self::dead::{Dead, Search, Voucher};
use self::file::{ENTRIES, HostFile};
pub use self::slot::{Slot, Subject};

/// In nanoseconds: how often a thread checks that its file is still the host's, or tries to attach.
const CHECK_EVERY: u64 = 1_000_000_000;

thread_local! {
    /// The file, and when to check it.
    static ATTACHED: RefCell<(Option<Host>, u64)> = RefCell::default();
}

/// The second half of a request's token. From the top: a 1 if it can be in a cohort, a 1 if it is
/// fair, the time in microseconds, and its entry.
pub type Id = u64;

/// Two hashes, either of which names a server: by what it says of itself, and by its address.
pub type Server = [u64; 2];

fn entry_of(id: Id) -> usize {
    id as usize % ENTRIES
}

fn tag_of(id: Id) -> u32 {
    (id / ENTRIES as u64) as u32 % (1 << 29)
}

/// A thread's view of the host file.
#[derive(Clone)]
pub struct Host(Rc<HostFile>);

/// Why the host file cannot be used, if it cannot.
pub fn host_file_problem(settings: &Settings) -> Option<String> {
    HostFile::attach(settings)
        .err()
        .map(|(os::Failure::Lasting(why) | os::Failure::Passing(why))| why)
}

impl Host {
    /// Back ends work without the file, so a failure is only tried again later.
    pub fn attached(settings: &Settings) -> Option<Self> {
        ATTACHED.with_borrow_mut(|(host, check_at)| {
            let now = os::coarse_now();
            if host.take_if(|host| host.0.is_inherited()).is_some() || now >= *check_at {
                *check_at = now + CHECK_EVERY;
                if !host.as_ref().is_some_and(|host| host.0.is_current()) {
                    let attached = HostFile::attach(settings);
                    // Another process is making it.
                    if matches!(attached, Err(os::Failure::Passing(_))) {
                        *check_at = now + CHECK_EVERY / 20;
                    }
                    *host = attached.ok().map(|file| Self(Rc::new(file)));
                }
            }
            host.clone()
        })
    }
}

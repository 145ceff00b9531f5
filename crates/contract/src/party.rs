//! Who holds a lock or waits for it.

use std::fmt;
use std::time::Duration;

use crate::claim::{Claim, Mode};
use crate::error::escape;
use crate::time;

#[derive(Debug, Clone)]
pub struct Process {
    pub pid: u32,
    pub host: Vec<u8>,
    /// The application's file and line.
    pub site: Option<(Vec<u8>, u32)>,
    /// How long it has held, or waited.
    pub time: Option<Duration>,
}

impl fmt::Display for Process {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "pid {} on {}", self.pid, escape(&self.host))?;
        match &self.site {
            Some((program, 0)) => write!(out, " ({})", escape(program)),
            Some((file, line)) => write!(out, " ({}:{line})", escape(file)),
            None => Ok(()),
        }
    }
}

/// One claim of a holder or a waiter.
#[derive(Debug, Clone)]
pub struct Party {
    pub claim: Claim,
    pub is_holder: bool,
    /// `None` for another program's hold on Redis.
    pub process: Option<Process>,
    /// What is left of a hold on Redis, if it expires.
    pub time_left: Option<Duration>,
    /// Orders the waiters, and tells a process's holds on one name apart.
    pub serial: u64,
    pub is_lease: bool,
    /// For a waiter in a whole listing, the held name that keeps its request out.
    pub blocked_by: Option<Vec<u8>>,
}

impl Party {
    pub fn name(&self) -> &[u8] {
        &self.claim.name
    }

    pub fn mode(&self) -> &'static str {
        match self.claim.mode {
            Mode::SHARED => "shared",
            Mode::EXCLUSIVE => "exclusive",
            _ => "permit",
        }
    }

    pub fn permits(&self) -> u32 {
        self.claim.mode.0.max(1)
    }

    pub fn is_wide(&self) -> bool {
        self.claim.wide
    }

    pub fn time(&self) -> Option<Duration> {
        self.process.as_ref()?.time
    }
}

/// What a request waits behind.
pub struct Obstacle {
    /// The name that is in the way, if the place can tell.
    pub name: Option<Vec<u8>>,
    pub holder: Holder,
    pub waiting: usize,
    /// A further sentence.
    pub remark: Option<String>,
}

pub enum Holder {
    /// Only earlier waiters are in the way.
    None,
    /// A program that leaves no details.
    Foreign,
    Process(Process),
    /// In a server's own terms.
    Described(String),
}

impl fmt::Display for Obstacle {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.holder {
            Holder::None => write!(out, "not held at present")?,
            Holder::Foreign => write!(out, "held by another program")?,
            Holder::Described(holder) => write!(out, "held by {holder}")?,
            Holder::Process(process) => match process.time {
                Some(time) => write!(out, "held for {} by {process}", time::show(time))?,
                None => write!(out, "held by {process}")?,
            },
        }
        write!(out, ", {} waiting", self.waiting)?;
        self.remark.iter().try_for_each(|remark| write!(out, ". {remark}"))
    }
}

//! Locks with a fixed TTL that belong to a token, not to a process.

use std::rc::Rc;
use std::time::Duration;

use contract::backend::Leases;
use contract::claim::{Claim, Mode};
use contract::error::{Result, fail};

use crate::acquire::{acquire, try_acquire};
use crate::caller::Caller;
use crate::lock::Lock;
use crate::place::Place;

pub struct Lease {
    lock: Lock,
    place: Rc<dyn Leases>,
    owner: Rc<[u8]>,
}

impl Lease {
    /// A lease on the name of `lock`. `Duration::MAX` never expires; no `owner` is a random one.
    pub fn new(lock: &Lock, ttl: Duration, owner: Option<&[u8]>) -> Result<Self> {
        let random = || format!("{:016x}{:016x}", os::random(), os::random()).into_bytes().into();
        let (mut lock, owner) = (lock.clone(), owner.map_or_else(random, Rc::from));
        let part = &lock.parts[0];
        let is_plain = part
            .claims
            .iter()
            .all(|claim| matches!(claim.mode, Mode::EXCLUSIVE | Mode::SHARED) && !claim.wide);
        let leased = part.place.backend().and_then(|it| it.leased(ttl, Rc::clone(&owner)));
        let place = leased.ok_or_else(|| fail!(Unsupported, "{} has no leases.", lock.label()))?;
        if !is_plain {
            return Err(fail!(
                Unsupported,
                "A lease on {} cannot be wide or one of several permits.",
                lock.label()
            ));
        }
        Rc::make_mut(&mut lock.parts[0]).place = Place::Other(place.clone());
        Ok(Self { lock, place, owner })
    }

    pub fn owner(&self) -> &[u8] {
        &self.owner
    }

    pub fn acquire(&self, timeout: Option<Duration>, caller: &impl Caller) -> Result<()> {
        acquire(&self.lock, timeout, caller).map(|guard| guard.detach())
    }

    pub fn try_acquire(&self, caller: &impl Caller) -> Result<bool> {
        Ok(try_acquire(&self.lock, caller)?.map(|guard| guard.detach()).is_some())
    }

    pub fn refresh(&self) -> Result<bool> {
        self.doing("refresh", |claim| self.place.refresh(claim))
    }

    pub fn convert(&self) -> Result<bool> {
        self.doing("convert", |claim| self.place.convert(claim))
    }

    pub fn is_held(&self) -> Result<bool> {
        self.doing("check", |claim| self.place.is_held(claim))
    }

    pub fn release(&self) -> Result<bool> {
        self.doing("release", |claim| self.place.release(claim))
    }

    pub fn force_release(&self) -> Result<bool> {
        self.doing("release", |claim| self.place.force_release(claim))
    }

    fn doing(&self, verb: &str, work: impl FnOnce(&Claim) -> Result<bool>) -> Result<bool> {
        work(&self.lock.parts[0].claims[0])
            .map_err(|error| error.after(&format!("Cannot {verb} {}", self.lock.label())))
    }
}

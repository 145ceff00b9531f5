//! Where claims are granted: in the host's table, which is called directly for speed, or by any
//! other back end.

use std::any::Any;
use std::rc::Rc;

use contract::backend::{Backend, Class, Entry, Feature, Link, RankField, Request, Ticket};
use contract::claim::Claim;
use contract::error::Result;
use contract::party::{Obstacle, Party};
use contract::settings::Settings;

#[derive(Clone)]
pub(crate) enum Place {
    Table { fair: bool },
    Other(Rc<dyn Backend>),
}

/// A table ticket needs no allocation.
pub(crate) enum AnyTicket {
    Table(baton_table::Ticket),
    Boxed(Box<dyn Ticket>),
}

/// What one thread keeps for its places between requests.
#[derive(Default)]
pub(crate) struct Backends {
    pub settings: Settings,
    pub table: baton_table::Attachment,
}

impl AnyTicket {
    #[inline]
    pub fn get(&mut self) -> &mut dyn Ticket {
        match self {
            Self::Table(ticket) => ticket,
            Self::Boxed(ticket) => ticket.as_mut(),
        }
    }

    #[inline]
    pub fn leave(&mut self, now: u64) -> Result<()> {
        match self {
            Self::Table(ticket) => ticket.leave_at(now),
            Self::Boxed(ticket) => ticket.leave(),
        }
    }
}

/// The methods are those of [`Backend`].
impl Place {
    /// `None` for the table.
    #[inline]
    pub fn backend(&self) -> Option<&dyn Backend> {
        match self {
            Self::Table { .. } => None,
            Self::Other(backend) => Some(&**backend),
        }
    }

    #[inline]
    pub fn is_table(&self) -> bool {
        self.backend().is_none()
    }

    pub fn kind(&self) -> (Class, &[Feature]) {
        self.backend().map_or((Class::Local, &Feature::ALL), Backend::kind)
    }

    pub fn is_lease(&self) -> bool {
        self.backend().is_some_and(Backend::is_lease)
    }

    pub fn link(&self) -> Link {
        self.backend().map_or(Link::Own, Backend::link)
    }

    #[inline]
    pub fn host_queue(&self) -> Option<u64> {
        self.backend()?.host_queue()
    }

    pub fn enqueue(&self, request: &Request) -> Option<AnyTicket> {
        let Self::Other(backend) = self else { return None };
        Rc::clone(backend).enqueue(request).map(AnyTicket::Boxed)
    }

    #[inline]
    pub fn enter(
        &self,
        request: &Request,
        now: u64,
        Backends { settings, table }: &mut Backends,
    ) -> Result<Entry<AnyTicket>> {
        Ok(match self {
            Self::Table { fair } => {
                table.enter(request, *fair, now, settings)?.map(AnyTicket::Table)
            }
            Self::Other(backend) => {
                Rc::clone(backend).enter(request, settings)?.map(AnyTicket::Boxed)
            }
        })
    }

    pub fn inspect(&self, claims: &[Claim], backends: &Backends) -> Option<Obstacle> {
        match self.backend() {
            None => backends.table.inspect(claims),
            Some(backend) => backend.inspect(claims),
        }
    }

    pub fn parties(&self, wanted: Option<&Claim>, settings: &Settings) -> Result<Vec<Party>> {
        self.backend()
            .map_or_else(|| baton_table::survey(&settings.table, wanted), |it| it.parties(wanted))
    }

    pub fn is(&self, held: &Self) -> Result<bool> {
        match (self.backend(), held.backend()) {
            (Some(backend), Some(held)) => backend.is(held as &dyn Any),
            (backend, held) => Ok(backend.is_none() && held.is_none()),
        }
    }

    pub fn rank(&self, claim: &Claim) -> Result<(Class, Vec<RankField>)> {
        let fields = self.backend().map(|backend| backend.rank(claim)).transpose()?;
        Ok((self.kind().0, fields.unwrap_or_default()))
    }

    /// Of two descriptions of one place, the one whose options satisfy both.
    pub fn stricter(self, other: Self) -> Self {
        let is_stricter = match &other {
            Self::Table { fair } => *fair,
            Self::Other(other) => {
                self.backend().is_some_and(|it| other.is_stricter_than(it as &dyn Any))
            }
        };
        if is_stricter { other } else { self }
    }
}

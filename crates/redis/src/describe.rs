//! What every `acquire` call of a request says about it.

use contract::backend::{Nesting, Request};
use host::Slot;
use os::PerProcess;

use crate::arguments::{Arguments, Limits};
use crate::hold::Hold;
use crate::{Keyspace, token};

static PROCESS: PerProcess<Process> = PerProcess::new();

struct Process {
    host: Vec<u8>,
    pid: u64,
}

impl Default for Process {
    fn default() -> Self {
        Self { host: os::host_name(), pid: std::process::id().into() }
    }
}

/// The arguments, and the fields that the script stores as they are.
pub fn describe(
    keyspace: &Keyspace,
    hold: &Hold,
    slot: Option<&Slot>,
    request: &Request,
) -> (Arguments, Arguments) {
    let owner_token = token::of_owner(request.owner);
    let owner = owner_token.text();
    let frozen = match request.nesting {
        Nesting::None => None,
        Nesting::Owner => Some(&owner[..]),
        Nesting::Thread => Some(&owner[..owner.len() / 2]),
    };
    let process = PROCESS.get();
    let fields = Arguments::default()
        .with("claims", (request.claims, &hold.keys))
        .with("owner", &owner[..])
        .with("frozen", frozen)
        .with("value", keyspace.lease_owner.as_deref())
        .with("host", &*process.host)
        .with("pid", process.pid)
        .with("file", request.site.file)
        .with("line", u64::from(request.site.line));
    let arguments = Arguments::plain(request.claims)
        .with("key", hold.keys.names[1].as_slice())
        .with("value", keyspace.lease_owner.as_deref())
        .with("frozen", frozen)
        .with("holds", token::frozen(owner_token, request.nesting).as_deref())
        .with("may_queue", request.queue)
        .with("max_waiters", Limits(request.claims))
        .with("has_company", slot.is_some_and(|slot| slot.has_company));
    (arguments, fields)
}

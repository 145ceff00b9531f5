//! A thread's clients, one for each URL, kept from request to request.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use contract::error::Result;
use contract::settings::Settings;
use host::{Host, Search};
use redis_client::{Client, Endpoint, Keys, Token, Url, watchdog};
use xxhash_rust::xxh3::Xxh3DefaultBuilder;

use crate::dead::Reaper;
use crate::reply::Notice;
use crate::sweeper::Sweeper;

/// How many clients that no lock refers to keep their connections.
const IDLE_SERVERS: usize = 128;

/// Beyond this, as on a Cluster with an index for each slot, an index is swept only by its locks.
const MOST_SWEEPERS: usize = 64;

thread_local! {
    /// Each under the URL that it was first asked for with.
    static SERVERS: RefCell<Vec<(Vec<u8>, Rc<Server>)>> = const { RefCell::new(Vec::new()) };
}

pub struct Server {
    generation: Cell<u32>,
    client: RefCell<Arc<Client>>,
    /// The thread's waiters, each with the news for it.
    pub inbox: RefCell<BTreeMap<Token, Option<Notice>>>,
    sweepers: RefCell<Vec<Arc<Sweeper>>>,
    has_searched: Cell<bool>,
}

fn hash(value: impl Hash) -> u64 {
    Xxh3DefaultBuilder.hash_one(value)
}

impl Server {
    pub fn at(url: Url) -> Result<Rc<Self>> {
        SERVERS.with_borrow_mut(|servers| {
            if let Some((_, server)) = servers.iter().find(|(known, _)| known == url.text) {
                return Ok(Rc::clone(server));
            }
            let endpoint = url.endpoint()?;
            if let Some((_, server)) =
                servers.iter().find(|(_, server)| *server.client().endpoint == endpoint)
            {
                return Ok(Rc::clone(server));
            }
            let idle = || (0..servers.len()).filter(|&at| Rc::strong_count(&servers[at].1) == 1);
            // At random, since in a rotation the oldest is the next to be needed.
            let victim = || idle().nth(os::random() as usize % IDLE_SERVERS);
            if let Some(at) = (idle().count() >= IDLE_SERVERS).then(victim).flatten() {
                servers.remove(at);
            }
            let server = Self::new(endpoint);
            servers.push((url.text.into(), Rc::clone(&server)));
            Ok(server)
        })
    }

    pub fn new(endpoint: Endpoint) -> Rc<Self> {
        let client = RefCell::new(Arc::new(Client::new(Arc::new(endpoint))));
        Rc::new(Self {
            generation: Cell::new(os::generation()),
            client,
            inbox: RefCell::default(),
            sweepers: RefCell::default(),
            has_searched: Cell::default(),
        })
    }

    /// A forked child starts without connections.
    pub fn client(&self) -> Arc<Client> {
        let mut client = self.client.borrow_mut();
        if self.generation.replace(os::generation()) != os::generation() {
            *client = Arc::new(Client::new(Arc::clone(&client.endpoint)));
            self.inbox.borrow_mut().clear();
            self.sweepers.borrow_mut().clear();
            self.has_searched.set(false);
        }
        Arc::clone(&client)
    }

    /// Frees what the dead of this host have left here. `None` without a host file.
    pub fn reap(&self, settings: &Settings) -> Option<Reaper> {
        let (host, client) = (Host::attached(settings)?, self.client());
        let (endpoint, topology) = (&client.endpoint, client.topology(client.io_deadline()).ok()?);
        // A failover changes the first, and another URL the second.
        let server = [
            hash((&topology.identity, endpoint.database)),
            hash((&endpoint.addresses, &endpoint.service, endpoint.database)),
        ];
        let reaper = Reaper { host, client, server };
        reaper.search(if self.has_searched.replace(true) {
            Search::BeforeRequest
        } else {
            Search::First
        });
        Some(reaper)
    }

    /// Has the index among `keys` swept soon after `time` has gone by.
    pub fn sweep_after(&self, keys: &Keys, time: Duration) {
        let (client, mut sweepers) = (self.client(), self.sweepers.borrow_mut());
        let known = sweepers.iter().position(|it| it.index.names[0] == keys.names[0]);
        if known.is_none() && sweepers.len() < MOST_SWEEPERS {
            sweepers.push(Sweeper::new(client, Keys { names: keys.names[..1].into(), ..*keys }));
        } else if known.is_none() {
            return;
        }
        sweepers[known.unwrap_or(sweepers.len() - 1)].sweep_after(time);
    }

    pub fn report_swept_holders(&self) {
        self.sweepers.borrow().iter().for_each(|sweeper| sweeper.report_dead_holders());
    }

    /// Sorts a connection's messages into the inbox.
    pub fn sort(&self, messages: &[Vec<u8>]) {
        let mut inbox = self.inbox.borrow_mut();
        for (token, notice) in messages.iter().filter_map(|message| Notice::parse(message)) {
            if let Some(news) = inbox.get_mut(&token) {
                *news = news.take().max(Some(notice));
            }
        }
    }
}

/// A sweeper would keep the connection open.
impl Drop for Server {
    fn drop(&mut self) {
        self.sweepers.get_mut().iter().for_each(|sweeper| watchdog::forget(&**sweeper));
    }
}

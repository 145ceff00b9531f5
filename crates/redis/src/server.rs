//! A thread's clients, one for each URL, kept from request to request.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use contract::error::Result;
use redis_client::{Client, Endpoint, Token, Url};

use crate::reply::Notice;

/// How many clients that no lock refers to keep their connections.
const IDLE_SERVERS: usize = 16;

thread_local! {
    /// Oldest first, each under the URL that it was first asked for with.
    static SERVERS: RefCell<Vec<(Vec<u8>, Rc<Server>)>> = const { RefCell::new(Vec::new()) };
}

pub struct Server {
    generation: Cell<u32>,
    client: RefCell<Arc<Client>>,
    /// The thread's waiters, each with the news for it.
    pub inbox: RefCell<BTreeMap<Token, Option<Notice>>>,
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
            if let Some(oldest) = idle().next().filter(|_| idle().count() >= IDLE_SERVERS) {
                servers.remove(oldest);
            }
            let server = Self::new(endpoint);
            servers.push((url.text.into(), Rc::clone(&server)));
            Ok(server)
        })
    }

    pub fn new(endpoint: Endpoint) -> Rc<Self> {
        let client = RefCell::new(Arc::new(Client::new(Arc::new(endpoint))));
        Rc::new(Self { generation: Cell::new(os::generation()), client, inbox: RefCell::default() })
    }

    /// A forked child starts without connections.
    pub fn client(&self) -> Arc<Client> {
        let mut client = self.client.borrow_mut();
        if self.generation.replace(os::generation()) != os::generation() {
            *client = Arc::new(Client::new(Arc::clone(&client.endpoint)));
            self.inbox.borrow_mut().clear();
        }
        Arc::clone(&client)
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

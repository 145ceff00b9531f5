//! A thread's clients, one for each URL, kept from request to request.

use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;
use std::sync::Arc;

use super::client::Client;
use super::url::Endpoint;
use crate::error::Result;
use crate::os;

/// How many clients that no lock refers to keep their connections.
const IDLE_SERVERS: usize = 16;

thread_local! {
    /// Oldest first, each under the URL that it was first asked for with.
    static SERVERS: RefCell<Vec<(Vec<u8>, Rc<Server>)>> = const { RefCell::new(Vec::new()) };
}

pub(super) struct Server {
    generation: Cell<u32>,
    client: RefCell<Client>,
}

impl Server {
    pub fn at(url: &[u8]) -> Result<Rc<Self>> {
        SERVERS.with_borrow_mut(|servers| {
            if let Some((_, server)) = servers.iter().find(|(known, _)| known == url) {
                return Ok(Rc::clone(server));
            }
            let endpoint = Endpoint::parse(url)?;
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
            servers.push((url.into(), Rc::clone(&server)));
            Ok(server)
        })
    }

    pub fn new(endpoint: Endpoint) -> Rc<Self> {
        let client = RefCell::new(Client::new(Arc::new(endpoint), true));
        Rc::new(Self { generation: Cell::new(os::generation()), client })
    }

    /// A forked child starts without connections.
    pub fn client(&self) -> RefMut<'_, Client> {
        let mut client = self.client.borrow_mut();
        if self.generation.replace(os::generation()) != os::generation() {
            *client = Client::new(Arc::clone(&client.endpoint), true);
        }
        client
    }
}

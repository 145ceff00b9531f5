mod cohorts;

use std::collections::HashMap;
use std::process::{Child, Command as Program, Stdio};

use contract::backend::Ticket as _;
use model::{Subject, drive, race};
use redis_client::{Endpoint, watchdog};

use super::*;

/// A server of the test's own, on a socket. `REDIS_SERVER` names another binary.
struct Redis {
    process: Child,
    url: String,
    _directory: tempfile::TempDir,
}

impl Redis {
    fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let socket = directory.path().join("redis.sock");
        let mut program =
            Program::new(std::env::var("REDIS_SERVER").unwrap_or("redis-server".into()));
        program
            .args(["--port", "0", "--save", "", "--unixsocket"])
            .arg(&socket)
            .stdout(Stdio::null());
        let redis = Self {
            process: program.spawn().unwrap(),
            url: format!("unix://{}", socket.display()),
            _directory: directory,
        };
        let deadline = Deadline::after(Duration::from_secs(30));
        while redis.connect().is_err() && !deadline.has_passed() {
            std::thread::sleep(Duration::from_millis(5));
        }
        redis
    }

    /// One on which keys are pinned.
    fn evicting() -> Self {
        let redis = Self::start();
        for setting in [("maxmemory", "1gb"), ("maxmemory-policy", "volatile-lru")] {
            redis::cmd("CONFIG").arg(("SET", setting)).exec(&mut redis.connect().unwrap()).unwrap();
        }
        redis
    }

    /// With a connection of its own.
    fn keyspace(&self) -> Keyspace {
        let server = Server::new(Endpoint::parse(self.url.as_bytes()).unwrap());
        let (prefix, ttl) = ((*b"p:").into(), Duration::from_secs(600));
        Keyspace { server, prefix, ttl, lease_owner: None, is_fair: false, max_hold: None }
    }

    fn assert_empty(&self) {
        let deadline = Deadline::after(Duration::from_secs(1));
        let keys = || {
            redis::cmd("KEYS").arg("*").query::<Vec<String>>(&mut self.connect().unwrap()).unwrap()
        };
        // The index outlasts its last request by a millisecond if its numbers are ahead of the clock.
        while !keys().is_empty() {
            assert!(!deadline.has_passed(), "left behind: {:?}", keys());
        }
    }

    fn connect(&self) -> redis::RedisResult<redis::Connection> {
        redis::Client::open(&*self.url)?.get_connection()
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

struct Clients<'a> {
    redis: &'a Redis,
    threads: HashMap<usize, (Keyspace, u64)>,
    tickets: HashMap<usize, Ticket>,
}

/// Lets a request expire as if its process had died, and leaves it for others to find.
const EXPIRE: &str = concat!(
    include_str!("../lua/call.lua"),
    include_str!("../lua/header.lua"),
    include_str!("../lua/format.lua"),
    include_str!("../lua/store.lua"),
    "local request = load(own_token)
     erase(request)
     request.expiry = now
     save(request)
     close_index()"
);

impl Subject for Clients<'_> {
    fn enter(&mut self, id: usize, thread: usize, request: &Request) -> Entry<()> {
        let (keyspace, origin) = self
            .threads
            .entry(thread)
            .or_insert_with(|| (self.redis.keyspace().fair(true), os::random()));
        token::continue_from(*origin, id as u64);
        // Without a host file there are no cohorts, whose members wait by the clock.
        let settings = Settings { table: "/nowhere/table".into(), ..Settings::default() };
        Ticket::enter(keyspace, request, &settings)
            .unwrap()
            .map(|ticket| drop(self.tickets.insert(id, ticket)))
    }

    fn poll(&mut self, id: usize, ask: bool) -> Result<bool> {
        let ticket = self.tickets.get_mut(&id).unwrap();
        if ask {
            return ticket.0.beat(Deadline::NEVER).map(|_| ticket.fence().is_ok());
        }
        // A round trip, after which any notice has arrived.
        let mut call = ScriptCall::new(
            &script::RENEW,
            ticket.0.hold.keys.clone(),
            Token::default(),
            Arguments::default(),
        );
        ticket.0.server.client().run(&mut call, Deadline::NEVER)?;
        ticket.wait(Duration::ZERO)
    }

    fn leave(&mut self, id: usize) {
        self.tickets.remove(&id).unwrap().leave().unwrap();
    }

    fn kill(&mut self, thread: usize, requests: &[usize]) {
        for id in requests {
            expire(self.redis, &self.threads[&thread].0, &self.tickets.remove(id).unwrap().0.hold);
        }
        self.threads.remove(&thread);
    }

    fn assert_empty(&mut self) {
        self.redis.assert_empty();
    }
}

fn expire(redis: &Redis, keyspace: &Keyspace, hold: &hold::Hold) {
    let (mut connection, token) = (redis.connect().unwrap(), hold.token.text().to_vec());
    watchdog::forget(hold);
    let call = (1, &hold.keys.names[0], "expire", &token, &[""; 5], Arguments::default());
    redis::cmd("EVAL").arg(EXPIRE).arg(call).exec(&mut connection).unwrap();
    for key in &hold.keys.names[1..] {
        let script = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end";
        redis::cmd("EVAL").arg((script, 1, key, &token)).exec(&mut connection).unwrap();
    }
    // In place of the TTL of a key that readers or permits share.
    let claims = Arguments::default().with("claims", (&*hold.claims, &hold.keys));
    let call = ScriptCall::new(&script::INSPECT, hold.keys.clone(), Token::default(), claims);
    for mut call in [call, hold.release_call(false, false)] {
        keyspace.server.client().run(&mut call, Deadline::NEVER).unwrap();
    }
}

#[test]
fn the_script_grants_as_the_model_does() {
    let redis = Redis::start();
    drive(300, || Clients { redis: &redis, threads: HashMap::new(), tickets: HashMap::new() });
}

#[test]
fn threads_exclude_each_other_in_every_mode() {
    let (redis, directory) = (Redis::start(), tempfile::tempdir().unwrap());
    let settings = Settings { table: directory.path().join("table"), ..Default::default() };
    let make = |name: &str, limits| {
        let url = Url { text: redis.url.as_bytes(), ini: &|_| Vec::new() };
        let keyspace = Keyspace::new(url, b"p:", Duration::from_secs(30)).unwrap();
        baton_core::Lock::on(Rc::new(keyspace), name.as_bytes(), limits).unwrap()
    };
    race(&settings, 100, make, || None);
    redis.assert_empty();
}

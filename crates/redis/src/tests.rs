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
    include_str!("lua/call.lua"),
    include_str!("lua/header.lua"),
    include_str!("lua/format.lua"),
    include_str!("lua/store.lua"),
    "local request = load(own_token)
     erase(request)
     request.expiry = now
     save(request)
     close_index()"
);

impl Subject for Clients<'_> {
    fn enter(&mut self, id: usize, thread: usize, request: &Request) -> Entry<()> {
        let (keyspace, origin) = self.threads.entry(thread).or_insert_with(|| {
            let server = Server::new(Endpoint::parse(self.redis.url.as_bytes()).unwrap());
            (
                Keyspace {
                    server,
                    prefix: (*b"p:").into(),
                    ttl: Duration::from_secs(600),
                    lease_owner: None,
                    is_fair: true,
                },
                os::random(),
            )
        });
        token::continue_from(*origin, id as u64);
        Ticket::enter(keyspace, request, &Settings::default())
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
        let mut connection = self.redis.connect().unwrap();
        for id in requests {
            let hold = self.tickets.remove(id).unwrap().0.hold;
            watchdog::forget(&*hold);
            let mut expire = redis::cmd("EVAL");
            expire
                .arg(EXPIRE)
                .arg((
                    1,
                    &hold.keys.names[0],
                    "expire",
                    hold.token.text().to_vec(),
                    &[""; 5],
                    Arguments::default(),
                ))
                .exec(&mut connection)
                .unwrap();
            for key in &hold.keys.names[1..] {
                let mut expire = redis::cmd("EVAL");
                let script =
                    "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end";
                expire
                    .arg(script)
                    .arg(1)
                    .arg(key)
                    .arg(hold.token.text().to_vec())
                    .exec(&mut connection)
                    .unwrap();
            }
            // In place of the TTL of a key that readers or permits share.
            let (keyspace, _) = &self.threads[&thread];
            let claims = Arguments::default().with("claims", (&*hold.claims, &hold.keys));
            let call =
                ScriptCall::new(&script::INSPECT, hold.keys.clone(), Token::default(), claims);
            for mut call in [call, hold.release_call(false, false)] {
                keyspace.server.client().run(&mut call, Deadline::NEVER).unwrap();
            }
        }
        self.threads.remove(&thread);
    }

    fn assert_empty(&mut self) {
        let deadline = Deadline::after(Duration::from_secs(1));
        let keys = || {
            redis::cmd("KEYS")
                .arg("*")
                .query::<Vec<String>>(&mut self.redis.connect().unwrap())
                .unwrap()
        };
        // The index outlasts its last request by a millisecond if its numbers are ahead of the clock.
        while !keys().is_empty() {
            assert!(!deadline.has_passed(), "left behind: {:?}", keys());
        }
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
    Clients { redis: &redis, threads: HashMap::new(), tickets: HashMap::new() }.assert_empty();
}

//! The lock classes and their constructors.

use std::rc::Rc;
use std::time::Duration;

use baton_core::{Limits, Lock};
use baton_flock::{Directory, LockFile};
use baton_redis::Keyspace;
use ext_php_rs::flags::{ClassFlags, DataType, MethodFlags};
use ext_php_rs::types::Zval;
use ext_php_rs::zend::ce;

use super::arguments::{self, TIMEOUT};
use super::exceptions::OrThrow;
use super::lock::{self, LOCK, PhpLock};
use super::{lease, monitor};
use crate::zend::{self, Call, Class, Flow, Method, Parameter, Stream, Values};
use crate::{connections, ending, ini, method};

static MUTEX: Class = Class::new("Baton\\Mutex");
static FLOCK_MUTEX: Class = Class::new("Baton\\FlockMutex");
static REDIS_MUTEX: Class = Class::new("Baton\\RedisMutex");
static DATABASE_MUTEX: Class = Class::new("Baton\\DatabaseMutex");
static LOCK_SET: Class = Class::new("Baton\\LockSet");

const NAME: Parameter = Parameter::required("name", DataType::String);
const FAIR: Parameter = Parameter::optional("fair", DataType::Bool, "false");
const PERMITS: Parameter = Parameter::optional("permits", DataType::Long, "1");
const MAX_WAITERS: Parameter = Parameter::nullable("maxWaiters", DataType::Long);
const RETRIES: Parameter = Parameter::optional("retries", DataType::Long, "0");

pub fn register() {
    let register = |class: &Class, flags, own: &[Method]| {
        class.register_with_payload(flags, Some(&LOCK), &[own, &lock::methods()].concat(), &[]);
    };
    let wide = method!("wide" => |call| lock::derive(call, Lock::wide), [], LOCK.kind());
    let status = method!("status" => monitor::status, [], monitor::STATUS.kind());
    register(
        &MUTEX,
        ClassFlags::empty(),
        &[
            method!("__construct" => mutex, [NAME, TIMEOUT, FAIR, PERMITS, MAX_WAITERS, RETRIES]),
            wide,
            status,
        ],
    );
    register(
        &FLOCK_MUTEX,
        ClassFlags::empty(),
        &[
            method!("__construct" => flock_mutex, [Parameter::required("file", DataType::Mixed), TIMEOUT]),
            method!("inDirectory" => in_directory, [
                Parameter::required("directory", DataType::String), NAME, TIMEOUT, PERMITS,
            ], LOCK.kind())
            .with_flags(MethodFlags::Public | MethodFlags::Static),
            wide,
            status,
        ],
    );
    register(
        &REDIS_MUTEX,
        ClassFlags::empty(),
        &[
            method!(secret "__construct" => redis_mutex, [
                Parameter::required("url", DataType::String), NAME, TIMEOUT,
                Parameter::optional("ttl", DataType::Double, "30.0"), PERMITS, MAX_WAITERS, RETRIES,
                Parameter::optional("prefix", DataType::String, "'baton:'"), FAIR,
                Parameter::nullable("maxHold", DataType::Double),
            ]),
            wide,
            status,
            method!("lease" => lease::create, [
            Parameter::required("ttl", DataType::Double).or_null(),
            Parameter::nullable("owner", DataType::String),
        ], lease::LEASE.kind()),
        ],
    );
    REDIS_MUTEX.hide_first_constructor_argument();
    register(
        &DATABASE_MUTEX,
        ClassFlags::empty(),
        &[
            method!("__construct" => database_mutex, [
                Parameter::required("connection", DataType::object("PDO|Closure")), NAME, TIMEOUT, MAX_WAITERS,
            ]),
            wide,
            status,
        ],
    );
    register(&LOCK_SET, super::SEALED, &[super::private_constructor()]);
}

/// `$permits`, `$maxWaiters` and `$retries`, from argument `first` on.
#[inline]
fn limits(call: &Call, timeout: Option<Duration>, first: u32) -> Flow<Limits> {
    Ok(Limits {
        timeout,
        permits: arguments::count(call, first, 1)?.unwrap_or(1),
        max_waiters: arguments::count(call, first + 1, 0)?,
        retries: arguments::count(call, first + 2, 0)?.unwrap_or(0),
    })
}

fn mutex(call: &Call) -> Flow {
    let (name, timeout, fair) =
        (arguments::name(call, 1)?, arguments::timeout(call, 2)?, call.flag(3)?);
    let lock = Lock::local(&name, fair.unwrap_or(false), limits(call, timeout, 4)?);
    call.construct(PhpLock::new(lock, Vec::new(), &MUTEX))
}

fn flock_mutex(call: &Call) -> Flow {
    let refuse = |rule| call.refuse(ce::value_error(), 1, rule);
    let (file, streams, timeout) = match call.argument(1) {
        Some(file) if file.is_resource() => {
            let (stream, timeout) = (Stream::new(file), arguments::timeout(call, 2)?);
            let file = stream.with_descriptor(|descriptor| descriptor.map(LockFile::behind))?;
            let file = file.ok_or_else(|| refuse("must be a stream on a plain file"))?;
            (file.or_throw()?, vec![stream], timeout)
        }
        Some(file) if file.is_string() || file.is_object() => {
            let path = call.path(1)?;
            let path = path.strip_prefix(b"file://").unwrap_or(&path);
            if path.is_empty() || path.windows(3).any(|part| part == b"://") {
                return Err(refuse("must be the path of a local file"));
            }
            let file = LockFile::at(&zend::absolute_path(path)?.map_err(refuse)?);
            (file, Vec::new(), arguments::timeout(call, 2)?)
        }
        _ => return Err(call.wrong_type(1, "a path or a stream")),
    };
    let lock = Lock::on(Rc::new(file), b"", Limits { timeout, ..Limits::default() }).or_throw()?;
    call.construct(PhpLock::new(lock, streams, &FLOCK_MUTEX))
}

fn in_directory(call: &Call) -> Flow<Zval> {
    let refuse = |rule| call.refuse(ce::value_error(), 1, rule);
    let path = call.path(1)?;
    if !path.starts_with(b"/") {
        return Err(refuse("must be an absolute path"));
    }
    let directory = Directory::at(&zend::absolute_path(&path)?.map_err(refuse)?);
    let (name, timeout) = (arguments::name(call, 2)?, arguments::timeout(call, 3)?);
    let permits = arguments::count(call, 4, 1)?.unwrap_or(1);
    let limits = Limits { timeout, permits, ..Limits::default() };
    let lock = Lock::on(Rc::new(directory), &name, limits).or_throw()?;
    PhpLock::new(lock, Vec::new(), &FLOCK_MUTEX).into_object()
}

fn redis_mutex(call: &Call, url: Option<&[u8]>) -> Flow {
    let (name, timeout) = (arguments::name(call, 2)?, arguments::timeout(call, 3)?);
    let ttl = arguments::ttl(call, 4)?.unwrap_or(Duration::from_secs(30));
    let (limits, prefix) = (limits(call, timeout, 5)?, call.string(8)?);
    let (url, prefix) = (url.unwrap_or_default(), prefix.as_deref().unwrap_or(b"baton:"));
    arguments::check_length(call, 8, prefix, 0)?;
    let (is_fair, max_hold) = (call.flag(9)?.unwrap_or(false), arguments::max_hold(call, 10)?);
    let keyspace =
        Keyspace::new(ini::url(url), prefix, ttl).or_throw()?.fair(is_fair).max_hold(max_hold);
    ending::watch_signals();
    let lock = Lock::on(Rc::new(keyspace), &name, limits).or_throw()?;
    call.construct(PhpLock::new(lock, Vec::new(), &REDIS_MUTEX))
}

fn database_mutex(call: &Call) -> Flow {
    let (source, given) = connections::source(call, 1)?;
    let (name, timeout) = (arguments::name(call, 2)?, arguments::timeout(call, 3)?);
    let limits =
        Limits { timeout, max_waiters: arguments::count(call, 4, 0)?, ..Limits::default() };
    let lock = Lock::on(Rc::new(source), &name, limits).or_throw()?;
    let connections = Values(vec![given]);
    call.construct(PhpLock { connections, ..PhpLock::new(lock, Vec::new(), &DATABASE_MUTEX) })
}

/// `Baton\all(...$locks)`. Of no locks, it is a lock that is always free.
pub fn all(call: &Call) -> Flow<Zval> {
    let numbers = (1..).take_while(|&number| call.argument(number).is_some());
    let members =
        numbers.map(|number| PhpLock::argument(call, number)).collect::<Flow<Vec<_>>>()?;
    let lock = Lock::all(&members.iter().map(|member| &member.lock).collect::<Vec<_>>());
    let streams = members.iter().flat_map(|member| member.streams.iter().cloned()).collect();
    let connections = Values(members.iter().flat_map(|it| it.connections.clone().0).collect());
    PhpLock { connections, ..PhpLock::new(lock, streams, &LOCK_SET) }.into_object()
}

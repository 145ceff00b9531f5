//! `Baton\Monitor`, and the records that it and `status()` return.

use std::rc::Rc;
use std::time::Duration;

use baton_core::Feature;
use baton_core::monitor::{self, Alert, Counter, Histogram, Party, Statistics, Status};
use baton_redis::Keyspace;
use ext_php_rs::flags::{DataType, MethodFlags};
use ext_php_rs::types::Zval;
use ext_php_rs::zend::ce;

use super::exceptions::OrThrow;
use super::guard;
use super::lock::{LOCK, PhpLock};
use crate::caller::waiting_for;
use crate::zend::{self, Call, Class, Flow, Object, Parameter, list, pdo, string, value};
use crate::{alerts, ini, method};

static MONITOR: Class = Class::new("Baton\\Monitor");
pub static STATUS: Class = Class::new("Baton\\Status");
static CLAIM: Class = Class::new("Baton\\Claim");
static ALERT: Class = Class::new("Baton\\Alert");

const STATUS_FIELDS: [&str; 3] = ["name", "holders", "waiters"];
const CLAIM_FIELDS: [&str; 11] = [
    "name",
    "mode",
    "wide",
    "permits",
    "host",
    "pid",
    "file",
    "line",
    "seconds",
    "lease",
    "blockedBy",
];
const ALERT_FIELDS: [&str; 4] = ["kind", "name", "message", "seconds"];
const CONNECTION: Parameter = Parameter::required("connection", DataType::object("PDO"));
const LOCK_ARGUMENT: Parameter = Parameter::required("lock", DataType::object("Baton\\Lock"));

pub fn register() {
    STATUS.register_record(&STATUS_FIELDS);
    CLAIM.register_record(&CLAIM_FIELDS);
    ALERT.register_record(&ALERT_FIELDS);
    let functions = [
        method!(secret "locks" => locks, [
            Parameter::nullable("url", DataType::String),
            Parameter::optional("prefix", DataType::String, "'baton:'"),
        ], DataType::Array),
        method!("stats" => stats, [], DataType::Array),
        method!("onAlert" => on_alert, [
            Parameter::required("listener", DataType::Callable).or_null(),
        ], DataType::Void),
        method!("checkpoint" => |_| value(guard::checkpoint()), [], DataType::Long),
        method!("releaseSince" => release_since, [
            Parameter::required("checkpoint", DataType::Long),
        ], DataType::Array),
        method!("holds" => holds, [LOCK_ARGUMENT], DataType::Bool),
        method!("isCut" => |call| value(pdo::is_cut(connection(call)?)), [CONNECTION], DataType::Bool),
        method!("hasLocks" => has_locks, [CONNECTION], DataType::Bool),
        method!("supports" => supports, [
            LOCK_ARGUMENT, Parameter::required("feature", DataType::String),
        ], DataType::Bool),
        method!("takenBy" => taken_by, [
            LOCK_ARGUMENT, Parameter::required("taker", DataType::String),
        ], LOCK.kind()),
        method!("nonReentrant" => non_reentrant, [LOCK_ARGUMENT], LOCK.kind()),
    ];
    let functions =
        functions.map(|function| function.with_flags(MethodFlags::Public | MethodFlags::Static));
    MONITOR.register_with_payload(
        super::SEALED,
        None,
        &[&functions[..], &[super::private_constructor()]].concat(),
        &[],
    );
}

pub fn status(call: &Call) -> Flow<Zval> {
    ini::apply()?;
    status_object(&call.this::<PhpLock>()?.lock.status().or_throw()?)
}

fn locks(call: &Call, url: Option<&[u8]>) -> Flow<Zval> {
    ini::apply()?;
    let prefix = call.string(2)?;
    let prefix = prefix.as_deref().unwrap_or(b"baton:");
    let keyspace = url.map(|url| Keyspace::new(ini::url(url), prefix, Duration::ZERO));
    let locks = monitor::locks(keyspace.transpose().or_throw()?.map(|it| Rc::new(it) as _));
    list(locks.or_throw()?.iter().map(status_object))
}

fn stats(_: &Call) -> Flow<Zval> {
    ini::apply()?;
    list(monitor::statistics().or_throw()?.iter().map(statistics_array))
}

fn on_alert(call: &Call) -> Flow {
    let listener = call.optional_callable(1)?.map(|listener| listener.to_closure()).transpose()?;
    alerts::replace_listener(listener).map(zend::is_true).transpose().map(drop)
}

fn release_since(call: &Call) -> Flow<Zval> {
    let released = guard::release_since(call.int(1)?.unwrap_or(0));
    pdo::let_go()?;
    alerts::deliver().and_then(|()| value(released))
}

fn holds(call: &Call) -> Flow<Zval> {
    let this = PhpLock::argument(call, 1)?;
    let holds = waiting_for(call, this, |caller| baton_core::holds(&this.lock, caller))?;
    pdo::let_go().and_then(|()| value(holds))
}

fn connection<'a>(call: &'a Call) -> Flow<&'a Zval> {
    let connection = call.argument(1).filter(|given| pdo::is_pdo(given));
    connection.ok_or_else(|| call.wrong_type(1, "of type PDO"))
}

fn has_locks(call: &Call) -> Flow<Zval> {
    value(Object::of(connection(call)?).is_some_and(|it| baton_sql::has_locks(it.id())))
}

fn supports(call: &Call) -> Flow<Zval> {
    let (lock, wanted) = (&PhpLock::argument(call, 1)?.lock, call.bytes(2)?);
    match Feature::NAMES.iter().position(|name| name.as_bytes() == &*wanted) {
        Some(at) => value(lock.require(Feature::ALL[at], "").is_ok()),
        None => {
            let names = Feature::NAMES.join(", ");
            Err(call.refuse(ce::value_error(), 2, &format!("must be one of {names}")))
        }
    }
}

fn taken_by(call: &Call) -> Flow<Zval> {
    let taker = Some(call.bytes(2)?[..].into());
    PhpLock { taker, ..PhpLock::argument(call, 1)?.clone() }.into_object()
}

fn non_reentrant(call: &Call) -> Flow<Zval> {
    PhpLock { is_reentrant: false, ..PhpLock::argument(call, 1)?.clone() }.into_object()
}

fn record<const FIELDS: usize>(
    class: &Class,
    names: [&str; FIELDS],
    values: [Zval; FIELDS],
) -> Flow<Zval> {
    class.object(&Vec::from_iter(names.into_iter().zip(&values)))
}

fn seconds(time: Option<Duration>) -> Flow<Zval> {
    value(time.map(|time| time.as_secs_f64()))
}

fn status_object(status: &Status) -> Flow<Zval> {
    let claims = |parties: &[Party]| list(parties.iter().map(claim_object));
    record(
        &STATUS,
        STATUS_FIELDS,
        [string(&status.name)?, claims(&status.holders)?, claims(&status.waiters)?],
    )
}

fn claim_object(party: &Party) -> Flow<Zval> {
    let process = party.process.as_ref();
    let site = process.and_then(|process| process.site.as_ref());
    let text = |text: Option<&Vec<u8>>| text.map_or(Ok(Zval::new()), |text| string(text));
    record(
        &CLAIM,
        CLAIM_FIELDS,
        [
            string(party.name())?,
            value(party.mode())?,
            value(party.is_wide())?,
            value(party.permits())?,
            text(process.map(|process| &process.host))?,
            value(process.map(|process| process.pid))?,
            text(site.map(|(file, _)| file))?,
            value(site.map(|&(_, line)| line))?,
            seconds(party.time())?,
            seconds(party.time_left)?,
            text(party.blocked_by.as_ref())?,
        ],
    )
}

pub fn alert_object(alert: &Alert) -> Flow<Zval> {
    record(
        &ALERT,
        ALERT_FIELDS,
        [
            value(alert.kind.name())?,
            string(&alert.name)?,
            value(&*alert.message)?,
            seconds(alert.time)?,
        ],
    )
}

fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, Flow<Zval>)>) -> Flow<Zval> {
    zend::array(fields.into_iter().map(|(key, value)| Ok((Some(key), value?))))
}

fn statistics_array(row: &Statistics) -> Flow<Zval> {
    let names = [("class", value(row.class.name())), ("pattern", string(&row.pattern))];
    let counters = Counter::NAMES.into_iter().zip(row.counters.map(|count| value(count as i64)));
    fields(
        names
            .into_iter()
            .chain(counters)
            .chain([("wait", histogram_array(&row.wait)), ("hold", histogram_array(&row.hold))]),
    )
}

fn histogram_array(times: &Histogram) -> Flow<Zval> {
    let buckets = times.buckets().filter(|&(_, count)| count != 0);
    let bucket = |(bound, count): (f64, u64)| {
        fields([("upTo", value(bound)), ("count", value(count as i64))])
    };
    fields([
        ("count", value(times.count() as i64)),
        ("seconds", seconds(Some(times.total))),
        ("p50", value(times.quantile(0.5))),
        ("p99", value(times.quantile(0.99))),
        ("buckets", list(buckets.map(bucket))),
    ])
}

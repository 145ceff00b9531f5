//! `Baton\Lease`.

use std::time::Duration;

use baton_core::Lease;
use ext_php_rs::flags::DataType;
use ext_php_rs::types::Zval;

use super::arguments::{self, TIMEOUT};
use super::exceptions::OrThrow;
use super::lock::PhpLock;
use crate::caller::waiting;
use crate::method;
use crate::zend::{self, Call, Class, Flow};

pub static LEASE: Class = Class::new("Baton\\Lease");

pub fn register() {
    let methods = [
        super::private_constructor(),
        method!("acquire" => acquire, [TIMEOUT], DataType::Void),
        method!("tryAcquire" => try_acquire, [], DataType::Bool),
        method!("refresh" => |call| answer(call, Lease::refresh), [], DataType::Bool),
        method!("convert" => |call| answer(call, Lease::convert), [], DataType::Bool),
        method!("isHeld" => |call| answer(call, Lease::is_held), [], DataType::Bool),
        method!("release" => |call| answer(call, Lease::release), [], DataType::Bool),
        method!("forceRelease" => |call| answer(call, Lease::force_release), [], DataType::Bool),
        method!("owner" => |call| zend::string(call.this::<Lease>()?.owner()), [], DataType::String),
    ];
    LEASE.register_with_payload(super::SEALED, None, &methods, &[]);
}

/// `$redisMutex->lease($ttl, $owner)`
pub fn create(call: &Call) -> Flow<Zval> {
    let (ttl, owner) = (arguments::ttl(call, 1)?, call.string(2)?);
    let owner = owner.as_deref();
    owner.map_or(Ok(()), |owner| arguments::check_length(call, 2, owner, 1))?;
    let lease = Lease::new(&call.this::<PhpLock>()?.lock, ttl.unwrap_or(Duration::MAX), owner)
        .or_throw()?;
    LEASE.object_with_payload(lease, &[])
}

fn acquire(call: &Call) -> Flow {
    let (timeout, lease) = (arguments::timeout(call, 1)?, call.this::<Lease>()?);
    waiting(call, |caller| lease.acquire(timeout, caller))
}

fn try_acquire(call: &Call) -> Flow<Zval> {
    let lease = call.this::<Lease>()?;
    zend::value(waiting(call, |caller| lease.try_acquire(caller))?)
}

fn answer(call: &Call, ask: fn(&Lease) -> baton_core::Result<bool>) -> Flow<Zval> {
    zend::value(ask(call.this::<Lease>()?).or_throw()?)
}

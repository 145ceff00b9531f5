//! `Baton\DoubleCheck`, from `$lock->check($a)->then($b, $c)`.

use ext_php_rs::flags::DataType;
use ext_php_rs::types::Zval;

use super::arguments::{self, CODE, OTHERWISE};
use super::lock::PhpLock;
use crate::method;
use crate::zend::{self, Call, Callable, Class, Flow, Object, Returned};

pub static DOUBLE_CHECK: Class = Class::new("Baton\\DoubleCheck");

/// Keeps `all()` from taking a DoubleCheck for a lock.
struct Pending(PhpLock);

pub fn register() {
    let methods =
        [super::private_constructor(), method!("then" => then, [CODE, OTHERWISE], DataType::Mixed)];
    DOUBLE_CHECK.register_with_payload(super::SEALED, None, &methods, &["check"]);
}

pub fn lock_of(object: Object<'_>) -> Option<&PhpLock> {
    object.payload::<Pending>().map(|pending| &pending.0)
}

pub fn check(call: &Call) -> Flow<Zval> {
    let check = arguments::code(call, 1)?.to_closure()?;
    DOUBLE_CHECK.object_with_payload(Pending(call.this::<PhpLock>()?.clone()), &[("check", &check)])
}

fn then(call: &Call) -> Flow {
    let (code, otherwise) = (arguments::code(call, 1)?, call.optional_callable(2)?);
    let lock = &call.this::<Pending>()?.0;
    let check = call.this_object().get(DOUBLE_CHECK.entry(), "check")?;
    let check = Callable::resolve(&check, 1)?;
    let passes = || zend::is_true(check.call(None)?);
    if passes()? {
        let guard = lock.acquire(call, None)?;
        match passes() {
            Ok(false) => lock.finish(call, guard, Ok(()))?,
            passed => {
                return lock.finish(call, guard, passed.and_then(|_| lock.run(call, code, guard)));
            }
        }
    }
    match otherwise {
        Some(otherwise) => otherwise.call_for(call, None),
        None => zend::value(false).map(|no| no.hand_to(call)),
    }
}

//! Where a `DatabaseMutex` gets its connection: from a PDO, or from a Closure that returns one.

use std::any::Any;
use std::rc::Rc;

use baton_core::{Backend, Error, Kind, Result};
use baton_sql::Source;
use ext_php_rs::types::Zval;
use ext_php_rs::zend::ce;

use crate::classes::exceptions::OrThrow;
use crate::zend::pdo::{self, Pdo};
use crate::zend::{self, Call, Callable, Flow, Object, Stop, module};

/// Reads argument `number`. The lock must keep the value that comes with the source.
pub fn source(call: &Call, number: u32) -> Flow<(Source, Zval)> {
    let given = call.argument(number).filter(|it| pdo::is_pdo(it) || zend::is_closure(it));
    let given = given.ok_or_else(|| call.wrong_type(number, "of type PDO|Closure"))?;
    let describe = || pdo::describe(given).map_err(|it| it.after("Cannot lock on this PDO"));
    let known = pdo::is_pdo(given).then(describe).transpose().or_throw()?;
    Ok((Source { id: id_of(given), known }, given.shallow_clone()))
}

fn id_of(value: &Zval) -> usize {
    Object::of(value).map_or(0, Object::id)
}

/// `place` on the connection that its value among `given` has now.
pub fn connect(place: &dyn Backend, given: &[Zval]) -> Flow<Result<Rc<dyn Backend>>> {
    let source = (place as &dyn Any).downcast_ref::<Source>().expect("no other back end asks");
    let given = given.iter().find(|it| id_of(it) == source.id).expect("its lock keeps the value");
    if !module::request_last_call()? {
        return Ok(Err(Error::new(Kind::Unavailable, "the request has ended")));
    }
    let value = match source.known.map_or_else(|| call(given), |_| Ok(given.shallow_clone())) {
        // It stays pending, and becomes the previous exception.
        Err(Stop::Thrown) if zend::is_thrown_named("PDOException") => {
            let cause = "its Closure could not connect; see the previous exception";
            return Ok(Err(Error::new(Kind::Unavailable, cause)));
        }
        value => value?,
    };
    let bind = |pdo: Pdo| {
        let dsn = pdo.dsn;
        baton_sql::bind(Box::new(pdo), dsn)
    };
    Ok(Pdo::new(value, source.known.is_none()).and_then(bind))
}

fn call(closure: &Zval) -> Flow<Zval> {
    let value = Callable::resolve(closure, 1)?.call(None)?;
    if pdo::is_pdo(&value) {
        return Ok(value);
    }
    let returned = zend::type_name(&value);
    let message = format!("The Closure of a DatabaseMutex must return a PDO, {returned} returned");
    zend::is_true(value)?;
    Err(zend::throw(ce::type_error(), &message))
}

//! The arguments that several methods share, and their limits.

use std::time::Duration;

use baton_core::{MAX_NAME, seconds};
use baton_redis::TTL;
use ext_php_rs::flags::DataType;
use ext_php_rs::zend::ce;

use crate::zend::{Call, Callable, Flow, Parameter, Text};

pub const TIMEOUT: Parameter = Parameter::nullable("timeout", DataType::Double);
pub const CODE: Parameter = Parameter::required("code", DataType::Callable);
pub const OTHERWISE: Parameter = Parameter::nullable("otherwise", DataType::Callable);

#[inline]
pub fn timeout(call: &Call, number: u32) -> Flow<Option<Duration>> {
    let Some(value) = call.float(number)? else { return Ok(None) };
    seconds(value)
        .map(Some)
        .ok_or_else(|| call.refuse(ce::value_error(), number, "must be 0 or more seconds, or INF"))
}

pub fn ttl(call: &Call, number: u32) -> Flow<Option<Duration>> {
    match call.float(number)? {
        Some(value) if !TTL.contains(&value) => {
            Err(call.refuse(ce::value_error(), number, "must be between 0.01 seconds and 10 years"))
        }
        value => Ok(value.and_then(seconds)),
    }
}

/// As for a timeout, `INF` is no limit.
pub fn max_hold(call: &Call, number: u32) -> Flow<Option<Duration>> {
    if call.float(number)? == Some(f64::INFINITY) { Ok(None) } else { ttl(call, number) }
}

#[inline]
pub fn name<'a>(call: &'a Call, number: u32) -> Flow<Text<'a>> {
    let name = call.bytes(number)?;
    check_length(call, number, &name, 1).map(|()| name)
}

#[inline]
pub fn check_length(call: &Call, number: u32, text: &[u8], least: usize) -> Flow {
    if (least..=MAX_NAME).contains(&text.len()) {
        return Ok(());
    }
    Err(call.refuse(
        ce::value_error(),
        number,
        &format!("must have {least} to {MAX_NAME} bytes, not {}", text.len()),
    ))
}

/// A count from `least` to a million.
#[inline]
pub fn count(call: &Call, number: u32, least: i64) -> Flow<Option<u32>> {
    match call.int(number)? {
        Some(count) if !(least..=1_000_000).contains(&count) => Err(call.refuse(
            ce::value_error(),
            number,
            &format!("must be between {least} and 1000000"),
        )),
        count => Ok(count.map(|count| count as u32)),
    }
}

/// Code to run under a lock.
#[inline]
pub fn code<'a>(call: &'a Call, number: u32) -> Flow<Callable<'a>> {
    let code = call.callable(number)?;
    if code.is_generator() {
        return Err(call.refuse(
            ce::value_error(),
            number,
            "must not be a generator function, whose body would run after the release",
        ));
    }
    Ok(code)
}

//! The named arguments of a command: one MessagePack map, which the script reads as a table.

use std::time::Duration;

use contract::claim::{Claim, Mode};
use redis::{RedisWrite, ToRedisArgs};
use redis_client::Keys;
use rmp::encode::{self, ByteBuf};

/// An argument that is left out is `nil` in Lua.
#[derive(Clone)]
pub struct Arguments {
    count: u32,
    entries: ByteBuf,
}

/// A value that Lua has a type for.
pub trait Field {
    fn is_nil(&self) -> bool {
        false
    }

    fn write(&self, out: &mut ByteBuf);
}

/// Whether the short paths, and so cohorts, are for a request with only this claim.
pub fn is_plain(claim: &Claim) -> bool {
    claim.mode == Mode::EXCLUSIVE && !claim.wide && !claim.name.contains(&0)
}

fn write_entry(out: &mut ByteBuf, name: &str, value: impl Field) {
    if !value.is_nil() {
        name.write(out);
        value.write(out);
    }
}

impl Default for Arguments {
    fn default() -> Self {
        Self { count: 0, entries: ByteBuf::with_capacity(256) }
    }
}

impl Arguments {
    /// Has the script try its short paths, if they are for such `claims`.
    pub fn plain(claims: &[Claim]) -> Self {
        let name = claims.first().filter(|claim| claims.len() == 1 && is_plain(claim));
        Self::default().with("plain", name.map(|claim| claim.name.as_slice()))
    }

    /// These, and the `fields` of a request in a form that the script can add to.
    pub fn and_fields(self, fields: &Self) -> (Self, &[u8]) {
        (self.with("field_count", u64::from(fields.count)), fields.entries.as_slice())
    }

    pub fn with(mut self, name: &str, value: impl Field) -> Self {
        self.count += u32::from(!value.is_nil());
        write_entry(&mut self.entries, name, value);
        self
    }
}

impl ToRedisArgs for Arguments {
    fn write_redis_args<W: ?Sized + RedisWrite>(&self, out: &mut W) {
        let mut map = ByteBuf::with_capacity(self.entries.as_slice().len() + 3);
        self.write(&mut map);
        out.write_arg(map.as_slice());
    }
}

impl Field for Arguments {
    fn write(&self, out: &mut ByteBuf) {
        let _ = encode::write_map_len(out, self.count);
        out.as_mut_vec().extend_from_slice(self.entries.as_slice());
    }
}

/// As a string, since the decoder in Redis knows no other type for bytes.
impl Field for [u8] {
    fn write(&self, out: &mut ByteBuf) {
        let _ = encode::write_str_len(out, self.len() as u32);
        out.as_mut_vec().extend_from_slice(self);
    }
}

impl Field for str {
    fn write(&self, out: &mut ByteBuf) {
        self.as_bytes().write(out);
    }
}

impl Field for u64 {
    fn write(&self, out: &mut ByteBuf) {
        let _ = encode::write_uint(out, *self);
    }
}

/// In milliseconds, rounded up: the server must not end a hold before its holder expects.
impl Field for Duration {
    fn write(&self, out: &mut ByteBuf) {
        (self.as_nanos().div_ceil(1_000_000).min(1 << f64::MANTISSA_DIGITS) as u64).write(out);
    }
}

/// The stored format has `nil` for false.
impl Field for bool {
    fn is_nil(&self) -> bool {
        !self
    }

    fn write(&self, out: &mut ByteBuf) {
        let _ = encode::write_bool(out, *self);
    }
}

impl<T: Field> Field for Option<T> {
    fn is_nil(&self) -> bool {
        self.is_none()
    }

    fn write(&self, out: &mut ByteBuf) {
        self.iter().for_each(|value| value.write(out));
    }
}

impl<T: Field + ?Sized> Field for &T {
    fn is_nil(&self) -> bool {
        (**self).is_nil()
    }

    fn write(&self, out: &mut ByteBuf) {
        (**self).write(out);
    }
}

/// Claims, and the keys of their request.
impl Field for (&[Claim], &Keys) {
    fn write(&self, out: &mut ByteBuf) {
        let _ = encode::write_array_len(out, self.0.len() as u32);
        for (claim, key) in self.0.iter().zip(&self.1.names[1..]) {
            let _ = encode::write_map_len(out, 3 + u32::from(claim.wide));
            write_entry(out, "key", key.as_slice());
            write_entry(out, "name", claim.name.as_slice());
            write_entry(out, "mode", u64::from(claim.mode.0));
            write_entry(out, "wide", claim.wide);
        }
    }
}

/// The `max_waiters` of each claim, unless none has any.
pub struct Limits<'a>(pub &'a [Claim]);

impl Field for Limits<'_> {
    fn is_nil(&self) -> bool {
        self.0.iter().all(|claim| claim.max_waiters.is_none())
    }

    fn write(&self, out: &mut ByteBuf) {
        let _ = encode::write_array_len(out, self.0.len() as u32);
        self.0.iter().for_each(|claim| u64::from(claim.max_waiters.unwrap_or(u32::MAX)).write(out));
    }
}

//! The named arguments of a command: one MessagePack map, which the script reads as a table.

use std::time::Duration;

use contract::claim::Claim;
use redis::{RedisWrite, ToRedisArgs};
use rmp::encode::{self, ByteBuf};

/// An argument that is left out is `nil` in Lua.
#[derive(Default, Clone)]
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

impl Arguments {
    pub fn with(mut self, name: &str, value: impl Field) -> Self {
        if !value.is_nil() {
            self.count += 1;
            name.write(&mut self.entries);
            value.write(&mut self.entries);
        }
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

impl Field for [Claim] {
    fn write(&self, out: &mut ByteBuf) {
        let _ = encode::write_array_len(out, self.len() as u32);
        for claim in self {
            Arguments::default()
                .with("name", claim.name.as_slice())
                .with("mode", u64::from(claim.mode.0))
                .with("wide", claim.wide)
                .with("max_waiters", claim.max_waiters.map(u64::from))
                .write(out);
        }
    }
}

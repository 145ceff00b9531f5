//! Reading a Redis URL. No message quotes the URL, since any part of a malformed one may be
//! the password.

mod symfony;
mod tls;

use std::ffi::CStr;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use contract::error::{Error, Result, escape, fail, quote_path};
use percent_encoding::percent_decode_str;
use url::ParseError;

pub use self::tls::Tls;

const OPTIONS: [&str; 12] = [
    "database",
    "db",
    "username",
    "password",
    "auth",
    "timeout",
    "replicas",
    "allow_eviction",
    "proxy",
    "service",
    "sentinel_username",
    "sentinel_password",
];

fn options() -> impl Iterator<Item = &'static str> {
    OPTIONS.into_iter().chain(tls::OPTIONS)
}

/// `Allow-Eviction` is `allow_eviction`.
fn normal(option: &str) -> String {
    option.trim().to_ascii_lowercase().replace('-', "_")
}

/// A URL, and the settings of PHP that fill in what it leaves out.
#[derive(Clone, Copy)]
pub struct Url<'a> {
    pub text: &'a [u8],
    /// The value of an INI setting; empty if it has none.
    pub ini: &'a dyn Fn(&CStr) -> Vec<u8>,
}

impl Url<'_> {
    pub fn endpoint(self) -> Result<Endpoint> {
        let mut endpoint = Endpoint::parse(self.text)?;
        endpoint.tls.as_mut().map(|tls| tls.trust_as_php_does(self.ini)).transpose()?;
        Ok(endpoint)
    }
}

/// Which replicas must have a grant before it counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Acknowledgement {
    /// Those that are there.
    All,
    Exactly(u32),
    /// Those that answer promptly, if any.
    Optional,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Address {
    Tcp(String, u16),
    Unix(PathBuf),
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Credentials {
    pub username: Option<Vec<u8>>,
    pub password: Option<Vec<u8>>,
}

/// Not `Debug`, for it holds passwords.
#[derive(Clone, PartialEq, Eq)]
pub struct Endpoint {
    /// The server, the Sentinels or some nodes of a Cluster.
    pub addresses: Vec<Address>,
    /// The name under which the Sentinels know the primary.
    pub service: Option<String>,
    pub credentials: Credentials,
    pub sentinel_credentials: Credentials,
    pub database: u32,
    pub tls: Option<Tls>,
    /// The longest that one exchange with Redis may take, reconnecting included.
    pub io_timeout: Duration,
    pub replicas: Acknowledgement,
    /// Keys keep their TTL, and a server that may evict them is used all the same.
    pub allows_eviction: bool,
    /// The server closes the connection on anything but `AUTH`, `SELECT` and scripts.
    pub is_proxy: bool,
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(out, "[{}]:{port}", escape(host)),
            Self::Tcp(host, port) => write!(out, "{}:{port}", escape(host)),
            Self::Unix(path) => out.write_str(&quote_path(path)),
        }
    }
}

fn invalid(reason: &str) -> Error {
    fail!(Invalid, "The Redis URL {reason}.")
}

fn wants(option: &str, what: &str) -> Error {
    invalid(&format!("needs {what} for its {option}"))
}

fn flag(option: &str, value: &str) -> Result<bool> {
    match value.to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => Err(wants(option, "1 or 0")),
    }
}

fn io_timeout(option: &str, value: &str) -> Result<Duration> {
    let seconds = value.parse().ok().filter(|seconds| (0.01..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or_else(|| wants(option, "0.01 to 3600 seconds"))
}

fn number(option: &str, value: &str) -> Result<u32> {
    value.parse().map_err(|_| wants(option, "a whole number"))
}

/// Text with a `%` that starts no escape was not encoded, and stands for itself.
fn decode(text: &str) -> Vec<u8> {
    let is_escape = |rest: &str| {
        rest.get(..2).is_some_and(|hex| hex.bytes().all(|digit| digit.is_ascii_hexdigit()))
    };
    if text.split('%').skip(1).all(is_escape) {
        percent_decode_str(text).collect()
    } else {
        text.into()
    }
}

fn decode_text(text: &str) -> String {
    String::from_utf8_lossy(&decode(text)).into()
}

fn filled(text: &str) -> Option<Vec<u8>> {
    Some(decode(text)).filter(|bytes| !bytes.is_empty())
}

impl Endpoint {
    pub fn parse(url: &[u8]) -> Result<Self> {
        let url = str::from_utf8(url)
            .map_err(|_| invalid("is not UTF-8; percent-encode such bytes"))?
            .trim();
        let (scheme, rest) = url.split_once(':').unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase().replace("valkey", "redis");
        let (transport, topology) = scheme.split_once('+').unwrap_or((&scheme, ""));
        let is_unix = transport == "unix" || topology == "unix";
        let rest = (rest
            .strip_prefix("//")
            .or((is_unix || rest.contains('?') && !rest.starts_with('/')).then_some(rest)))
        .filter(|_| matches!(transport, "redis" | "rediss" | "tcp" | "tls" | "unix"))
        .filter(|_| matches!(topology, "" | "sentinel" | "cluster" | "unix"))
        .ok_or_else(|| {
            invalid("must start with redis://, rediss://, redis+sentinel:// or unix://")
        })?;

        // Up to the last `@`, so that a password may hold `@`, `#`, `/` and `?` as they are.
        let (user_info, rest) =
            rest.rsplit_once('@').filter(|_| !rest.starts_with('/')).unwrap_or(("", rest));
        let is_option = |piece: &str| {
            piece.split_once('=').is_some_and(|(name, _)| {
                options().any(|it| it == normal(name)) || symfony::is_option(name)
            })
        };
        if user_info.split(['?', '&']).skip(1).any(is_option) {
            return Err(invalid("has an @ in an option; write it as %40"));
        }
        let (username, password) = user_info.split_once(':').unwrap_or(("", user_info));
        let mut endpoint = Self {
            addresses: Vec::new(),
            service: None,
            credentials: Credentials { username: filled(username), password: filled(password) },
            sentinel_credentials: Credentials::default(),
            database: 0,
            tls: matches!(transport, "rediss" | "tls").then(Tls::default),
            io_timeout: Duration::from_secs(2),
            replicas: Acknowledgement::All,
            allows_eviction: false,
            is_proxy: false,
        };

        let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
        let is_database = |it: &str| !it.is_empty() && it.bytes().all(|byte| byte.is_ascii_digit());
        match location.rsplit_once('/') {
            Some((socket, database))
                if !is_unix && socket.starts_with('/') && is_database(database) =>
            {
                endpoint.set_socket(socket)?;
                endpoint.set_option("database", database)?;
            }
            _ if is_unix || location.starts_with('/') => endpoint.set_socket(location)?,
            _ if location.is_empty() => {}
            _ => endpoint.set_hosts(location, topology == "sentinel")?,
        }
        let mut symfony = symfony::Options::default();
        for option in query.split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            // As part of a path or a name, a password would be shown in messages.
            if value.split(['?', ';']).skip(1).any(is_option) {
                return Err(invalid("has a ? or ; between two options; write & there"));
            }
            if !symfony.set(&mut endpoint, name, value)? {
                endpoint.set_option(&normal(name), value)?;
            }
        }
        if endpoint.addresses.is_empty() {
            return Err(invalid("needs a host name, as in redis://host:6379"));
        }
        let is_sentinel = topology == "sentinel" || symfony.is_sentinel;
        symfony.finish(&mut endpoint)?;
        match (is_sentinel, &endpoint.service) {
            (true, None) => {
                Err(invalid("must name the primary, as in redis+sentinel://host:26379/mymaster"))
            }
            (false, Some(_)) => {
                Err(invalid("names a service, so it must start with redis+sentinel://"))
            }
            _ => Ok(endpoint),
        }
    }

    fn set_socket(&mut self, path: &str) -> Result<()> {
        if !path.starts_with('/') || path.len() < 2 || self.tls.is_some() {
            return Err(invalid("needs a host, or a socket as in unix:///run/redis.sock"));
        }
        self.addresses.push(Address::Unix(decode_text(path).into()));
        Ok(())
    }

    fn set_hosts(&mut self, location: &str, is_sentinel: bool) -> Result<()> {
        let (hosts, path) = location.split_once('/').unwrap_or((location, ""));
        let default_port = if is_sentinel { 26379 } else { 6379 };
        for host in hosts.split(',') {
            self.addresses.push(parse_host(host.trim(), default_port)?);
        }
        let mut database = path.trim_end_matches('/');
        if is_sentinel {
            let service;
            (service, database) = database.split_once('/').unwrap_or((database, ""));
            self.service = Some(decode_text(service)).filter(|service| !service.is_empty());
        }
        if database.is_empty() { Ok(()) } else { self.set_option("database", database) }
    }

    fn set_option(&mut self, name: &str, value: &str) -> Result<()> {
        match name {
            "database" | "db" => self.database = number(name, value)?,
            "replicas" if value.eq_ignore_ascii_case("optional") => {
                self.replicas = Acknowledgement::Optional
            }
            "replicas" => {
                let count =
                    value.parse().map_err(|_| wants(name, "a whole number or \"optional\""))?;
                self.replicas = Acknowledgement::Exactly(count)
            }
            "allow_eviction" => self.allows_eviction = flag(name, value)?,
            "username" => self.credentials.username = filled(value),
            "password" => self.credentials.password = filled(value),
            "sentinel_username" => self.sentinel_credentials.username = filled(value),
            "sentinel_password" => self.sentinel_credentials.password = filled(value),
            "service" => self.service = Some(decode_text(value)),
            "proxy" => self.is_proxy = flag(name, value)?,
            _ if tls::OPTIONS.contains(&name) => {
                let tls = self.tls.as_mut().ok_or_else(|| wants(name, "TLS (rediss://)"))?;
                tls.set_option(name, value)?
            }
            _ => {
                let options = Vec::from_iter(options()).join(", ");
                return Err(invalid(&format!("has an unknown option. The options are {options}")));
            }
        }
        Ok(())
    }
}

/// Only a single `host:port` is left to the `url` crate. It knows no list of hosts, and would cut
/// a password at a `#`, `/` or `?`.
fn parse_host(text: &str, default_port: u16) -> Result<Address> {
    let bad_host = || invalid("needs a host name of letters, digits, dots and dashes");
    let bad_port = || invalid("needs a port from 1 to 65535, or an @ after its password");
    if text.matches(':').count() > 1 && !text.starts_with('[') {
        return Err(invalid("needs brackets around an IPv6 address, as in redis://[::1]:6379"));
    }
    if !text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:[]".contains(&byte)) {
        return Err(invalid(
            "needs a host name of letters, digits, dots and dashes, or an @ after its password",
        ));
    }
    let url = url::Url::parse(&format!("redis://{text}")).map_err(|error| match error {
        ParseError::InvalidIpv6Address => invalid("has a malformed IPv6 address"),
        ParseError::InvalidPort => bad_port(),
        _ => bad_host(),
    })?;
    // As it is spelt, since every release must name a server alike: `all()` orders them by that.
    let in_brackets = text.strip_prefix('[').and_then(|rest| rest.split(']').next());
    let host = in_brackets.or(url.host_str()).ok_or_else(bad_host)?;
    match url.port().unwrap_or(default_port) {
        0 => Err(bad_port()),
        port => Ok(Address::Tcp(host.to_ascii_lowercase(), port)),
    }
}

#[cfg(test)]
mod tests;

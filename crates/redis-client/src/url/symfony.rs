//! What a DSN of Symfony's may have beyond Baton's own options.

use std::time::Duration;

use contract::error::Result;

use super::{
    Credentials, Endpoint, decode_text, filled, flag, invalid, io_timeout, normal, number,
    parse_host,
};

/// How the application's own client connects and reads, which is nothing to a lock.
const IGNORED: [&str; 12] = [
    "class",
    "lazy",
    "persistent",
    "persistent_id",
    "retry_interval",
    "tcp_keepalive",
    "failover",
    "cluster_command_timeout",
    "ssl[sni_enabled]",
    "ssl[disable_compression]",
    "ssl[capture_peer_cert]",
    "ssl[capture_peer_cert_chain]",
];

/// Options whose meaning depends on the others.
#[derive(Default)]
pub struct Options {
    has_hosts: bool,
    is_cluster: bool,
    pub is_sentinel: bool,
    auth: Vec<Option<Vec<u8>>>,
    timeout: Option<Duration>,
}

/// The `x` of `name[x]`.
fn key_of<'a>(option: &'a str, name: &str) -> Option<&'a str> {
    option.strip_prefix(name)?.strip_prefix('[')?.strip_suffix(']')
}

/// Whether it is sure to be the name of an option, and not a piece of a password.
pub fn is_option(name: &str) -> bool {
    ["host", "auth", "ssl"].iter().any(|list| key_of(&decode_text(name), list).is_some())
}

impl Options {
    /// Returns whether the option is one of these.
    pub fn set(&mut self, endpoint: &mut Endpoint, name: &str, value: &str) -> Result<bool> {
        let spelt = decode_text(name);
        let name = &*normal(&spelt);
        match name {
            _ if IGNORED.contains(&name) => {}
            "dbindex" => {
                let database = number(name, value)?;
                if ![0, database].contains(&endpoint.database) {
                    return Err(invalid("names one database in its path and another in dbindex"));
                }
                endpoint.database = database;
            }
            "cluster" | "redis_cluster" => self.is_cluster = flag(name, value)?,
            "sentinel" | "redis_sentinel" | "sentinel_master" => {
                (self.is_sentinel, endpoint.service) = (true, Some(decode_text(value)));
            }
            "auth" => self.auth = vec![filled(value)],
            "auth[0]" => self.auth.insert(0, filled(value)),
            "auth[]" | "auth[1]" => self.auth.push(filled(value)),
            // To phpredis, 0 and less are no limit. A lock needs one.
            "timeout" | "read_timeout" if value.parse().is_ok_and(|it: f64| it <= 0.0) => {}
            "timeout" | "read_timeout" => {
                self.timeout = self.timeout.max(Some(io_timeout(name, value)?));
            }
            _ if let Some(option) = key_of(name, "ssl") => endpoint.set_option(option, value)?,
            _ if let Some(host) = key_of(spelt.trim(), "host") => {
                self.has_hosts = true;
                match host.strip_suffix(':').filter(|path| path.starts_with('/')) {
                    Some(path) => endpoint.set_socket(path)?,
                    None => endpoint.addresses.push(parse_host(host, 6379)?),
                }
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub fn finish(self, endpoint: &mut Endpoint) -> Result<()> {
        if self.has_hosts && endpoint.addresses.len() > 1 && !self.is_cluster && !self.is_sentinel {
            return Err(invalid(
                "lists separate servers, and a lock must be on one. Name one of them, or add \
                 redis_cluster=1 or redis_sentinel=NAME",
            ));
        }
        endpoint.io_timeout = self.timeout.unwrap_or(endpoint.io_timeout);
        let (username, password) = match &self.auth[..] {
            [] => return Ok(()),
            [password] => (None, password.clone()),
            [username, password] => (username.clone(), password.clone()),
            _ => return Err(invalid("needs a user name and a password for its auth[]")),
        };
        if self.is_sentinel {
            endpoint.sentinel_credentials =
                Credentials { username: username.clone(), password: password.clone() };
        }
        let own = &mut endpoint.credentials;
        if !self.is_sentinel || own.password.is_none() {
            *own = Credentials { username: username.or(own.username.take()), password };
        }
        Ok(())
    }
}

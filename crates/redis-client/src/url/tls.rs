//! A URL's options for TLS. They have the names and meanings of PHP's SSL context options.

use std::ffi::CStr;
use std::path::PathBuf;

use contract::error::Result;

use super::{decode_text, flag, number, wants};

pub(super) const OPTIONS: [&str; 13] = [
    "cafile",
    "capath",
    "local_cert",
    "local_pk",
    "passphrase",
    "peer_name",
    "peer_fingerprint",
    "verify_peer",
    "verify_peer_name",
    "verify_depth",
    "allow_self_signed",
    "ciphers",
    "security_level",
];

/// All text is UTF-8 without a zero byte, as OpenSSL's binding demands.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Tls {
    pub cafile: Option<PathBuf>,
    pub capath: Option<PathBuf>,
    pub local_cert: Option<PathBuf>,
    pub local_pk: Option<PathBuf>,
    pub passphrase: Option<String>,
    pub peer_name: Option<String>,
    /// In lowercase hex. The certificate must have all of them.
    pub peer_fingerprints: Vec<String>,
    verify_peer: Option<bool>,
    verify_peer_name: Option<bool>,
    pub verify_depth: Option<u32>,
    pub allow_self_signed: bool,
    pub ciphers: Option<String>,
    pub security_level: Option<u32>,
}

/// Absolute, since a later connection may be made from another directory.
fn path(option: &str, text: &str) -> Result<Option<PathBuf>> {
    let text = text.strip_prefix("file://").unwrap_or(text);
    let absolute = || std::path::absolute(text).ok().filter(|path| path.to_str().is_some());
    (!text.is_empty())
        .then(|| absolute().ok_or_else(|| wants(option, "an absolute path")))
        .transpose()
}

impl Tls {
    pub fn verifies_peer(&self) -> bool {
        self.verify_peer.unwrap_or(true)
    }

    /// Unlike in PHP, `verify_peer=0` alone accepts any certificate.
    pub fn verifies_name(&self) -> bool {
        self.verify_peer_name.unwrap_or(self.verifies_peer())
    }

    pub(super) fn set_option(&mut self, name: &str, value: &str) -> Result<()> {
        let text = decode_text(value);
        if text.contains('\0') {
            return Err(wants(name, "text without a zero byte"));
        }
        let filled = Some(text.clone()).filter(|text| !text.is_empty());
        match name {
            "cafile" => self.cafile = path(name, &text)?,
            "capath" => self.capath = path(name, &text)?,
            "local_cert" => self.local_cert = path(name, &text)?,
            "local_pk" => self.local_pk = path(name, &text)?,
            "passphrase" => self.passphrase = filled,
            "peer_name" => self.peer_name = filled,
            "ciphers" => self.ciphers = filled,
            "peer_fingerprint" => {
                let hex = text.to_ascii_lowercase().replace(':', "");
                self.peer_fingerprints = hex.split(',').map(|it| it.trim().into()).collect();
            }
            "verify_peer" => self.verify_peer = Some(flag(name, value)?),
            "verify_peer_name" => self.verify_peer_name = Some(flag(name, value)?),
            "verify_depth" => self.verify_depth = Some(number(name, value)?),
            "security_level" => self.security_level = Some(number(name, value)?.min(5)),
            _ => self.allow_self_signed = flag(name, value)?,
        }
        Ok(())
    }

    pub(super) fn trust_as_php_does(&mut self, ini: &dyn Fn(&CStr) -> Vec<u8>) -> Result<()> {
        for (setting, own) in
            [(c"openssl.cafile", &mut self.cafile), (c"openssl.capath", &mut self.capath)]
        {
            if own.is_none() {
                *own = path(&setting.to_string_lossy(), &String::from_utf8_lossy(&ini(setting)))?;
            }
        }
        Ok(())
    }
}

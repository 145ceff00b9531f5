//! TLS, by the system's OpenSSL and with the meaning that PHP's streams give their options, so
//! that the settings that serve phpredis serve Baton.

use std::io::{self, ErrorKind, Read, Write};
use std::net::IpAddr;
use std::path::Path;

use contract::error::{quote, quote_path};
use contract::time::Deadline;
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::PKey;
use openssl::ssl::{
    ErrorCode, Ssl, SslContext, SslContextBuilder, SslMethod, SslMode, SslRef, SslStream,
    SslVerifyMode,
};
use openssl::x509::verify::X509CheckFlags;
use openssl::x509::{X509Ref, X509StoreContextRef, X509VerifyResult};
use rustix::event::PollFlags;

use super::socket::Bytes;
use crate::failure::{Cause, Failure, Outcome};
use crate::url::Tls;

/// OpenSSL's `X509_V_ERR_` codes.
const DEPTH_ZERO_SELF_SIGNED_CERT: i32 = 18;
const CERT_CHAIN_TOO_LONG: i32 = 22;
const HOSTNAME_MISMATCH: i32 = 62;
const IP_ADDRESS_MISMATCH: i32 = 64;

/// `None` only while it is dropped.
pub(super) struct Stream(Option<SslStream<Bytes>>);

/// Every call into OpenSSL goes through here. PHP shares the library, and may leave errors in its
/// queue, which would pass for this call's.
fn in_openssl<T>(work: impl FnOnce() -> T) -> io::Result<T> {
    let done = os::in_library(openssl::init, || {
        drop(ErrorStack::get());
        work()
    });
    done.ok_or_else(|| io::Error::other("the process is ending"))
}

impl Stream {
    /// Reads the files for each connection, so that renewed certificates need no restart.
    pub fn connect(bytes: Bytes, host: &str, options: &Tls, deadline: Deadline) -> Outcome<Self> {
        let name = options.peer_name.as_deref().unwrap_or(host.trim_end_matches('.'));
        let start = || Outcome::Ok(SslStream::new(session(name, options)?, bytes)?);
        let mut stream = Self(Some(in_openssl(start)??));
        while let Some(events) = in_openssl(|| stream.shake_hands(name, options))?? {
            let silent = |_| Cause::Broken.because("it did not answer the TLS handshake in time");
            stream.transport().socket.await_ready(events, deadline).map_err(silent)?;
            stream.transport().may_be_readable = true;
        }
        Ok(stream)
    }

    /// Returns what the handshake waits for, unless it is done.
    fn shake_hands(&mut self, name: &str, options: &Tls) -> Outcome<Option<PollFlags>> {
        let Err(error) = self.inner().connect() else {
            return check_fingerprints(self.inner().ssl(), options).map(|()| None);
        };
        let is_unverified = |it: &openssl::error::Error| {
            it.reason().is_some_and(|reason| reason.contains("certificate verify failed"))
        };
        match (error.code(), error.ssl_error()) {
            (ErrorCode::WANT_READ, _) => Ok(Some(PollFlags::IN)),
            (ErrorCode::WANT_WRITE, _) => Ok(Some(PollFlags::OUT)),
            (_, Some(stack)) if stack.errors().iter().any(is_unverified) => {
                let result = self.inner().ssl().verify_result();
                Err(Cause::Refused.because(match result.as_raw() {
                    HOSTNAME_MISMATCH | IP_ADDRESS_MISMATCH => {
                        format!("its certificate is not valid for {}. Give a name that it has as peer_name", quote(name))
                    }
                    _ => format!("its certificate is not trusted: {}. Give its CA as cafile, unless you have", result.error_string()),
                }))
            }
            (_, Some(stack)) => Err(Cause::Broken.because(describe(stack))),
            (_, None) => Err(Cause::Broken.because(format!("the TLS handshake failed: {error}"))),
        }
    }

    fn inner(&mut self) -> &mut SslStream<Bytes> {
        self.0.as_mut().expect("it is not being dropped")
    }

    pub fn transport(&mut self) -> &mut Bytes {
        self.inner().get_mut()
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        in_openssl(|| self.inner().read(buffer).map_err(plain))?
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        in_openssl(|| self.inner().write(bytes).map_err(plain))?
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let _ = in_openssl(|| self.0 = None);
        std::mem::forget(self.0.take());
    }
}

/// Without OpenSSL's codes and source lines.
fn describe(stack: &ErrorStack) -> String {
    let reason = stack.errors().iter().find_map(|error| error.reason());
    let reason = reason.unwrap_or("no reason is given");
    let advice = if reason.contains("certificate required") { ". Give local_cert" } else { "" };
    format!("TLS failed: {reason}{advice}")
}

fn plain(error: io::Error) -> io::Error {
    let inner = error.get_ref().and_then(|it| it.downcast_ref::<openssl::ssl::Error>());
    let text = inner.and_then(|it| it.ssl_error()).map(describe);
    text.map_or(error, io::Error::other)
}

impl From<ErrorStack> for Failure {
    fn from(stack: ErrorStack) -> Self {
        Cause::Refused.because(describe(&stack))
    }
}

/// Runs `load` on the file's content, and says which file is at fault.
fn load<T>(path: &Path, load: impl FnOnce(&[u8]) -> Result<T, ErrorStack>) -> Outcome<T> {
    let malformed = "it lacks the expected PEM section. A key may need local_pk or a passphrase";
    let loaded = std::fs::read(path)
        .and_then(|pem| load(&pem).map_err(|_| io::Error::new(ErrorKind::InvalidData, malformed)));
    loaded.map_err(|cause| {
        Cause::Refused.because(format!("{} cannot be read: {cause}", quote_path(path)))
    })
}

fn session(name: &str, options: &Tls) -> Outcome<Ssl> {
    let mut context = SslContext::builder(SslMethod::tls_client())?;
    context.set_mode(SslMode::ACCEPT_MOVING_WRITE_BUFFER | SslMode::ENABLE_PARTIAL_WRITE);
    context.set_read_ahead(true);
    options.security_level.inspect(|&level| context.set_security_level(level));
    options.ciphers.as_deref().map(|ciphers| context.set_cipher_list(ciphers)).transpose()?;
    if options.verifies_peer() {
        trust(&mut context, options)?;
    }
    if let Some(certificate) = &options.local_cert {
        load(certificate, |_| context.set_certificate_chain_file(certificate))?;
        let passphrase = options.passphrase.as_deref().unwrap_or_default().as_bytes();
        let parse = |pem: &[u8]| PKey::private_key_from_pem_passphrase(pem, passphrase);
        context
            .set_private_key(&*load(options.local_pk.as_ref().unwrap_or(certificate), parse)?)?;
    }

    let mut session = Ssl::new(&context.build())?;
    let address = name.parse::<IpAddr>().ok();
    if address.is_none() {
        session.set_hostname(name)?;
    }
    if options.verifies_name() {
        let wanted = session.param_mut();
        wanted.set_hostflags(X509CheckFlags::ALWAYS_CHECK_SUBJECT);
        address.map_or_else(|| Ok(()), |address| wanted.set_ip(address))?;
        address.map_or_else(|| wanted.set_host(name), |_| Ok(()))?;
    }
    let (name, options) = (name.to_owned(), options.clone());
    session.set_verify_callback(SslVerifyMode::PEER, move |is_valid, chain| {
        // Unlike OpenSSL's own limit, PHP's counts the root.
        if options.verifies_peer() && chain.error_depth() > options.verify_depth.unwrap_or(9) {
            // SAFETY: it is one of OpenSSL's codes.
            chain.set_error(unsafe { X509VerifyResult::from_raw(CERT_CHAIN_TOO_LONG) });
            return false;
        }
        is_valid || is_excused(chain, &name, &options)
    });
    Ok(session)
}

fn trust(context: &mut SslContextBuilder, Tls { cafile, capath, .. }: &Tls) -> Outcome<()> {
    if let Some(file) = cafile {
        load(file, |_| context.set_ca_file(file))?;
    }
    match capath {
        Some(directory) => context.load_verify_locations(None, Some(directory))?,
        None if cafile.is_none() => context.set_default_verify_paths()?,
        None => {}
    }
    Ok(())
}

/// Whether the options allow the fault that OpenSSL has just found.
fn is_excused(chain: &X509StoreContextRef, name: &str, options: &Tls) -> bool {
    let has_common_name = |certificate: &X509Ref| {
        let mut names = certificate.subject_name().entries_by_nid(Nid::COMMONNAME);
        names.next().is_some_and(|entry| entry.data().as_slice() == name.as_bytes())
    };
    match chain.error().as_raw() {
        HOSTNAME_MISMATCH => false,
        // Unlike OpenSSL, PHP also looks for an address in the common name.
        IP_ADDRESS_MISMATCH => chain.current_cert().is_some_and(has_common_name),
        DEPTH_ZERO_SELF_SIGNED_CERT if options.allow_self_signed => true,
        _ => !options.verifies_peer(),
    }
}

/// Also refuses a server without a certificate, which an anonymous cipher would let pass.
fn check_fingerprints(session: &SslRef, options: &Tls) -> Outcome<()> {
    let missing = || Cause::Refused.because("it has no certificate");
    let certificate = session.peer_certificate().ok_or_else(missing)?;
    for wanted in &options.peer_fingerprints {
        let algorithm = match wanted.len() * 4 {
            128 => MessageDigest::md5(),
            160 => MessageDigest::sha1(),
            224 => MessageDigest::sha224(),
            384 => MessageDigest::sha384(),
            512 => MessageDigest::sha512(),
            _ => MessageDigest::sha256(),
        };
        let digest = certificate.digest(algorithm)?;
        if digest.iter().map(|byte| format!("{byte:02x}")).collect::<String>() != *wanted {
            return Err(Cause::Refused.because("its certificate does not match peer_fingerprint"));
        }
    }
    Ok(())
}

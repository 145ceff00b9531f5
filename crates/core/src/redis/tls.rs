//! TLS on top of a [`Socket`].

use std::io;
use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore, SignatureScheme,
    StreamOwned,
};

use super::socket::Socket;
use super::url::Tls;
use crate::error::quote_path;

pub(super) type Stream = StreamOwned<ClientConnection, Socket>;

/// Reads the files for each connection, so that renewed certificates need no restart.
pub(super) fn wrap(socket: Socket, host: &str, options: &Tls) -> io::Result<Stream> {
    let name = options.peer_name.as_deref().unwrap_or(host).to_owned();
    let name = ServerName::try_from(name).map_err(io::Error::other)?;
    let session =
        ClientConnection::new(Arc::new(configure(options)?), name).map_err(io::Error::other)?;
    Ok(StreamOwned::new(session, socket))
}

fn unreadable(path: &Path) -> impl Fn(pem::Error) -> io::Error {
    // Only an I/O error is shown: a syntax error may quote a line of a private key.
    move |error| {
        let cause = match error {
            pem::Error::Io(cause) => cause.to_string(),
            _ => "it lacks the expected, unencrypted PEM section".into(),
        };
        io::Error::other(format!("{} cannot be read: {cause}", quote_path(path)))
    }
}

fn certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    found
        .and_then(|all| if all.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(all) })
        .map_err(unreadable(path))
}

fn configure(options: &Tls) -> io::Result<ClientConfig> {
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but builds in seconds wherever PHP does"
    )]
    let provider = Arc::new(crypto::ring::default_provider());
    let algorithms = provider.signature_verification_algorithms;
    let builder = ClientConfig::builder_with_provider(provider);
    let builder = builder.with_safe_default_protocol_versions().map_err(io::Error::other)?;
    let builder = if options.trust_anyone {
        builder.dangerous().with_custom_certificate_verifier(Arc::new(TrustAnyone(algorithms)))
    } else {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &options.cafile {
            Some(path) => certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        builder.with_root_certificates(roots)
    };
    let Some(certificate) = &options.local_cert else { return Ok(builder.with_no_client_auth()) };
    let key = options.local_pk.as_ref().unwrap_or(certificate);
    let key = PrivateKeyDer::from_pem_file(key).map_err(unreadable(key))?;
    builder.with_client_auth_cert(certificates(certificate)?, key).map_err(io::Error::other)
}

/// For `verify_peer=0`.
#[derive(Debug)]
struct TrustAnyone(WebPkiSupportedAlgorithms);

type Verdict<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for TrustAnyone {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

//! Whom to trust over TLS, and how to prove who we are.

use std::io;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, Error,
    InconsistentKeys, RootCertStore, SignatureScheme,
};

use super::url::{Address, Tls};

/// The usual checks, and two more ways to pass them.
#[derive(Debug)]
struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    /// A server that shows one of these very certificates needs no issuer and no name.
    pinned: Vec<CertificateDer<'static>>,
    /// The URL's hosts, which stand in for a node that is announced by its IP address.
    names: Vec<ServerName<'static>>,
}

/// The error says what is wrong with the options.
pub(super) fn config(tls: &Tls, hosts: &[Address]) -> Result<ClientConfig, String> {
    let provider = CryptoProvider::get_default().cloned();
    let provider = provider.unwrap_or_else(|| Arc::new(aws_lc_rs::default_provider()));
    let pinned = tls.ca.as_deref().map(certificates).transpose()?.unwrap_or_default();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match tls.ca {
        Some(_) => pinned.clone(),
        None => rustls_native_certs::load_native_certs().certs,
    });
    let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone())
        .build()
        .or(Err("no usable CA certificate was found: install the system's, or add ?ca=PATH"))?;
    let names = hosts.iter().filter_map(|(host, _)| host.clone().try_into().ok()).collect();

    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .map_err(|error| format!("the rustls provider: {error}"))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { usual, pinned, names }));
    let Some(cert) = &tls.cert else { return Ok(builder.with_no_client_auth()) };
    let identity = identity(cert, tls.key.as_ref().unwrap_or(cert), &provider)?;
    Ok(builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))))
}

/// What to change, if `error` is a refusal by TLS and not trouble on the network.
pub(super) fn advice(error: &io::Error) -> Option<&'static str> {
    Some(match error.get_ref()?.downcast_ref()? {
        Error::InvalidCertificate(
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
        ) => "Put a name from its certificate in ?server_name=",
        Error::InvalidCertificate(_) => "Put its CA's certificate, or its own, in ?ca=PATH",
        Error::AlertReceived(AlertDescription::InternalError) => return None,
        Error::AlertReceived(_) => "It may want a client certificate: ?cert=PATH&key=PATH",
        _ => "Check that this port speaks TLS",
    })
}

fn certificates(path: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => Err(format!("{path} holds no PEM certificate")),
        Ok(found) => Ok(found),
        Err(error) => Err(format!("{path}: {}", pem_fault(error))),
    }
}

fn identity(cert: &str, key: &str, provider: &CryptoProvider) -> Result<CertifiedKey, String> {
    let secret = PrivateKeyDer::from_pem_file(key).map_err(|error| {
        format!("{key} must hold an unencrypted PEM private key: {}", pem_fault(error))
    })?;
    let secret = provider.key_provider.load_private_key(secret);
    let identity =
        CertifiedKey::new(certificates(cert)?, secret.map_err(|error| format!("{key}: {error}"))?);
    // rustls cannot read the X.509 v1 certificates that `openssl x509 -req` makes, but can send them.
    match identity.keys_match() {
        Err(Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => {
            Err(format!("the key in {key} is not that of the first certificate in {cert}"))
        }
        _ => Ok(identity),
    }
}

/// The parser's own words can quote a line of the file.
fn pem_fault(error: rustls::pki_types::pem::Error) -> String {
    match error {
        rustls::pki_types::pem::Error::Io(error) => error.to_string(),
        _ => "it is missing from the file, or malformed".into(),
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        // The handshake's signature still has to prove that the server has this certificate's key.
        if self.pinned.contains(own) {
            return Ok(ServerCertVerified::assertion());
        }
        let verify = |name| self.usual.verify_server_cert(own, chain, name, ocsp, now);
        let stand_ins = self.names.iter().filter(|_| matches!(name, ServerName::IpAddress(_)));
        verify(name)
            .or_else(|error| stand_ins.map(verify).find(Result::is_ok).unwrap_or(Err(error)))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, own, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, own, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}

//! Checking a server's certificate. Those that PostgreSQL's manual has people make carry their name only as the Common
//! Name, and with an older OpenSSL are of X.509 version 1. libpq takes both, and rustls by itself neither.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::{NameConstraints, SubjectAltName};
use x509_cert::{Certificate, TbsCertificate};

#[derive(Debug)]
pub struct Verifier {
    /// `None` encrypts without asking who the server is.
    trusted: Option<Vec<CertificateDer<'static>>>,
    roots: RootCertStore,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn new(
        trusted: Option<Vec<CertificateDer<'static>>>,
        checks_name: bool,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().flatten().cloned());
        Self { trusted, roots, checks_name, algorithms }
    }
}

fn contents(certificate: &CertificateDer<'_>) -> Result<TbsCertificate, Error> {
    Ok(Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?.tbs_certificate)
}

fn public_key(certificate: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    Ok(contents(certificate)?.subject_public_key_info.to_der().map_err(|_| CertificateError::BadEncoding)?.into())
}

fn is_unlimited(authority: &CertificateDer<'_>) -> bool {
    contents(authority).is_ok_and(|authority| matches!(authority.get::<NameConstraints>(), Ok(None)))
}

/// Whether the certificate has no alternative names, and its Common Name is `host` or a wildcard for it.
fn is_commonly_named(certificate: &TbsCertificate, host: &str) -> bool {
    let mut attributes = certificate.subject.0.iter().flat_map(|part| part.0.iter());
    let Some(name) = attributes.find(|attribute| attribute.oid == COMMON_NAME) else { return false };
    let (name, host) = match (name.value.value().strip_prefix(b"*."), host.split_once('.')) {
        (Some(domain), Some((_, own))) => (domain, own),
        _ => (name.value.value(), host),
    };
    matches!(certificate.get::<SubjectAltName>(), Ok(None)) && name.eq_ignore_ascii_case(host.as_bytes())
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(trusted) = &self.trusted else { return Ok(ServerCertVerified::assertion()) };
        let parsed = || ParsedCertificate::try_from(certificate);
        // A self-signed server certificate is commonly given as its own root, and is then a pin.
        if !trusted.iter().any(|root| root[..] == certificate[..]) {
            let algorithms = self.algorithms.all;
            rustls::client::verify_server_cert_signed_by_trust_anchor(&parsed()?, &self.roots, chain, now, algorithms)?;
        }
        // Nothing here tests a Common Name against the names that an authority is limited to.
        let unlimited = || trusted.iter().chain(chain).all(is_unlimited);
        if self.checks_name && !(is_commonly_named(&contents(certificate)?, &name.to_str()) && unlimited()) {
            rustls::client::verify_server_name(&parsed()?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(certificate)?;
        let key = webpki::RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        // In this version a scheme does not say which curve, and so has several algorithms.
        let of_scheme = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = of_scheme.flat_map(|(_, algorithms)| *algorithms);
        match algorithms.any(|algorithm| key.verify_signature(*algorithm, message, signed.signature()).is_ok()) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        rustls::crypto::verify_tls13_signature_with_raw_key(
            message,
            &public_key(certificate)?,
            signed,
            &self.algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

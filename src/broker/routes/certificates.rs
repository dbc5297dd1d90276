//! The session's certificate authority. Its key is never written, and only the jail trusts it.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::{ClientConfig, ServerConfig};

use crate::base::http::cryptography;
use crate::broker::profiles::CertificateFile;

/// Their names in the run's folder.
pub const BUNDLE: &str = "certificates.pem";
pub const KEYSTORE: &str = "certificates.jks";
/// A preset can have a wildcard, and a command can make up names.
const MAX_REMEMBERED: usize = 256;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    /// What the jail's tools would trust anyway.
    for_jail: BTreeSet<Vec<u8>>,
    /// Those of them that no jail can have written.
    for_host: BTreeSet<Vec<u8>>,
    as_servers: Mutex<HashMap<String, Arc<ServerConfig>>>,
    as_client: Mutex<Option<Arc<ClientConfig>>>,
}

impl Authority {
    pub fn new(trusted: &[CertificateFile]) -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "autohand session");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
        let (mut for_jail, mut for_host) = (BTreeSet::from([issuer.der().to_vec()]), BTreeSet::new());
        for file in trusted {
            // A file can hold a private key too, which must not reach the bundle.
            let found = Vec::from_iter(
                CertificateDer::pem_slice_iter(&file.contents).flatten().map(|it| it.to_vec()),
            );
            for_host.extend(found.iter().filter(|_| !file.jail_can_write).cloned());
            for_jail.extend(found);
        }
        Ok(Self { issuer, for_jail, for_host, as_servers: Mutex::default(), as_client: Mutex::default() })
    }

    pub fn bundle(&self) -> Vec<u8> {
        let mut text = Vec::new();
        for certificate in &self.for_jail {
            text.extend(b"-----BEGIN CERTIFICATE-----\n");
            text.extend(
                BASE64_STANDARD
                    .encode(certificate)
                    .as_bytes()
                    .chunks(64)
                    .flat_map(|line| [line, b"\n"])
                    .flatten(),
            );
            text.extend(b"-----END CERTIFICATE-----\n");
        }
        text
    }

    /// The same in Java's JKS format. Java checks the digest at its end only when it is given a password.
    pub fn keystore(&self) -> Vec<u8> {
        const MAGIC_AND_VERSION: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
        const TRUSTED_CERTIFICATE: u32 = 2;
        let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
        let mut store = [&MAGIC_AND_VERSION[..], &(self.for_jail.len() as u32).to_be_bytes()].concat();
        for (number, certificate) in self.for_jail.iter().enumerate() {
            let (alias, created, length) =
                (text(&number.to_string()), [0; 8], (certificate.len() as u32).to_be_bytes());
            store.extend(
                [
                    &TRUSTED_CERTIFICATE.to_be_bytes()[..],
                    &alias,
                    &created,
                    &text("X.509"),
                    &length,
                    certificate,
                ]
                .concat(),
            );
        }
        [store, vec![0; 20]].concat()
    }

    /// What a client in the jail takes for `host`.
    pub(super) fn as_server(&self, host: &str) -> Result<Arc<ServerConfig>> {
        let mut known = self.as_servers.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(config) = known.get(host) {
            return Ok(Arc::clone(config));
        }
        // Behind a proxy, npm checks that name where the host is an address.
        let names = [host].into_iter().chain(host.parse::<std::net::IpAddr>().is_ok().then_some("localhost"));
        let (mut params, key) =
            (CertificateParams::new(Vec::from_iter(names.map(String::from)))?, KeyPair::generate()?);
        params.distinguished_name.push(DnType::CommonName, "autohand route");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python 3.13 refuses a certificate without it.
        params.use_authority_key_identifier_extension = true;
        let chain = vec![params.signed_by(&key, &self.issuer)?.der().clone()];
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let config = Arc::new(
            ServerConfig::builder_with_provider(cryptography().into())
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_single_cert(chain, key)?,
        );
        if known.len() < MAX_REMEMBERED {
            known.insert(host.into(), Arc::clone(&config));
        }
        Ok(config)
    }

    /// Trusts the system's authorities and the user's.
    pub(super) fn as_client(&self) -> Result<Arc<ClientConfig>> {
        let mut known = self.as_client.lock().unwrap_or_else(PoisonError::into_inner);
        if known.is_none() {
            let builder = ClientConfig::builder_with_provider(cryptography().into())
                .with_safe_default_protocol_versions()?;
            let is_usable = |it: &CertificateDer<'_>| rustls::RootCertStore::empty().add(it.clone()).is_ok();
            let own = self.for_host.iter().cloned().map(CertificateDer::from).filter(is_usable);
            let verifier = rustls_platform_verifier::Verifier::new_with_extra_roots(
                own,
                Arc::clone(builder.crypto_provider()),
            )?;
            *known = Some(Arc::new(
                builder
                    .dangerous()
                    .with_custom_certificate_verifier(Arc::new(verifier))
                    .with_no_client_auth(),
            ));
        }
        known.clone().context("there are no certificates to trust")
    }
}

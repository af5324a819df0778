//! Loads the PEM files that `listen.tls_cert`, `listen.tls_key` and `network.ca_file` name.

use std::sync::Arc;

use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

use super::resolver::Resolver;
use crate::config::{
    environment::TlsLoadMode,
    raw::{self, SpannedString},
};

/// Returns the listener's TLS settings, or `None` if TLS is off or the files were not loaded.
/// The listener adds the ALPN protocols.
pub fn resolve_tls(
    resolver: &mut Resolver,
    raw: &raw::Listen,
) -> Option<Arc<rustls::ServerConfig>> {
    let (certificate_path, key_path) = match (&raw.tls_cert, &raw.tls_key) {
        (Some(certificate_path), Some(key_path)) => (certificate_path, key_path),
        (Some(path), None) | (None, Some(path)) => {
            let missing_key = if raw.tls_cert.is_none() { "tls_cert" } else { "tls_key" };
            resolver
                .add_error(path.span(), "TLS needs both `tls_cert` and `tls_key`")
                .set_help(format!("add `{missing_key}` under [listen]"));
            return None;
        }
        (None, None) => return None,
    };
    match resolver.environment.tls_load_mode {
        TlsLoadMode::Skip => None,
        TlsLoadMode::Required => load_server_config(resolver, certificate_path, key_path),
        TlsLoadMode::KeepOnError => {
            let error_count = resolver.errors.len();
            let unresolved_count = resolver.unresolved.len();
            let server_config = load_server_config(resolver, certificate_path, key_path);
            let errors = resolver.errors.drain(error_count..);
            for mut diagnostic in errors.chain(resolver.unresolved.drain(unresolved_count..)) {
                diagnostic.message.insert_str(0, "the earlier certificate is still served: ");
                resolver.warnings.push(diagnostic);
            }
            server_config
        }
    }
}

fn load_server_config(
    resolver: &mut Resolver,
    certificate_path: &SpannedString,
    key_path: &SpannedString,
) -> Option<Arc<rustls::ServerConfig>> {
    let chain = read_certificates(resolver, certificate_path);
    let key = read_private_key(resolver, key_path)?;
    let chain = chain?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let result = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
    match result {
        Ok(server_config) => Some(Arc::new(server_config)),
        Err(error) => {
            resolver
                .add_key_error(key_path.span(), &format!("cannot be used with `tls_cert`: {error}"))
                .set_help("use the private key of the first certificate in `tls_cert`");
            None
        }
    }
}

fn read_private_key(
    resolver: &mut Resolver,
    path: &SpannedString,
) -> Option<PrivateKeyDer<'static>> {
    let pem = resolver.read_file(path)?;
    let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok();
    if key.is_none() {
        resolver
            .add_key_error(path.span(), "names a file with no readable private key")
            .set_help("the key must be in PEM format, without a passphrase");
    }
    key
}

/// Reads a PEM file that must contain at least one certificate.
pub fn read_certificates(
    resolver: &mut Resolver,
    path: &SpannedString,
) -> Option<Vec<CertificateDer<'static>>> {
    let pem = resolver.read_file(path)?;
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Some(certificates),
        _ => {
            resolver
                .add_key_error(path.span(), "names a file with no readable certificate")
                .set_help("certificates must be in PEM format");
            None
        }
    }
}

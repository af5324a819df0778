//! A blocking PostgreSQL client that connects on first use and reconnects after an error.

use std::io;

use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use tokio_postgres::{
    Row,
    config::{Host, SslMode},
};

use super::{
    connection::{Connection, SqlParameters},
    schema::apply_migrations,
};
use crate::config::{Config, is_loopback};

/// Must not be used on a thread of an async runtime.
pub struct PostgresClient {
    config: tokio_postgres::Config,
    ca_certificates: Vec<CertificateDer<'static>>,
    session: Mutex<Option<Session>>,
}

struct Session {
    connection: Connection,
    is_migrated: bool,
}

impl PostgresClient {
    /// Returns `None` if `audit.postgres_url` is not set.
    pub fn from_config(gateway_config: &Config) -> Option<PostgresClient> {
        let mut config = gateway_config.audit.postgres.as_ref()?.expose().clone();
        config.application_name("trunkline");
        // A local server commonly has a self-signed certificate, which would fail verification.
        let is_local = |host: &Host| !matches!(host, Host::Tcp(name) if !is_loopback(name));
        if config.get_ssl_mode() == SslMode::Prefer && config.get_hosts().iter().all(is_local) {
            config.ssl_mode(SslMode::Disable);
        }
        Some(PostgresClient {
            config,
            ca_certificates: gateway_config.network.certificates.clone(),
            session: Mutex::default(),
        })
    }

    /// Runs a read-only statement, which never changes the schema.
    pub fn query(&self, statement: &str, parameters: &SqlParameters) -> io::Result<Vec<Row>> {
        self.with_session(|session| session.connection.query(statement, parameters))
    }

    /// Runs a statement that writes. The first one on each connection applies missing migrations.
    pub fn execute(&self, statement: &str, parameters: &SqlParameters) -> io::Result<()> {
        self.with_session(|session| {
            if !session.is_migrated {
                apply_migrations(&session.connection)?;
                session.is_migrated = true;
            }
            session.connection.query(statement, parameters).map(drop)
        })
    }

    /// Runs `operation` on the current connection or a new one. An error closes the connection.
    fn with_session<T>(
        &self,
        operation: impl FnOnce(&mut Session) -> io::Result<T>,
    ) -> io::Result<T> {
        let mut idle_session = self.session.lock();
        let mut session = match idle_session.take() {
            Some(session) => session,
            None => {
                let connection = Connection::open(&self.config, &self.ca_certificates)?;
                Session { connection, is_migrated: false }
            }
        };
        let value = operation(&mut session)?;
        *idle_session = Some(session);
        Ok(value)
    }
}

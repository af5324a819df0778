//! One PostgreSQL connection with a blocking interface and timeouts.

use std::{io, time::Duration};

use rustls::pki_types::CertificateDer;
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::{
    Client, Config, Error, Row,
    types::{ToSql, Type},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::error::PostgresError;
use crate::net;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);

pub type SqlParameters<'a> = [(&'a (dyn ToSql + Sync), Type)];

pub struct Connection {
    client: Client,
    /// Drives the connection, only while a method of this type blocks on it.
    runtime: Runtime,
}

impl Connection {
    pub fn open(config: &Config, ca_certificates: &[CertificateDer<'static>]) -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let tls_config = net::build_tls_config(ca_certificates).map_err(io::Error::other)?;
        let connect = config.connect(MakeRustlsConnect::new(tls_config));
        let (client, driver) = block_on_with_timeout(&runtime, CONNECT_TIMEOUT, connect)?;
        runtime.spawn(driver);
        Ok(Connection { client, runtime })
    }

    /// Uses no prepared statement, so it also works through a connection pooler.
    pub fn query(&self, statement: &str, parameters: &SqlParameters) -> io::Result<Vec<Row>> {
        let query = self.client.query_typed(statement, parameters);
        block_on_with_timeout(&self.runtime, STATEMENT_TIMEOUT, query)
    }

    pub fn execute_batch(&self, statements: &str) -> io::Result<()> {
        block_on_with_timeout(
            &self.runtime,
            STATEMENT_TIMEOUT,
            self.client.batch_execute(statements),
        )
    }
}

fn block_on_with_timeout<T>(
    runtime: &Runtime,
    timeout: Duration,
    operation: impl Future<Output = Result<T, Error>>,
) -> io::Result<T> {
    // The timer must be created inside the runtime.
    let error = match runtime.block_on(async { tokio::time::timeout(timeout, operation).await }) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => {
            let cause = match error.as_db_error() {
                Some(database_error) => database_error.message().into(),
                None => net::describe_root_cause(&error),
            };
            PostgresError::Request { cause }
        }
        Err(_) => {
            record_limit_hit!(STATEMENT_TIMEOUT, timeout == STATEMENT_TIMEOUT);
            PostgresError::Timeout(timeout)
        }
    };
    Err(error.into())
}

//! Creates and upgrades the tables.

use std::io;

use tokio_postgres::types::FromSqlOwned;

use super::{connection::Connection, error::PostgresError};

/// A migration's version is its index plus one. A released migration never changes, and a later
/// one only adds, so that earlier releases can keep exporting.
const MIGRATIONS: [&str; 1] = [include_str!("migrations/1.sql")];

/// Applies the missing migrations in one transaction, under a lock that excludes other replicas.
/// After an error, the caller must close the connection to roll the transaction back.
pub fn apply_migrations(connection: &Connection) -> io::Result<()> {
    let encoding: String = query_value(connection, "SELECT current_setting('server_encoding')")?;
    if !matches!(&*encoding, "UTF8" | "SQL_ASCII") {
        return Err(PostgresError::UnsupportedEncoding(encoding).into());
    }
    connection
        .execute_batch("BEGIN; SELECT pg_advisory_xact_lock(hashtext('trunkline_migrations'))")?;
    // `CREATE TABLE IF NOT EXISTS` would fail for a role that may only insert.
    let has_migrations_table: bool =
        query_value(connection, "SELECT to_regclass('trunkline_migrations') IS NOT NULL")?;
    if !has_migrations_table {
        connection.execute_batch(
            "CREATE TABLE trunkline_migrations (
                version integer PRIMARY KEY,
                applied_at timestamptz NOT NULL DEFAULT now()
            )",
        )?;
    }
    let applied_version: i32 =
        query_value(connection, "SELECT coalesce(max(version), 0) FROM trunkline_migrations")?;
    for (version, migration) in (1..).zip(MIGRATIONS).skip(applied_version as usize) {
        connection.execute_batch(&format!(
            "{migration}; INSERT INTO trunkline_migrations (version) VALUES ({version})"
        ))?;
    }
    connection.execute_batch("COMMIT")
}

/// Runs a statement that returns one row with one column.
fn query_value<T: FromSqlOwned>(connection: &Connection, statement: &'static str) -> io::Result<T> {
    let rows = connection.query(statement, &[])?;
    let value = rows.first().and_then(|row| row.try_get(0).ok());
    Ok(value.ok_or(PostgresError::UnexpectedResult { statement })?)
}

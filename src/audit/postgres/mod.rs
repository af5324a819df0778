//! The PostgreSQL connection and schema, which the exporter and the queries share.

mod client;
mod connection;
mod error;
mod schema;

pub use self::{client::PostgresClient, connection::SqlParameters, error::PostgresError};

//! Converts each server's tools, prompts and resources to the names and forms that clients see.

pub mod app;
pub mod cache;
mod compact;
mod header_params;
pub mod name;
mod optional_fields;
mod resource_router;
mod schema;
mod server_catalog;
pub mod template;
mod tool;
mod uri_namespace;
mod warning;

pub use resource_router::ResourceRouter;
pub use schema::get_schema_types;
pub use server_catalog::{Prompt, ServerCatalog};
pub use tool::{AccountAction, Tool};

#[cfg(test)]
mod tests;

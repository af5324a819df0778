//! The serde model of `gateway.toml`, before references are expanded and values are validated.

mod key_index;
mod model;
mod schema;
mod spanned;

pub use self::{
    key_index::KeyIndex,
    model::{
        Admin, Audit, Auth, BoolOrUrl, Cluster, Discovery, HostList, Key, Limit, Listen, Network,
        OAuth, Oidc, Profile, RawConfig, Rule, Server, Tool,
    },
    schema::generate_schema,
    spanned::{Span, Spanned, SpannedString},
};

//! The tables and keys of `gateway.toml`.
//!
//! The doc comments on the fields are the descriptions in the published JSON Schema, so they are
//! written for users. Required keys are optional here, so that the resolver can report every
//! missing key with a fix instead of stopping at the first.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::spanned::{Spanned, SpannedString};

#[derive(Deserialize, JsonSchema, Default)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct RawConfig {
    /// The address and TLS settings of `trunkline serve`.
    pub listen: Listen,
    /// The upstream servers, by name. A name is any text without a slash.
    pub servers: IndexMap<SpannedString, Server>,
    /// Rate and concurrency limits. Every limit that matches a call applies to it.
    pub limits: Vec<Spanned<Limit>>,
    /// How tools are presented to clients.
    pub discovery: Discovery,
    /// Named subsets of the servers and tools, each for a list of groups. A profile is served at
    /// /mcp/NAME.
    pub profiles: IndexMap<SpannedString, Profile>,
    /// Authentication of HTTP clients. Without this table, the gateway listens only on loopback.
    pub auth: Option<Auth>,
    /// Rules that deny a call or require the user's approval for it.
    pub rules: Vec<Spanned<Rule>>,
    /// The audit journal, which records calls.
    pub audit: Audit,
    /// The admin listener, which serves the console and /metrics. Default: no admin listener.
    pub admin: Option<Admin>,
    /// Export of traces and metrics to an OpenTelemetry collector.
    pub telemetry: Telemetry,
    /// Proxies and trusted certificates for outgoing connections.
    pub network: Network,
    /// Runs the gateway as one of several replicas that share Redis or Valkey.
    pub cluster: Option<Spanned<Cluster>>,
}

#[derive(Deserialize, JsonSchema, Default)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Listen {
    /// The IP address and port to listen on. An address other than loopback requires [auth].
    /// Default: "127.0.0.1:8700".
    pub address: Option<SpannedString>,
    /// The base URL at which clients reach the gateway, without /mcp, such as
    /// "https://mcp.example.com". Requires [auth].
    pub public_url: Option<SpannedString>,
    /// The origins of web pages that may call the gateway, such as "https://app.example.com".
    /// Default: none.
    pub allowed_origins: Vec<SpannedString>,
    /// The path of a PEM file with the TLS certificate and its chain. Requires `tls_key`.
    pub tls_cert: Option<SpannedString>,
    /// The path of a PEM file with the certificate's private key. Requires `tls_cert`.
    pub tls_key: Option<SpannedString>,
    /// How long the gateway keeps serving after SIGTERM while it reports that it is not ready.
    /// Default: "1s", or no delay if no client is connected.
    pub shutdown_delay: Option<SpannedString>,
    /// How long in-flight calls have to finish after `shutdown_delay`. Default: "20s".
    pub drain_timeout: Option<SpannedString>,
}

#[derive(Deserialize, JsonSchema, Default)]
#[serde(default, deny_unknown_fields, expecting = "a table, as in [servers.NAME]")]
pub struct Server {
    /// The program to start: a name to find in PATH, or a path. No shell is used. A server has
    /// either `command` or `url`.
    pub command: Option<SpannedString>,
    /// The command-line arguments of `command`. Default: none.
    pub args: Vec<SpannedString>,
    /// Environment variables for `command`. They override `env_file` and `pass_env`.
    pub env: IndexMap<SpannedString, SpannedString>,
    /// The path of a file of NAME=value lines to add to the environment of `command`. They override
    /// `pass_env`.
    pub env_file: Option<SpannedString>,
    /// Names or globs of the gateway's environment variables to pass to `command`, such as
    /// ["AWS_*"]. Default: only basic variables, such as PATH and HOME.
    pub pass_env: Vec<SpannedString>,
    /// The working directory of `command`. Default: the directory in which the gateway was started.
    pub cwd: Option<SpannedString>,
    /// The http or https URL of a remote server. A server has either `command` or `url`.
    pub url: Option<SpannedString>,
    /// HTTP headers to send with every request to `url`.
    pub headers: IndexMap<SpannedString, SpannedString>,
    /// The transport for `url`: "http" for Streamable HTTP, or "sse" for the older HTTP+SSE.
    /// Default: "auto", which detects it.
    #[schemars(extend("enum" = ["auto", "http", "sse"]))]
    pub transport: Option<SpannedString>,
    /// OAuth settings for signing in to the server at `url`.
    pub oauth: Option<Spanned<OAuth>>,
    /// The protocol era of the server: "modern" for revision 2026-07-28, or "legacy" for earlier
    /// revisions. Default: "auto", which detects it.
    #[schemars(extend("enum" = ["auto", "legacy", "modern"]))]
    pub protocol: Option<SpannedString>,
    /// Whether the gateway uses this server. Default: true.
    pub enabled: Option<bool>,
    /// Offers the server only if the gateway is started in or below one of these directories, and
    /// never under `trunkline serve`. Default: every directory.
    pub projects: Option<Vec<SpannedString>>,
    /// Does not offer the server if the gateway is started in or below one of these directories.
    /// Default: none.
    pub except_projects: Vec<SpannedString>,
    /// The text before `__` in the exposed names of tools and prompts, or "" for no prefix.
    /// Default: derived from the server's name.
    pub prefix: Option<SpannedString>,
    /// Patterns for the tools, prompts and resources to expose. Default: everything.
    pub allow: Option<Vec<SpannedString>>,
    /// Patterns for the tools, prompts and resources to hide. They take precedence over `allow`.
    /// Default: none.
    pub deny: Vec<SpannedString>,
    /// Patterns for the tools that are read-only. They replace every readOnlyHint from the server.
    /// Default: the server's hints.
    pub read_tools: Option<Vec<SpannedString>>,
    /// The timeout for the handshake and for each list request. Default: "2m".
    pub start_timeout: Option<SpannedString>,
    /// The timeout for a call. Progress notifications extend it, up to ten times this value in
    /// total. Default: "5m".
    pub timeout: Option<SpannedString>,
    /// The timeout for a client to respond to an input request from the server, such as an
    /// elicitation. Default: "10m".
    pub question_timeout: Option<SpannedString>,
    /// Who shares one process or HTTP session of the server: each "caller", each client "session",
    /// or everyone ("shared"). Default: "caller".
    #[schemars(extend("enum" = ["caller", "session", "shared"]))]
    pub isolation: Option<SpannedString>,
    /// The maximum number of instances of the server. Default: 64 with `command`, 4,096 with `url`.
    pub max_instances: Option<Spanned<u32>>,
    /// How long an instance may be unused before it is stopped. Default: "30m".
    pub idle_timeout: Option<SpannedString>,
    /// What the audit journal records about calls to this server. Default: the value of
    /// `audit.record`.
    #[schemars(extend("enum" = ["metadata", "arguments", "results"]))]
    pub record: Option<SpannedString>,
    /// Overrides for individual tools, by the name that the server gives each tool.
    pub tools: IndexMap<SpannedString, Tool>,
}

#[derive(Deserialize, JsonSchema, Default)]
#[serde(default, deny_unknown_fields, expecting = "a table, as in [servers.NAME.tools.TOOL]")]
pub struct Tool {
    /// The name to expose after the server's prefix. Default: the tool's upstream name.
    pub name: Option<SpannedString>,
    /// The description to expose. Default: the tool's upstream description.
    pub description: Option<SpannedString>,
    /// Fixed arguments, which are sent with every call and removed from the exposed input schema.
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    pub arguments: IndexMap<String, Spanned<toml::Value>>,
}

#[derive(Deserialize, JsonSchema, Default)]
#[serde(default, deny_unknown_fields, expecting = "a table, as in oauth = { grant = \"login\" }")]
pub struct OAuth {
    /// Whose account is used: one "login" for all callers, each caller's own ("per-caller"), or a
    /// service account ("client-credentials"). Default: a login that only the `local` caller can
    /// use.
    #[schemars(extend("enum" = ["login", "per-caller", "client-credentials"]))]
    pub grant: Option<SpannedString>,
    /// The ID of a client that you have registered with the authorization server. Default: the
    /// gateway registers itself.
    pub client_id: Option<SpannedString>,
    /// The secret of the client that `client_id` identifies.
    pub client_secret: Option<SpannedString>,
    /// The https URL of a client ID metadata document that describes the gateway.
    pub client_metadata_url: Option<SpannedString>,
    /// The scopes to request. Default: the scopes that the server advertises.
    pub scopes: Option<Vec<SpannedString>>,
    /// The loopback URL on which `trunkline login` receives the callback. Default:
    /// "http://127.0.0.1:8702/oauth/callback".
    pub redirect_uri: Option<SpannedString>,
}

#[derive(Deserialize, JsonSchema, Default)]
#[serde(default, deny_unknown_fields, expecting = "a table, as in [[limits]]")]
pub struct Limit {
    /// Patterns of the form server/tool. All calls that match share one bucket. Required.
    pub tools: Option<Vec<SpannedString>>,
    /// The number of calls allowed per s, min, h or day, such as "30/min". A limit needs `rate`,
    /// `concurrent` or both.
    pub rate: Option<SpannedString>,
    /// The capacity of the bucket for `rate`. Default: the number of calls in `rate`.
    pub burst: Option<Spanned<u32>>,
    /// The maximum number of calls in flight at one time.
    pub concurrent: Option<Spanned<u32>>,
    /// Whether each "caller", the whole "gateway" or each "group" in `groups` has its own bucket.
    /// Default: "caller".
    #[schemars(extend("enum" = ["caller", "gateway", "group"]))]
    pub per: Option<SpannedString>,
    /// The groups that the limit applies to. Default: every caller.
    pub groups: Option<Spanned<Vec<SpannedString>>>,
}

#[derive(Deserialize, JsonSchema, Default)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Discovery {
    /// With "all", every tool is listed. With "search", a few built-in tools find and call the
    /// others. Default: "all".
    #[schemars(extend("enum" = ["all", "search"]))]
    pub mode: Option<SpannedString>,
    /// Patterns of the form server/tool for the tools that are still listed in search mode.
    /// Default: none.
    pub direct: Option<Vec<SpannedString>>,
    /// Whether to offer the built-in tool run_script. Default: false.
    pub scripts: Option<bool>,
    /// The number of tokens above which a result is truncated; read_result returns the rest.
    /// Default: no limit.
    pub max_result_tokens: Option<Spanned<u32>>,
}

#[derive(Deserialize, JsonSchema, Default)]
#[serde(default, deny_unknown_fields, expecting = "a table, as in [profiles.NAME]")]
pub struct Profile {
    /// The groups that may use the profile. ["*"] means every caller except `anonymous`. Required.
    pub groups: Option<Vec<SpannedString>>,
    /// Patterns of the form server/tool for what the profile exposes. Default: everything.
    pub allow: Option<Vec<SpannedString>>,
    /// Patterns of the form server/tool for what the profile hides. They take precedence over
    /// `allow`. Default: none.
    pub deny: Vec<SpannedString>,
    /// Whether to hide the tools that are not marked read-only. Default: false.
    pub read_only: Option<Spanned<bool>>,
    /// Keys that override those of the top-level [discovery] table for this profile.
    pub discovery: Discovery,
}

#[derive(Deserialize, JsonSchema, Default)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Auth {
    /// Whether to accept requests without a credential, as the caller `anonymous`. Default: false.
    pub anonymous: bool,
    /// The API keys, by the name of the caller that each one identifies.
    pub keys: IndexMap<SpannedString, Key>,
    /// Accepts access tokens from an OpenID Connect identity provider.
    pub oidc: Option<Spanned<Oidc>>,
}

#[derive(Deserialize, JsonSchema, Default)]
#[serde(default, deny_unknown_fields, expecting = "a table, as in [auth.keys.NAME]")]
pub struct Key {
    /// The SHA-256 digest of the API key, in hexadecimal, as `trunkline key new` writes it.
    /// Required.
    pub sha256: Option<SpannedString>,
    /// The groups that the caller belongs to. Default: none.
    pub groups: Vec<SpannedString>,
    /// The date or time at which the key expires, in UTC unless it has an offset. Default: never.
    #[schemars(with = "serde_json::Value")]
    pub expires: Option<Spanned<toml::Value>>,
    /// Restricts the key to these profiles. Default: every profile that its groups may use.
    pub profiles: Option<Vec<SpannedString>>,
}

#[derive(Deserialize, JsonSchema, Default)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Oidc {
    /// The issuer URL, exactly as the identity provider publishes it. It must use https unless it
    /// is on loopback. Required.
    pub issuer: Option<SpannedString>,
    /// A token's `aud` claim must contain one of these values. Default: `listen.public_url`
    /// followed by /mcp.
    pub audience: Vec<SpannedString>,
    /// A token must have all of these scopes. Default: none.
    pub scopes: Vec<SpannedString>,
    /// The gateway's client ID at the identity provider, used to introspect opaque tokens and to
    /// identify callers who connect an account.
    pub client_id: Option<SpannedString>,
    /// The secret of the client that `client_id` identifies. Token introspection requires it.
    pub client_secret: Option<SpannedString>,
    /// The claim that identifies the caller. Default: "sub".
    pub caller_claim: Option<SpannedString>,
    /// The claim that contains the caller's display name. Default: none.
    pub name_claim: Option<SpannedString>,
    /// The claim that lists the caller's groups. It may be a path, such as "realm_access.roles".
    /// Default: "groups".
    pub groups_claim: Option<SpannedString>,
}

#[derive(Deserialize, JsonSchema, Default)]
#[serde(default, deny_unknown_fields, expecting = "a table, as in [[rules]]")]
pub struct Rule {
    /// Patterns of the form server/tool for the calls that the rule applies to. Required.
    pub tools: Option<Vec<SpannedString>>,
    /// A CEL condition over `args`, `caller` and `tool`. Default: the rule always applies.
    pub when: Option<SpannedString>,
    /// Whether to "deny" the call or "ask" the user for approval. If rules with both actions apply,
    /// the call is denied. Required.
    #[schemars(extend("enum" = ["deny", "ask"]))]
    pub action: Option<SpannedString>,
    /// An explanation for the model when the call is denied, or for the user who is asked.
    pub reason: Option<SpannedString>,
    /// The groups that the rule applies to. Default: every caller.
    pub groups: Option<Spanned<Vec<SpannedString>>>,
    /// The groups that are exempt from the rule. Default: none.
    pub except_groups: Vec<SpannedString>,
}

#[derive(Deserialize, JsonSchema, Default)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Telemetry {
    /// The OTLP/HTTP URL of a collector, such as "http://127.0.0.1:4318".
    pub otlp_endpoint: Option<SpannedString>,
}

#[derive(Deserialize, JsonSchema, Default)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Network {
    /// The path of a PEM file with CA certificates to trust in addition to the system's.
    pub ca_file: Option<SpannedString>,
    /// The http:// URL of a proxy. Default: the variables HTTPS_PROXY, HTTP_PROXY and ALL_PROXY.
    pub proxy: Option<SpannedString>,
    /// The hosts to connect to without a proxy, as a list or a comma-separated string. Default: the
    /// variable NO_PROXY, unless `proxy` is set.
    pub no_proxy: Option<Spanned<HostList>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a list of hosts, or one string with commas between them")]
pub enum HostList {
    CommaSeparated(String),
    List(Vec<String>),
}

#[derive(Deserialize, JsonSchema, Default)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Audit {
    /// Whether calls are recorded. Default: true.
    pub enabled: Option<bool>,
    /// What is recorded about a call: its "metadata", also its "arguments", or also its "results".
    /// Default: "metadata".
    #[schemars(extend("enum" = ["metadata", "arguments", "results"]))]
    pub record: Option<SpannedString>,
    /// Case-insensitive globs for the names of JSON fields whose values are not recorded. Default:
    /// common names of credentials, such as "*password*" and "*token".
    pub redact: Option<Vec<SpannedString>>,
    /// How long records are kept, such as "90d". Default: forever.
    pub retain: Option<SpannedString>,
    /// The size at which the journal continues in a new file. Default: "32MiB".
    pub file_size: Option<SpannedString>,
    /// A secret key with which records are chained by HMAC. Default: an unkeyed hash.
    pub key: Option<SpannedString>,
    /// Earlier values of `key`, which `trunkline audit verify` needs for older records. Default:
    /// none.
    pub former_keys: Vec<SpannedString>,
    /// Whether `trunkline serve` also writes records to standard output. Default: false.
    pub stdout: bool,
    /// Exports records to the collector at this URL or, if true, to the collector of [telemetry].
    /// Default: false.
    pub otlp: Option<Spanned<BoolOrUrl>>,
    /// Exports records to this PostgreSQL database, from which `trunkline audit` and the console
    /// then read them.
    pub postgres_url: Option<SpannedString>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected true, false or a collector's URL")]
pub enum BoolOrUrl {
    Bool(bool),
    Url(String),
}

#[derive(Deserialize, JsonSchema, Default)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Admin {
    /// The IP address and port of the admin listener. Default: "127.0.0.1:8701".
    pub address: Option<SpannedString>,
    /// The token that grants access to the console. Default: a random token, generated at each
    /// start.
    pub token: Option<SpannedString>,
}

#[derive(Deserialize, JsonSchema, Default)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Cluster {
    /// The URL of Redis or Valkey: redis://host:6379, or rediss:// for TLS. Required.
    pub redis_url: Option<SpannedString>,
    /// A secret of at least 32 characters that is the same on every replica. Required.
    pub secret: Option<SpannedString>,
    /// The host:port or URL at which other replicas reach this one. Default: the listen address, or
    /// this machine's host name if that is 0.0.0.0.
    pub advertise: Option<SpannedString>,
}

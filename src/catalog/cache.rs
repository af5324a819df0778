//! Caches each server's listing on disk, so that list requests do not need a running server.
//!
//! A file that is corrupt or has another format version is treated as a cache miss.

use std::{
    fs,
    path::Path,
    time::{Duration, SystemTime},
};

use crate::{
    config::{ConnectionConfig, Grant, Isolation, TransportConfig},
    protocol::{ByKind, Era, Json, ListKind, Object, Value},
    storage::StateDirectory,
    upstream::{CachedServerInfo, Listing, build_client_capabilities},
};

const FORMAT_VERSION: i64 = 1;
/// While its cached listing is younger than this, a stdio server is not started until it is called.
const STDIO_LISTING_TTL: Duration = Duration::from_secs(3600);

/// The cache entry of one server.
pub struct CatalogCache<'a> {
    state: &'a StateDirectory,
    connection: &'a ConnectionConfig,
    /// The gateway declares the `roots` capability to the server, which can change its listing.
    offers_roots: bool,
}

impl<'a> CatalogCache<'a> {
    pub fn new(
        state: &'a StateDirectory,
        connection: &'a ConnectionConfig,
        offers_roots: bool,
    ) -> CatalogCache<'a> {
        CatalogCache { state, connection, offers_roots }
    }

    /// Loads every listing that a stdio or HTTP gateway has cached for the server.
    pub fn load_all(state: &StateDirectory, connection: &ConnectionConfig) -> Vec<Listing> {
        let mut multi_caller_connection = connection.clone();
        multi_caller_connection.configure_for_callers(true, Isolation::Caller);
        [(connection, false), (connection, true), (&multi_caller_connection, false)]
            .into_iter()
            .filter_map(|(connection, roots)| CatalogCache::new(state, connection, roots).load())
            .map(|(listing, _)| listing)
            .collect()
    }

    /// Deletes the server's cached listings, which is necessary when its login changes.
    pub fn invalidate(state: &StateDirectory, connection: &ConnectionConfig) {
        for offers_roots in [false, true] {
            let _ = fs::remove_file(state.path(&compute_file_name(connection, offers_roots)));
        }
    }

    pub fn load(&self) -> Option<(Listing, CachedServerInfo)> {
        // A modern server's listing does not depend on `offers_roots`, so either file is valid.
        let is_modern = |(listing, _): &(Listing, _)| listing.era == Some(Era::Modern);
        self.load_file(self.offers_roots)
            .or_else(|| self.load_file(!self.offers_roots).filter(is_modern))
    }

    fn load_file(&self, offers_roots: bool) -> Option<(Listing, CachedServerInfo)> {
        let path = self.state.path(&compute_file_name(self.connection, offers_roots));
        let cached_at = fs::metadata(&path).ok()?.modified().ok()?;
        let listing = deserialize_listing(&Object::parse(fs::read(&path).ok()?.into())?)?;
        if is_program_modified_since(self.connection, cached_at) {
            return Some((listing, CachedServerInfo::default()));
        }
        let remaining_ttl = match &self.connection.transport {
            // A server that uses roots is started at once, to receive them before its first call.
            TransportConfig::Stdio(_) if !listing.uses_roots => {
                STDIO_LISTING_TTL.saturating_sub(cached_at.elapsed().unwrap_or(STDIO_LISTING_TTL))
            }
            // Connecting over HTTP is cheap, and is the only way to be notified of changes.
            _ => Duration::ZERO,
        };
        let server_info = CachedServerInfo { era: listing.era, remaining_ttl };
        Some((listing, server_info))
    }

    /// Stores `listing` if a newly started instance reported it. From a later listing, which can
    /// depend on earlier calls, only `uses_roots` is stored.
    pub fn update(&self, listing: &Listing) {
        if listing.is_initial {
            self.write_file(listing);
        } else if listing.uses_roots
            && let Some((cached, _)) = self.load()
            && !cached.uses_roots
        {
            self.write_file(&Listing { uses_roots: true, ..cached });
        }
    }

    fn write_file(&self, listing: &Listing) {
        let file_name = compute_file_name(self.connection, self.offers_roots);
        let contents = serialize_listing(listing);
        if let Err(error) = self.state.write_atomic(&file_name, contents.as_bytes()) {
            tracing::warn!("cannot write {}: {error}", self.state.path(&file_name).display());
        }
    }
}

fn serialize_listing(listing: &Listing) -> Json {
    let scalar_fields = Json::from(&serde_json::json!({
        "format": FORMAT_VERSION,
        "era": listing.era,
        "hasResources": listing.has_resources,
        "usesRoots": listing.uses_roots,
        "instructions": listing.instructions,
    }));
    let mut fields = scalar_fields.value().as_object().unwrap_or_default();
    if let Some(server_info) = &listing.server_info {
        fields.set("serverInfo", server_info.clone());
    }
    for kind in ListKind::ALL {
        fields.set(kind.result_key(), Json::array(listing.lists[kind].iter()));
    }
    fields.to_json()
}

fn deserialize_listing(fields: &Object) -> Option<Listing> {
    if fields.get("format")?.as_i64()? != FORMAT_VERSION {
        return None;
    }
    Some(Listing {
        era: serde_json::from_slice(fields.get("era")?.as_bytes()).ok()?,
        is_initial: true,
        lists: ByKind::new(|kind| {
            fields.get_items(kind.result_key()).into_iter().map(Value::to_json).collect()
        }),
        has_resources: fields.get("hasResources")?.as_bool()?,
        uses_roots: fields.is_true("usesRoots"),
        is_placeholder: false,
        instructions: fields.get_str("instructions").map(Into::into),
        server_info: fields.get_json("serverInfo"),
    })
}

/// Whether a stdio server's executable is missing, or it or a file named in its arguments is newer
/// than `cached_at`.
fn is_program_modified_since(connection: &ConnectionConfig, cached_at: SystemTime) -> bool {
    let TransportConfig::Stdio(stdio) = &connection.transport else { return false };
    let is_newer = |path: &Path| {
        let metadata = fs::metadata(path).ok().filter(fs::Metadata::is_file);
        metadata.and_then(|file| file.modified().ok()).is_some_and(|modified| modified > cached_at)
    };
    stdio.find_executable().map_or(true, |executable| is_newer(&executable))
        || stdio.args.expose().iter().any(|arg| is_newer(&stdio.cwd.join(arg)))
}

/// Hashes every setting that can change a server's listing. Changing the input of this hash
/// discards the caches of earlier releases.
fn compute_file_name(connection: &ConnectionConfig, offers_roots: bool) -> String {
    let mut hasher = blake3::Hasher::new();
    // The length prefix keeps adjacent fields unambiguous.
    let mut hash_field = |field: &[u8]| {
        hasher.update(&(field.len() as u64).to_le_bytes()).update(field);
    };
    hash_field(connection.era.map_or("auto", Era::name).as_bytes());
    hash_field(build_client_capabilities(Era::Legacy, offers_roots).as_bytes());
    match &connection.transport {
        TransportConfig::Stdio(stdio) => {
            hash_field(stdio.command.as_os_str().as_encoded_bytes());
            hash_field(stdio.cwd.as_os_str().as_encoded_bytes());
            hash_field(&[stdio.isolate_primary_home.into()]);
            hash_field(&stdio.args.expose().len().to_le_bytes());
            for arg in stdio.args.expose() {
                hash_field(arg.as_bytes());
            }
            let inherited_variables =
                stdio.base_env.iter().filter(|(name, _)| ["PATH", "HOME"].contains(&name.as_str()));
            let mut variables: Vec<_> = inherited_variables.chain(stdio.env.expose()).collect();
            variables.sort();
            for (name, value) in variables {
                hash_field(format!("{name}={value}").as_bytes());
            }
        }
        TransportConfig::Http(http) => {
            hash_field(http.url.expose().as_str().as_bytes());
            // A listing that was fetched with the local user's login must not reach other callers.
            if let Some(oauth) = http.oauth.as_ref().filter(|oauth| oauth.grant != Grant::Local) {
                hash_field(
                    format!("{} {:?}", oauth.grant.stable_name(), oauth.client_id).as_bytes(),
                );
            }
            for (name, value) in http.headers.expose() {
                hash_field(name.as_ref());
                hash_field(value.as_bytes());
            }
        }
    }
    format!("catalogs/{}.json", &hasher.finalize().to_hex()[..32])
}

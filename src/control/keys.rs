//! Generates API keys and the `[auth.keys.NAME]` tables that hold their digests.

use std::time::SystemTime;

use toml_edit::{Array, Datetime, DocumentMut, Item, Table, value};

use crate::{
    auth,
    config::{ANONYMOUS, LOCAL, edit, expand::escape},
};

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("a key cannot be named `{0}`")]
    ReservedName(String),
    #[error("there is already a key named `{0}`; remove its table to replace it")]
    DuplicateName(String),
    /// `auth` or `auth.keys` exists in the document and is not a table.
    #[error(transparent)]
    InvalidDocument(#[from] edit::NotATableError),
}

pub struct KeySettings {
    /// The caller that the key identifies.
    pub name: String,
    pub groups: Vec<String>,
    pub expires_at: Option<SystemTime>,
    /// `None` leaves the key's profiles unrestricted.
    pub profiles: Option<Vec<String>>,
}

pub struct GeneratedKey {
    pub settings: KeySettings,
    /// The key itself, which is never stored.
    pub plaintext: String,
    /// The digest of `plaintext`, in hexadecimal.
    pub sha256: String,
}

impl GeneratedKey {
    pub fn new(settings: KeySettings) -> Result<GeneratedKey, KeyError> {
        if ["", LOCAL, ANONYMOUS].contains(&settings.name.as_str()) {
            return Err(KeyError::ReservedName(settings.name));
        }
        let plaintext = auth::generate_api_key();
        let sha256 = hex::encode(auth::hash_credential(plaintext.as_bytes()));
        Ok(GeneratedKey { settings, plaintext, sha256 })
    }

    /// Adds the key's table to the configuration `document`.
    pub fn insert_into(&self, document: &mut DocumentMut) -> Result<(), KeyError> {
        let name = &self.settings.name;
        let auth_table = edit::get_or_insert_table(document.as_table_mut(), "auth")?;
        let keys = edit::get_or_insert_table(auth_table, "keys")?;
        if keys.contains_key(name) {
            return Err(KeyError::DuplicateName(name.clone()));
        }
        keys.insert(name, Item::Table(self.build_table()));
        Ok(())
    }

    /// Returns the key's table as a standalone TOML snippet.
    pub fn to_toml(&self) -> Result<String, KeyError> {
        let mut document = DocumentMut::new();
        self.insert_into(&mut document)?;
        Ok(document.to_string())
    }

    fn build_table(&self) -> Table {
        let mut table = Table::new();
        table["sha256"] = value(&self.sha256);
        table["groups"] = build_name_array(&self.settings.groups);
        if let Some(time) = self.settings.expires_at
            && let Ok(datetime) =
                humantime::format_rfc3339_seconds(time).to_string().parse::<Datetime>()
        {
            table["expires"] = value(datetime);
        }
        if let Some(profiles) = &self.settings.profiles {
            table["profiles"] = build_name_array(profiles);
        }
        table
    }
}

/// The names are escaped so that the configuration loader does not expand references in them.
fn build_name_array(names: &[String]) -> Item {
    value(names.iter().map(|name| escape(name.trim())).collect::<Array>())
}

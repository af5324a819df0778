//! Client credentials, and the `[auth]` configuration that accepts them.

use std::net::Ipv4Addr;

use jsonwebtoken::{Algorithm, EncodingKey, Header, jwk::Jwk};
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::Result;
use crate::http::HttpConnection;
use crate::workload::{Feature, Workload};

const AUDIENCE: &str = "https://mcp.example.com/mcp";

pub struct Callers {
    pub credentials: Vec<String>,
    pub config_toml: String,
    _issuer: Option<AbortOnDropHandle<Result<()>>>,
}

impl Callers {
    pub async fn new(workload: Workload, seed: u64) -> Result<Callers> {
        let caller_count = match workload.feature {
            Feature::Oidc => return Callers::with_oidc(workload.in_flight).await,
            Feature::ManyKeys(caller_count) => caller_count,
            _ => 1,
        };
        let generate_key = |index| {
            format!("trunkline_{:.43}", hex::encode(Sha256::digest(format!("{seed} {index}"))))
        };
        let credentials: Vec<String> = (0..caller_count).map(generate_key).collect();
        let format_key_table = |(index, key)| {
            let digest = hex::encode(Sha256::digest(key));
            format!(
                "\n[auth.keys.caller-{index}]\nsha256 = '{digest}'\ngroups = ['staff', 'team-{}']\n",
                index % 50
            )
        };
        let config_toml = credentials.iter().enumerate().map(format_key_table).collect();
        Ok(Callers { credentials, config_toml, _issuer: None })
    }

    async fn with_oidc(caller_count: usize) -> Result<Callers> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let issuer = format!("http://{}", listener.local_addr()?);
        let key = EncodingKey::from_ec_der(
            &rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?.serialize_der(),
        );
        let sign_token = |index| {
            let claims = json!({
                "iss": issuer, "aud": AUDIENCE, "sub": format!("user-{index}"), "scope": "openid mcp",
                "exp": jsonwebtoken::get_current_timestamp() + 3600, "groups": ["staff", format!("team-{index}")],
            });
            jsonwebtoken::encode(&Header::new(Algorithm::ES256), &claims, &key)
        };
        let credentials =
            (0..caller_count).map(sign_token).collect::<std::result::Result<_, _>>()?;
        let config_toml = format!(
            "\n[auth.oidc]\nissuer = '{issuer}'\naudience = ['{AUDIENCE}']\nscopes = ['mcp']\n"
        );
        // The same JSON document is both the issuer metadata and the JWKS.
        let keys = [Jwk::from_encoding_key(&key, Algorithm::ES256)?];
        let document = json!({ "issuer": issuer, "jwks_uri": issuer, "keys": keys }).to_string();
        let response =
            format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{document}", document.len());
        let issuer_task = tokio::spawn(async move {
            loop {
                let mut connection = HttpConnection::new(listener.accept().await?.0)?;
                connection.read_request().await?;
                connection.socket.write_all(response.as_bytes()).await?;
            }
        });
        Ok(Callers { credentials, config_toml, _issuer: Some(AbortOnDropHandle::new(issuer_task)) })
    }

    /// Returns the credentials that connection `index` of `connection_count` sends in rotation.
    pub fn select_credentials(&self, index: usize, connection_count: usize) -> Vec<&str> {
        let remaining = self.credentials.iter().skip(index % self.credentials.len());
        remaining.step_by(connection_count).map(String::as_str).collect()
    }
}

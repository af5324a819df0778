//! A mock OIDC provider with discovery, JWKS and introspection endpoints.

use std::{
    collections::HashMap,
    io::{BufReader, Write},
    sync::{Arc, Mutex, MutexGuard},
};

use jsonwebtoken::{Algorithm, EncodingKey, Header, jwk::Jwk};

use super::{Value, http, json};

pub struct MockOidcProvider {
    pub url: String,
    state: Arc<Mutex<ProviderState>>,
}

#[derive(Default)]
pub struct ProviderState {
    pub is_down: bool,
    /// The introspection response for each opaque token.
    pub opaque_tokens: HashMap<String, Value>,
    /// The path of each request received.
    pub request_paths: Vec<String>,
    keys: Vec<(String, EncodingKey)>,
}

impl MockOidcProvider {
    pub const AUDIENCE: &str = "https://mcp.example.com/mcp";

    pub fn new() -> MockOidcProvider {
        let state = Arc::new(Mutex::new(ProviderState::default()));
        let shared = state.clone();
        let address = http::spawn_listener(move |mut stream| {
            let mut reader = BufReader::new(stream.try_clone().unwrap());
            while let Some(head) = http::Head::read(&mut reader) {
                let form = String::from_utf8(head.read_body(&mut reader).unwrap()).unwrap();
                let response = shared
                    .lock()
                    .unwrap()
                    .handle_request(&head, &form)
                    .map(|body| body.to_string());
                let (status, body) =
                    response.map_or(("503 Down", String::new()), |body| ("200 OK", body));
                let _ = write!(
                    stream,
                    "HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n{body}",
                    body.len()
                );
            }
        });
        let issuer = MockOidcProvider { url: format!("http://{address}"), state };
        issuer.rotate_key("first");
        issuer
    }

    pub fn state(&self) -> MutexGuard<'_, ProviderState> {
        self.state.lock().unwrap()
    }

    pub fn config_toml(&self) -> String {
        format!(
            "[auth.oidc]\nissuer = '{}'\naudience = ['{}']\n",
            self.url,
            MockOidcProvider::AUDIENCE
        )
    }

    /// Publishes a new key with the key id `id`, and signs later tokens with it.
    pub fn rotate_key(&self, id: &str) {
        let key = EncodingKey::from_ec_der(
            &rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().serialize_der(),
        );
        self.state().keys.push((id.into(), key));
    }

    /// Returns valid claims with `overrides` applied. A null value removes the claim.
    pub fn build_claims(&self, overrides: &Value) -> Value {
        let expiry = jsonwebtoken::get_current_timestamp() + 600;
        let mut claims = json!({ "iss": self.url, "aud": MockOidcProvider::AUDIENCE, "sub": "a", "exp": expiry });
        let fields = claims.as_object_mut().unwrap();
        fields.extend(overrides.as_object().unwrap().clone());
        fields.retain(|_, value| !value.is_null());
        claims
    }

    pub fn sign_claims(&self, claims: &Value) -> String {
        let (id, key) = self.state().keys.last().unwrap().clone();
        jsonwebtoken::encode(
            &Header { kid: Some(id), ..Header::new(Algorithm::ES256) },
            claims,
            &key,
        )
        .unwrap()
    }

    pub fn issue_token(&self, overrides: Value) -> String {
        self.sign_claims(&self.build_claims(&overrides))
    }
}

impl ProviderState {
    fn handle_request(&mut self, head: &http::Head, form: &str) -> Option<Value> {
        let url = format!("http://{}", head.header("host")?);
        let path = head.start_line.split(' ').nth(1)?;
        self.request_paths.push(path.into());
        match path {
            _ if self.is_down => None,
            "/.well-known/openid-configuration" => Some(json!({
                "issuer": url, "jwks_uri": format!("{url}/keys"), "introspection_endpoint": format!("{url}/introspect"),
            })),
            "/keys" => {
                let to_public_jwk = |(id, key): &(String, EncodingKey)| {
                    let mut key = json!(Jwk::from_encoding_key(key, Algorithm::ES256).unwrap());
                    key["kid"] = id.as_str().into();
                    key
                };
                Some(
                    json!({ "keys": Value::from_iter(self.keys.iter().map(to_public_jwk).chain([json!({ "kty": "new" })])) }),
                )
            }
            // The client id is `gateway` and the client secret is `s3cret/word`.
            "/introspect"
                if head.header("authorization")? == "Basic Z2F0ZXdheTpzM2NyZXQlMkZ3b3Jk" =>
            {
                let token = form.split('&').find_map(|pair| pair.strip_prefix("token="))?;
                Some(self.opaque_tokens.get(token).cloned().unwrap_or(json!({ "active": false })))
            }
            _ => None,
        }
    }
}

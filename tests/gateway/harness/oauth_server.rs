//! A mock MCP server that requires an OAuth token and is its own authorization server. The
//! authorization code is the user name followed by the scopes, so a test can sign in as any user.

use std::{
    collections::HashMap,
    io::{BufReader, Write},
    sync::{Arc, Mutex},
};

use super::{Message, Value, http, json};

pub struct MockOAuthServer {
    pub url: String,
    pub state: Arc<Mutex<OAuthServerState>>,
}

#[derive(Default)]
pub struct OAuthServerState {
    /// The grant (user and scopes) of each valid access or refresh token.
    pub valid_tokens: HashMap<String, String>,
    /// The request line, `Authorization` header and body of each request received.
    pub requests: Vec<String>,
    /// If set, the status and body with which the token endpoint fails.
    pub token_error: Option<(u16, &'static str)>,
    /// Fields that override those of both metadata documents.
    pub metadata_overrides: Value,
    pub token_ttl_seconds: Option<u32>,
    pub rejects_write_scope: bool,
    /// Makes the server use the legacy era, with the user name as the session id.
    pub is_legacy: bool,
}

pub fn parse_query(query: &str) -> HashMap<String, String> {
    url::form_urlencoded::parse(query.rsplit('?').next().unwrap().as_bytes()).into_owned().collect()
}

/// Returns the callback URL to which the authorization server redirects after `user` consents.
pub fn build_callback_url(authorization_url: &str, user: &str) -> String {
    let query = parse_query(authorization_url);
    assert!(query["code_challenge_method"] == "S256" && query["resource"].ends_with("/mcp"));
    format!(
        "{}?state={}&code={user}+{}",
        query["redirect_uri"],
        query["state"],
        query["scope"].replace(' ', "+")
    )
}

pub fn send_browser_request(
    method: &str,
    url: &str,
    headers: &[(&str, &str)],
    body: &str,
) -> http::Response {
    let (address, path) = url.strip_prefix("http://").unwrap().split_once('/').unwrap();
    http::request(address, &format!("{method} /{path}"), headers, body)
}

impl MockOAuthServer {
    pub fn new() -> MockOAuthServer {
        let state = Arc::<Mutex<OAuthServerState>>::default();
        let shared = state.clone();
        let address = http::spawn_listener(move |stream| {
            let mut reader = BufReader::new(&stream);
            while let Some(head) = http::Head::read(&mut reader) {
                let body = String::from_utf8(head.read_body(&mut reader).unwrap()).unwrap();
                let (status, extra_headers, text) =
                    shared.lock().unwrap().handle_request(&head, &body);
                let _ = write!(
                    &stream,
                    "HTTP/1.1 {status} -\r\n{extra_headers}content-type: application/json\r\ncontent-length: {}\r\n\r\n{text}",
                    text.len()
                );
            }
        });
        MockOAuthServer { url: format!("http://{address}/mcp"), state }
    }

    pub fn config_toml(&self, oauth: &str) -> String {
        format!("[servers.s]\nurl = '{}'\noauth = {{ {oauth} }}\n", self.url)
    }

    pub fn count_requests(&self, text: &str) -> usize {
        self.state.lock().unwrap().requests.iter().filter(|request| request.contains(text)).count()
    }

    pub fn expire_access_tokens(&self) {
        self.state.lock().unwrap().valid_tokens.retain(|token, _| token.starts_with("refresh"));
    }
}

impl OAuthServerState {
    fn handle_request(&mut self, head: &http::Head, body: &str) -> (u16, String, String) {
        let origin = format!("http://{}", head.header("host").unwrap());
        let credential = head.header("authorization").unwrap_or_default();
        self.requests.push(format!("{} {credential} {body}", head.start_line));
        let mut document = match head.start_line.split(' ').nth(1).unwrap() {
            "/.well-known/oauth-protected-resource/mcp" => {
                json!({ "resource": format!("{origin}/mcp"), "authorization_servers": [origin] })
            }
            "/.well-known/oauth-authorization-server" => json!({
                "issuer": origin, "authorization_endpoint": format!("{origin}/page"), "token_endpoint": format!("{origin}/token"),
                "registration_endpoint": format!("{origin}/register"), "code_challenge_methods_supported": ["S256"],
            }),
            "/register" => json!({ "client_id": "registered" }),
            "/token" => return self.issue_tokens(&parse_query(body)),
            path if path.starts_with("/mcp") => {
                return self.handle_mcp_request(credential, head.header("mcp-session-id"), body);
            }
            _ => return (404, String::new(), String::new()),
        };
        document
            .as_object_mut()
            .unwrap()
            .extend(self.metadata_overrides.as_object().cloned().unwrap_or_default());
        (200, String::new(), document.to_string())
    }

    fn issue_tokens(&mut self, form: &HashMap<String, String>) -> (u16, String, String) {
        let grant = match (self.token_error, &*form["grant_type"]) {
            (Some((status, text)), _) => return (status, String::new(), text.into()),
            (_, "authorization_code") => form["code"].clone(),
            (_, "client_credentials")
                if self.rejects_write_scope && form["scope"].contains("write") =>
            {
                return (400, String::new(), r#"{"error":"invalid_scope"}"#.into());
            }
            (_, "client_credentials") => format!("service {}", form["scope"]),
            _ => self
                .valid_tokens
                .remove(&form["refresh_token"])
                .expect("a refresh token is used once"),
        };
        let [access, refresh] = ["access", "refresh"]
            .map(|kind| format!("{kind}-token-number-{}", self.requests.len()));
        self.valid_tokens.extend([(access.clone(), grant.clone()), (refresh.clone(), grant)]);
        (200, String::new(), json!({ "access_token": access, "refresh_token": refresh, "expires_in": self.token_ttl_seconds }).to_string())
    }

    fn handle_mcp_request(
        &self,
        credential: &str,
        session: Option<&str>,
        body: &str,
    ) -> (u16, String, String) {
        let challenge = |status, parameters| {
            (status, format!("www-authenticate: Bearer {parameters}\r\n"), String::new())
        };
        let Some(grant) = self.valid_tokens.get(credential.trim_start_matches("Bearer ")) else {
            return challenge(401, r#"scope="read""#);
        };
        if !body.contains(r#""id""#) {
            return (if body.is_empty() { 405 } else { 202 }, String::new(), String::new());
        }
        assert!(session.is_none_or(|session| grant.starts_with(session)));
        let request = Message::new(body);
        let tool = |name| json!({ "name": name, "inputSchema": { "type": "object" } });
        let result = match request["method"].as_str().unwrap() {
            "server/discover" if self.is_legacy => return (400, String::new(), String::new()),
            "initialize" => {
                json!({ "protocolVersion": "2025-11-25", "capabilities": { "tools": {} } })
            }
            "server/discover" => {
                json!({ "supportedVersions": ["2026-07-28"], "capabilities": { "tools": {} } })
            }
            "tools/list" => json!({ "tools": [tool("whoami"), tool("write")] }),
            _ if request["params"]["name"] == "write" && !grant.contains("write") => {
                return challenge(403, r#"error="insufficient_scope", scope="write""#);
            }
            _ => json!({ "content": [{ "type": "text", "text": grant }] }),
        };
        (
            200,
            format!("mcp-session-id: {}\r\n", grant.split(' ').next().unwrap()),
            json!({ "jsonrpc": "2.0", "id": request["id"], "result": result }).to_string(),
        )
    }
}

//! Authentication of callers with tokens from an OIDC provider.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};

use crate::{harness::*, keys::send_initialize};

fn get_status_for_token(gateway: &Gateway, token: &str) -> u16 {
    send_initialize(gateway, "/mcp", &format!("Bearer {token}")).status
}

#[test]
fn challenge_points_the_client_to_the_authorization_server() {
    let issuer = MockOidcProvider::new();
    let env = TestEnvironment::new(&format!(
        "listen.public_url = 'https://Example.com/gw/mcp/'\n{}scopes = ['mcp', 'x']",
        issuer.config_toml()
    ));
    let gateway = env.start_gateway();
    for path in ["/mcp", "/mcp/ci"] {
        let metadata = format!("/.well-known/oauth-protected-resource{path}");
        let challenge = format!(
            r#"Bearer resource_metadata="https://example.com/gw{metadata}", scope="mcp x""#
        );
        assert_eq!(
            send_initialize(&gateway, path, "").head.header("www-authenticate"),
            Some(&*challenge)
        );
        let document =
            http::request(&gateway.address(), &format!("GET {metadata}"), &[], "").next().unwrap();
        assert_eq!(document["resource"], format!("https://example.com/gw{path}"));
        assert_eq!(
            (&document["authorization_servers"], &document["scopes_supported"]),
            (&json!([issuer.url]), &json!(["mcp", "x"]))
        );
    }
    let insufficient_scope = send_initialize(
        &gateway,
        "/mcp",
        &format!("Bearer {}", issuer.issue_token(json!({ "scope": "mcp xx" }))),
    );
    assert_eq!(insufficient_scope.status, 403);
    assert_contains_all(
        insufficient_scope.head.header("www-authenticate").unwrap(),
        &["insufficient_scope", r#"scope="mcp x""#, "resource_metadata"],
    );
    assert_eq!(
        get_status_for_token(&gateway, &issuer.issue_token(json!({ "scp": ["x", "mcp"] }))),
        200
    );
}

#[test]
fn token_needs_a_valid_signature_lifetime_issuer_and_audience() {
    let issuer = MockOidcProvider::new();
    let other_issuer = MockOidcProvider::new();
    let env =
        TestEnvironment::new(&format!("{}[profiles.ci]\ngroups = ['*']", issuer.config_toml()));
    let gateway = env.start_gateway();
    let now = jsonwebtoken::get_current_timestamp();
    let valid_claims = issuer.build_claims(&json!({}));
    let shared_secret = jsonwebtoken::EncodingKey::from_secret(b"first").unwrap();
    let for_profile =
        issuer.issue_token(json!({ "aud": format!("{}/ci", MockOidcProvider::AUDIENCE) }));
    for (case, token) in [
        ("expired", issuer.issue_token(json!({ "exp": now - 1 }))),
        ("no expiry", issuer.issue_token(json!({ "exp": null }))),
        ("expiry as text", issuer.issue_token(json!({ "exp": "never" }))),
        ("not yet valid", issuer.issue_token(json!({ "nbf": now + 300 }))),
        ("audience", issuer.issue_token(json!({ "aud": "https://mcp.example.com/mcp2" }))),
        ("no audience", issuer.issue_token(json!({ "aud": null }))),
        ("audience of a profile", for_profile.clone()),
        ("issuer", issuer.issue_token(json!({ "iss": other_issuer.url }))),
        ("no issuer", issuer.issue_token(json!({ "iss": null }))),
        ("no subject", issuer.issue_token(json!({ "sub": null }))),
        ("bound to a key", issuer.issue_token(json!({ "cnf": { "jkt": "x" } }))),
        ("key of another issuer", other_issuer.sign_claims(&valid_claims)),
        (
            "unsigned",
            format!(
                "{}.{}.",
                BASE64.encode(r#"{"alg":"none"}"#),
                BASE64.encode(valid_claims.to_string())
            ),
        ),
        (
            "shared secret",
            jsonwebtoken::encode(&Default::default(), &valid_claims, &shared_secret).unwrap(),
        ),
        ("opaque", "abc".into()),
    ] {
        let response = send_initialize(&gateway, "/mcp", &format!("Bearer {token}"));
        assert_eq!(response.status, 401, "{case}");
        assert_contains_all(
            response.head.header("www-authenticate").unwrap(),
            &["invalid_token", "resource_metadata"],
        );
    }
    assert_eq!(
        get_status_for_token(
            &gateway,
            &issuer.issue_token(json!({ "aud": ["other", "HTTPS://MCP.example.com/mcp/"] }))
        ),
        200
    );
    assert_eq!(send_initialize(&gateway, "/mcp/ci", &format!("Bearer {for_profile}")).status, 200);
}

#[test]
fn signing_keys_rotate_survive_an_outage_and_fetches_are_rate_limited() {
    let issuer = MockOidcProvider::new();
    let other_issuer = MockOidcProvider::new();
    let env = TestEnvironment::new(&issuer.config_toml());
    let gateway = env.start_gateway();
    assert_eq!(get_status_for_token(&gateway, &issuer.issue_token(json!({}))), 200);
    issuer.rotate_key("second");
    assert_eq!(get_status_for_token(&gateway, &issuer.issue_token(json!({}))), 200);
    gateway.allow_log("the issuer cannot be asked");
    issuer.state().is_down = true;
    for index in 0..100 {
        other_issuer.rotate_key(&index.to_string());
        assert_eq!(
            get_status_for_token(
                &gateway,
                &other_issuer.sign_claims(&issuer.build_claims(&json!({})))
            ),
            401
        );
    }
    assert!(issuer.state().request_paths.len() < 25, "{:?}", issuer.state().request_paths);
    assert_eq!(get_status_for_token(&gateway, &issuer.issue_token(json!({ "sub": "new" }))), 200);

    let new_gateway = env.start_gateway();
    new_gateway.wait_for_log("the issuer cannot be asked");
    assert_eq!(get_status_for_token(&new_gateway, &issuer.issue_token(json!({}))), 503);
}

#[test]
fn opaque_token_is_introspected_once_and_an_api_key_never() {
    let issuer = MockOidcProvider::new();
    let env = TestEnvironment::new(&format!(
        "{}client_id = 'gateway'\nclient_secret = 's3cret/word'",
        issuer.config_toml()
    ));
    for (token, overrides) in [
        ("good", json!({ "active": true })),
        ("later", json!({ "active": true })),
        ("inactive", json!({ "active": false })),
        ("elsewhere", json!({ "active": true, "aud": null })),
        ("refresh", json!({ "active": true, "token_type": "refresh_token" })),
    ] {
        let claims = issuer.build_claims(&overrides);
        issuer.state().opaque_tokens.insert(token.into(), claims);
    }
    let gateway = env.start_gateway();
    let statuses = ["good", "good", "inactive", "inactive", "elsewhere", "refresh", "trunkline_x"]
        .map(|token| get_status_for_token(&gateway, token));
    assert_eq!(statuses, [200, 200, 401, 401, 401, 401, 401]);
    assert_eq!(
        issuer.state().request_paths.iter().filter(|path| *path == "/introspect").count(),
        4
    );
    gateway.allow_log("the issuer cannot be asked");
    issuer.state().is_down = true;
    assert_eq!(
        [get_status_for_token(&gateway, "good"), get_status_for_token(&gateway, "later")],
        [200, 503]
    );
}

#[test]
fn session_is_bound_to_the_subject_and_a_stream_ends_when_its_token_expires() {
    let issuer = MockOidcProvider::new();
    let server = MockServer::new(Transport::Http, Era::Modern);
    let profile = "[profiles.dev]\ngroups = ['dev']\nallow = ['s/echo']\n";
    let env = TestEnvironment::new(&format!(
        "{}{profile}{}{}groups_claim = 'realm.roles'",
        server.config_toml("s"),
        api_key_toml("a", &["dev"]),
        issuer.config_toml()
    ));
    let mut client = TestClient::connect_as(&env.start_gateway(), Era::Modern, "", "/mcp");
    let bearer = |overrides| format!("Bearer {}", issuer.issue_token(overrides));
    (client.era, client.authorization) =
        (Era::Legacy, bearer(json!({ "realm": { "roles": ["dev"] } })));
    client.initialize("2025-11-25");
    assert_eq!(client.list_tool_names(), ["s__echo"]);
    client.authorization = bearer(json!({ "groups": ["dev"] }));
    assert_eq!(client.list_tool_names(), [""; 0]);
    client.authorization = bearer(json!({ "exp": jsonwebtoken::get_current_timestamp() + 3 }));
    let mut stream = client.send_http("GET", "");
    assert!(
        stream.status == 200
            && stream
                .all(|notification| notification["method"] == "notifications/tools/list_changed")
    );
    for other_credential in [bearer(json!({ "sub": "b" })), "Bearer key-of-a".into()] {
        client.authorization = other_credential;
        assert_eq!(client.send_http("GET", "").status, 404);
    }
}

//! Serving on non-loopback addresses: TLS, `public_url`, `Host` and `Origin` checks, and CORS.

use std::{
    io::{BufReader, Write},
    net::TcpStream,
    sync::Arc,
};

use rustls::pki_types::CertificateDer;

use crate::harness::*;

#[test]
fn non_loopback_address_requires_auth() {
    let (exit_code, _, stderr) =
        TestEnvironment::new("[servers]").run_command(&["serve", "--listen", "0.0.0.0:0"]);
    assert_eq!(exit_code, 2);
    assert_contains_all(&stderr, &["is not a loopback address", "anonymous = true"]);
}

#[test]
fn only_allowed_host_and_origin_headers_are_accepted() {
    let listen = "[listen]\npublic_url = 'https://mcp.example.com'\nallowed_origins = ['https://app.example.com']\n";
    let env = TestEnvironment::new(&format!("{listen}{}", api_key_toml("a", &[])));
    let gateway = env.start_gateway();
    let send_request =
        |line, headers: &[(&str, &str)]| http::request(&gateway.address(), line, headers, "{}");
    for (header, status) in [
        (("host", "MCP.example.com:443"), 401),
        (("host", "10.0.0.7:8700"), 401),
        (("host", "evil.example.com"), 403),
        (("origin", "https://mcp.example.com"), 401),
        (("origin", "http://localhost:3000"), 401),
        (("origin", "https://evil.example.com"), 403),
    ] {
        let response = send_request("POST /mcp", &[header]);
        assert_eq!(
            (response.status, response.head.header("access-control-allow-origin")),
            (status, None),
            "{header:?}"
        );
    }
    let allowed_origin = ("origin", "https://app.example.com");
    let preflight = send_request(
        "OPTIONS /mcp/ci",
        &[allowed_origin, ("access-control-request-headers", "authorization,mcp-param-x")],
    );
    assert_eq!(
        (preflight.status, preflight.head.header("access-control-allow-headers")),
        (204, Some("authorization,mcp-param-x"))
    );
    let challenge = send_request("POST /mcp", &[allowed_origin]).head;
    assert_eq!(challenge.header("access-control-allow-origin"), Some(allowed_origin.1));
    assert_contains_all(
        challenge.header("access-control-expose-headers").unwrap(),
        &["WWW-Authenticate", "Mcp-Session-Id"],
    );
}

fn is_served_with(gateway: &Gateway, root: &CertificateDer<'static>) -> bool {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(root.clone()).unwrap();
    let config = rustls::ClientConfig::builder_with_provider(Arc::new(
        rustls::crypto::aws_lc_rs::default_provider(),
    ));
    let config = config
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let tls =
        rustls::ClientConnection::new(config.into(), "localhost".try_into().unwrap()).unwrap();
    let mut stream = rustls::StreamOwned::new(tls, TcpStream::connect(gateway.address()).unwrap());
    let _ = stream.write_all(b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n");
    http::Head::read(&mut BufReader::new(stream))
        .is_some_and(|head| head.start_line.contains("200"))
}

#[test]
fn new_certificate_is_served_once_its_key_is_written() {
    let env = TestEnvironment::new("[listen]\ntls_cert = 'cert.pem'\ntls_key = 'key.pem'");
    let [old, new] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap());
    let write_pem = |name, pem: String| std::fs::write(env.path(name), pem).unwrap();
    write_pem("cert.pem", old.cert.pem());
    write_pem("key.pem", old.signing_key.serialize_pem());
    let gateway = env.start_gateway();
    gateway.wait_for_log("serving https://");
    write_pem("cert.pem", new.cert.pem());
    gateway.wait_for_log("cannot be used with `tls_cert`");
    assert!(is_served_with(&gateway, old.cert.der()));
    write_pem("key.pem", new.signing_key.serialize_pem());
    gateway.wait_for_nth_log(" reloaded /", 2);
    assert!(is_served_with(&gateway, new.cert.der()) && !is_served_with(&gateway, old.cert.der()));
}

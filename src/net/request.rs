//! Builds the parts of outbound HTTP requests.

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Method, Request, Uri,
    header::{AUTHORIZATION, CONTENT_TYPE},
};
use percent_encoding::percent_decode_str;
use url::{Position, Url, form_urlencoded};

use crate::{protocol::EncodedMessage, secret};

pub const DEFAULT_USER_AGENT: HeaderValue =
    HeaderValue::from_static(concat!("trunkline/", env!("CARGO_PKG_VERSION")));

/// Returns the path and query of `url`, as a request names them.
pub fn to_origin_form(url: &Url) -> Uri {
    url[Position::BeforePath..Position::AfterQuery].parse().unwrap_or_default()
}

/// Adds the user name and password of `url` as Basic credentials, unless `headers` already has an
/// `Authorization` header.
pub fn add_url_credentials(url: &Url, headers: &mut HeaderMap) {
    if url.username().is_empty() && url.password().is_none() {
        return;
    }
    let userinfo = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let credentials: Vec<u8> = percent_decode_str(&userinfo).collect();
    headers.entry(AUTHORIZATION).or_insert(encode_basic_credentials(&credentials));
}

/// Builds a form-encoded POST. `client_credentials` is an OAuth client's id and secret, which are
/// sent as Basic credentials (RFC 6749, section 2.3.1).
pub fn build_form_request(
    fields: &[(&str, &str)],
    client_credentials: Option<[&str; 2]>,
) -> Request<EncodedMessage> {
    let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    let mut request = Request::new(Bytes::from(form).into());
    *request.method_mut() = Method::POST;
    let headers = request.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
    if let Some(credentials) = client_credentials {
        let encoded = credentials
            .map(|part| String::from_iter(form_urlencoded::byte_serialize(part.as_bytes())));
        headers.insert(AUTHORIZATION, encode_basic_credentials(encoded.join(":").as_bytes()));
    }
    request
}

/// Also registers the encoded form as a secret, so that it is scrubbed from logs and errors.
fn encode_basic_credentials(credentials: &[u8]) -> HeaderValue {
    let encoded = BASE64_STANDARD.encode(credentials);
    secret::register(&encoded);
    format!("Basic {encoded}").try_into().expect("Base64 is a valid header value")
}

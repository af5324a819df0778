//! Sends one signal to an OpenTelemetry collector over OTLP/HTTP, with the gateway's HTTP client.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, header::CONTENT_TYPE};
use opentelemetry_http::HttpError;
use percent_encoding::percent_decode_str;
use tokio::{runtime::Handle, time::timeout};
use url::Url;

use super::resource::get_otel_variable;
use crate::{
    config::{Config, Environment},
    net::{self, HttpClient},
    secret::{self, Secret},
};

const EXPORT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_RESPONSE_BYTES: usize = 1 << 20;

pub struct Collector {
    /// `traces`, `metrics` or `logs`.
    signal: &'static str,
    pub(super) url: Url,
    /// The headers from `OTEL_*` variables, for [`Self::post_blocking`]. The SDK's exporters read
    /// those variables themselves.
    headers: HeaderMap,
    client: Arc<HttpClient>,
    /// Exporters run on threads that have no runtime, so requests are spawned on this one.
    runtime: Handle,
    /// Whether the last export failed, so that an outage is logged once.
    is_failing: AtomicBool,
}

impl Collector {
    /// Creates the collector for traces or metrics. Returns `None` if no endpoint is configured
    /// or an `OTEL_*` variable disables `signal`.
    pub(super) fn for_telemetry(
        signal: &'static str,
        config: &Config,
        environment: &Environment,
    ) -> Option<Collector> {
        let has_value = |name: &str, expected: &str| {
            get_otel_variable(environment, name)
                .is_some_and(|value| value.eq_ignore_ascii_case(expected))
        };
        let is_disabled = has_value("OTEL_SDK_DISABLED", "true")
            || has_value(&format!("OTEL_{signal}_EXPORTER"), "none");
        // Created even if disabled, because that registers the header values as secrets.
        let collector = Collector::new(signal, config.otlp_endpoint.as_ref(), config, environment);
        collector.filter(|_| !is_disabled)
    }

    /// Creates a collector at `base_url`, or else at the endpoint that `OTEL_*` variables name.
    /// Returns `None` if there is no valid endpoint.
    pub fn new(
        signal: &'static str,
        base_url: Option<&Secret<Url>>,
        config: &Config,
        environment: &Environment,
    ) -> Option<Collector> {
        let url = resolve_endpoint(signal, base_url, environment)?;
        Some(Collector {
            signal,
            headers: read_headers(signal, environment),
            client: Arc::new(HttpClient::new(&url, &config.network)),
            url,
            runtime: Handle::current(),
            is_failing: AtomicBool::new(false),
        })
    }

    /// Posts an encoded OTLP request. Must be called from a thread outside the runtime.
    pub fn post_blocking(&self, protobuf: Vec<u8>) -> Result<Response<Bytes>, HttpError> {
        let mut request = Request::new(protobuf.into());
        *request.method_mut() = Method::POST;
        *request.headers_mut() = self.headers.clone();
        let content_type = HeaderValue::from_static("application/x-protobuf");
        request.headers_mut().insert(CONTENT_TYPE, content_type);
        self.runtime.block_on(self.send_request(request))
    }

    async fn send_request(
        &self,
        mut request: Request<Bytes>,
    ) -> Result<Response<Bytes>, HttpError> {
        let client = self.client.clone();
        *request.uri_mut() = net::to_origin_form(&self.url);
        net::add_url_credentials(&self.url, request.headers_mut());
        let round_trip = async move {
            let response = client.send(|| request.clone().map(Into::into)).await?;
            let (parts, mut body) = response.into_parts();
            Ok(Response::from_parts(parts, net::read_body(&mut body, MAX_RESPONSE_BYTES).await?))
        };
        self.runtime.spawn(async { timeout(EXPORT_TIMEOUT, round_trip).await? }).await?
    }
}

#[async_trait::async_trait]
impl opentelemetry_http::HttpClient for Collector {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let result = self.send_request(request).await;
        let failure_cause = match &result {
            Ok(response) if response.status().is_success() => None,
            Ok(response) => Some(format!("the collector answered {}", response.status())),
            Err(error) => Some(error.to_string()),
        };
        let was_failing = self.is_failing.swap(failure_cause.is_some(), Ordering::Relaxed);
        match (was_failing, failure_cause) {
            (false, Some(cause)) => tracing::warn!("{} are being dropped: {cause}", self.signal),
            (true, None) => tracing::info!("{} reach the collector again", self.signal),
            _ => {}
        }
        result
    }
}

/// Omits the fields, because the URL and the headers can contain credentials.
impl fmt::Debug for Collector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Collector")
    }
}

fn resolve_endpoint(
    signal: &str,
    base_url: Option<&Secret<Url>>,
    environment: &Environment,
) -> Option<Url> {
    if let Some(base_url) = base_url {
        return Some(with_signal_path(base_url.expose().clone(), signal));
    }
    let read_url = |name: &str| {
        let parsed = Url::parse(get_otel_variable(environment, name)?).inspect_err(|error| {
            let name = name.to_uppercase();
            tracing::warn!("no {signal} are sent, because {name} is not a valid URL: {error}");
        });
        Some(parsed)
    };
    // The signal's own variable holds a complete URL, and the general one a base URL.
    match read_url(&format!("OTEL_EXPORTER_OTLP_{signal}_ENDPOINT")) {
        Some(url) => url.ok(),
        None => Some(with_signal_path(read_url("OTEL_EXPORTER_OTLP_ENDPOINT")?.ok()?, signal)),
    }
}

/// Appends `/v1/{signal}` to the path, in place of any signal's path that is already there.
fn with_signal_path(mut url: Url, signal: &str) -> Url {
    let base_path = ["/v1/traces", "/v1/logs", "/v1/metrics"]
        .iter()
        .fold(url.path().trim_end_matches('/'), |path, suffix| path.trim_end_matches(suffix));
    url.set_path(&format!("{base_path}/v1/{signal}"));
    url
}

/// Parses the `name=value` list of `OTEL_EXPORTER_OTLP_HEADERS`, and registers each value as a
/// secret. Malformed pairs are skipped.
fn read_headers(signal: &str, environment: &Environment) -> HeaderMap {
    let parse_header = |pair: &str| {
        let (name, value) = pair.split_once('=')?;
        let value = percent_decode_str(value.trim()).decode_utf8_lossy();
        secret::register(&value);
        Some((HeaderName::try_from(name.trim()).ok()?, HeaderValue::try_from(&*value).ok()?))
    };
    get_otel_variable(environment, &format!("OTEL_EXPORTER_OTLP_{signal}_HEADERS"))
        .or_else(|| get_otel_variable(environment, "OTEL_EXPORTER_OTLP_HEADERS"))
        .unwrap_or_default()
        .split(',')
        .filter_map(parse_header)
        .collect()
}

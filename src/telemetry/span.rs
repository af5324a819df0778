//! Spans that follow the OpenTelemetry conventions for MCP. A span feeds traces, metrics or both.
//!
//! A span never holds arguments, results or a server's error messages: results and errors often
//! quote the arguments, which can be sensitive.

use std::{borrow::Cow, sync::Arc};

use opentelemetry::{
    Context, KeyValue,
    trace::{Link, Span as _, SpanBuilder, SpanContext, SpanKind, Status, TraceContextExt},
};
use opentelemetry_sdk::trace::SdkTracer;

use super::{
    metrics::Metrics,
    peer::Peer,
    propagation::{TraceHeaders, extract_span_context, inject_span_context},
    request_metrics::RequestMetrics,
    tracer::Tracer,
};
use crate::protocol::{ErrorCode, Json, ProtocolVersion, Reply, Request, names::method};

const MAX_REQUEST_ID_BYTES: usize = 128;

/// One request from a client or to a server. Dropping it unfinished records a cancellation.
pub struct Span {
    /// Boxed so that an `Option<Span>` adds one word to a call's future.
    state: Box<SpanState>,
}

struct SpanState {
    trace_span: Option<TraceSpan>,
    request_metrics: Option<RequestMetrics>,
    is_finished: bool,
}

/// An SDK span, with the tracer that starts its children.
struct TraceSpan {
    span: opentelemetry_sdk::trace::Span,
    tracer: SdkTracer,
    /// `None` over stdio. Written when the span ends, because the SDK cannot replace an attribute.
    http_version: Option<&'static str>,
}

impl Span {
    /// Starts the SERVER span of a client's request. Returns `None` if traces and metrics are off.
    pub fn start_server_span(
        (tracer, metrics): (Option<&Tracer>, Option<&Arc<Metrics>>),
        request: &Request,
        id: &Json,
        peer: Peer,
        headers: &TraceHeaders,
    ) -> Option<Span> {
        if tracer.is_none() && metrics.is_none() {
            return None;
        }
        let trace_span = tracer.map(|tracer| {
            let parent = extract_span_context(&request.meta);
            let header_context = headers.to_span_context();
            let mut builder = create_span_builder(request.method, None, SpanKind::Server, peer);
            if header_context.is_valid() && header_context.span_id() != parent.span_id() {
                builder = builder.with_links(vec![Link::with_context(header_context)]);
            }
            TraceSpan::start(&tracer.sdk_tracer, builder, parent, peer)
        });
        let request_metrics =
            metrics.map(|metrics| RequestMetrics::new(metrics, request.method, peer));
        let mut span = Span::new(request.method, trace_span, request_metrics);
        span.set_request_id(|| id.value().as_str().map_or_else(|| id.to_string(), Cow::into_owned));
        span.set_protocol_version(request.client.version);
        Some(span)
    }

    /// Starts the CLIENT span of an upstream request, and writes its context into `request`.
    pub fn start_client_span(&self, request: &mut Request, peer: Peer) -> Span {
        let method = request.method;
        let has_target = matches!(method, method::CALL_TOOL | method::GET_PROMPT);
        let target = request.params.get_str("name").filter(|_| has_target).map(Cow::into_owned);
        let trace_span = self.state.trace_span.as_ref().map(|parent| {
            let builder = create_span_builder(method, target.as_deref(), SpanKind::Client, peer);
            parent.start_child(builder, peer)
        });
        if let Some(trace_span) = &trace_span {
            inject_span_context(trace_span.span.span_context(), request);
        }
        let parent_metrics = self.state.request_metrics.as_ref();
        let request_metrics =
            parent_metrics.map(|parent| parent.start_upstream_request(method, peer));
        let mut span = Span::new(method, trace_span, request_metrics);
        if let Some(name) = target {
            span.set_attribute(get_target_attribute_key(method), name);
        }
        span
    }

    /// Starts the INTERNAL span of a nested request, such as a tool call from a script.
    pub fn start_internal_span(&self, method: &'static str) -> Span {
        let trace_span = self.state.trace_span.as_ref().map(|parent| {
            let builder = create_span_builder(method, None, SpanKind::Internal, Peer::Stdio);
            parent.start_child(builder, Peer::Stdio)
        });
        let parent_metrics = self.state.request_metrics.as_ref();
        let request_metrics = parent_metrics.map(|parent| parent.start_internal_request(method));
        Span::new(method, trace_span, request_metrics)
    }

    fn new(
        method: &str,
        trace_span: Option<TraceSpan>,
        request_metrics: Option<RequestMetrics>,
    ) -> Span {
        let state = Box::new(SpanState { trace_span, request_metrics, is_finished: false });
        let mut span = Span { state };
        if method == method::CALL_TOOL {
            span.set_attribute("gen_ai.operation.name", "execute_tool");
        }
        span
    }

    pub fn trace_id(&self) -> Option<String> {
        Some(self.state.trace_span.as_ref()?.span.span_context().trace_id().to_string())
    }

    /// Leaves the request out of `trunkline.overhead`, because it waits for a user or for a server
    /// to start.
    pub fn exclude_from_overhead(&self) {
        if let Some(request_metrics) = &self.state.request_metrics {
            request_metrics.exclude_from_overhead();
        }
    }

    /// Names the span after its tool or prompt. Call this only once `name` is known to exist, so
    /// that a client cannot choose span names or label values.
    pub fn set_target(&mut self, method: &str, name: &str) {
        if let Some(trace_span) = &mut self.state.trace_span {
            trace_span.span.update_name(format!("{method} {name}"));
        }
        self.set_attribute(get_target_attribute_key(method), name.to_owned());
    }

    pub fn set_attribute(&mut self, key: &'static str, value: impl Into<opentelemetry::Value>) {
        let attribute = KeyValue::new(key, value);
        if let Some(request_metrics) = &mut self.state.request_metrics {
            request_metrics.set_attribute(&attribute);
        }
        if let Some(trace_span) = &mut self.state.trace_span {
            trace_span.span.set_attribute(attribute);
        }
    }

    /// Calls `format_id` only if traces are on.
    pub fn set_request_id(&mut self, format_id: impl FnOnce() -> String) {
        if self.state.trace_span.is_some() {
            let mut id = format_id();
            id.truncate(id.floor_char_boundary(MAX_REQUEST_ID_BYTES));
            self.set_attribute("jsonrpc.request.id", id);
        }
    }

    pub fn set_protocol_version(&mut self, version: ProtocolVersion) {
        self.set_attribute("mcp.protocol.version", version.as_str());
    }

    /// Sets `network.protocol.version`, which is 1.1 by default for an HTTP peer.
    pub fn set_http_version(&mut self, version: http::Version) {
        if let Some(trace_span) = &mut self.state.trace_span {
            trace_span.http_version = Some(match version {
                http::Version::HTTP_10 => "1.0",
                http::Version::HTTP_2 => "2",
                _ => "1.1",
            });
        }
    }

    /// Ends the span with the status of `reply`.
    pub fn finish(mut self, reply: &Reply) {
        if let Some(code) = reply.error_code() {
            self.set_attribute("rpc.response.status_code", code.0.to_string());
            self.set_error(code.0.to_string(), describe_error_code(code));
        } else if matches!(reply, Reply::Result(result) if result.is_true("isError")) {
            self.set_error("tool_error".into(), "The tool reported an error");
        }
        self.state.is_finished = true;
    }

    /// Ends the span of a request that got no reply.
    pub fn finish_with_error(mut self, error_type: &'static str) {
        self.set_error(error_type.into(), "The server did not answer");
        self.state.is_finished = true;
    }

    fn set_error(&mut self, error_type: String, description: &'static str) {
        self.set_attribute("error.type", error_type);
        if let Some(trace_span) = &mut self.state.trace_span {
            trace_span.span.set_status(Status::error(description));
        }
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        if self.state.is_finished {
            return;
        }
        self.set_error("cancelled".into(), "The client cancelled the request");
        if let Some(request_metrics) = &mut self.state.request_metrics {
            request_metrics.mark_cancelled();
        }
    }
}

impl TraceSpan {
    /// Starts a new trace if `parent` is invalid.
    fn start(tracer: &SdkTracer, builder: SpanBuilder, parent: SpanContext, peer: Peer) -> Self {
        let mut context = Context::new();
        if parent.is_valid() {
            context = context.with_remote_span_context(parent);
        }
        TraceSpan {
            span: builder.start_with_context(tracer, &context),
            tracer: tracer.clone(),
            http_version: matches!(peer, Peer::Http { .. }).then_some("1.1"),
        }
    }

    fn start_child(&self, builder: SpanBuilder, peer: Peer) -> TraceSpan {
        TraceSpan::start(&self.tracer, builder, self.span.span_context().clone(), peer)
    }
}

impl Drop for TraceSpan {
    fn drop(&mut self) {
        if let Some(version) = self.http_version {
            self.span.set_attribute(KeyValue::new("network.protocol.version", version));
        }
    }
}

fn create_span_builder(
    method: &'static str,
    target: Option<&str>,
    kind: SpanKind,
    peer: Peer,
) -> SpanBuilder {
    let mut attributes = Vec::with_capacity(16);
    attributes.push(KeyValue::new("mcp.method.name", method));
    attributes.push(peer.to_transport_attribute());
    if let Peer::Http { address, port } = peer {
        let (address_key, port_key) = match kind {
            SpanKind::Server => ("client.address", "client.port"),
            _ => ("server.address", "server.port"),
        };
        attributes.extend([
            KeyValue::new("network.protocol.name", "http"),
            KeyValue::new(address_key, address.to_owned()),
            KeyValue::new(port_key, i64::from(port)),
        ]);
    }
    let name = target.map_or(Cow::Borrowed(method), |name| format!("{method} {name}").into());
    SpanBuilder { attributes: Some(attributes), ..SpanBuilder::from_name(name).with_kind(kind) }
}

fn get_target_attribute_key(method: &str) -> &'static str {
    if method == method::GET_PROMPT { "gen_ai.prompt.name" } else { "gen_ai.tool.name" }
}

fn describe_error_code(code: ErrorCode) -> &'static str {
    match code {
        ErrorCode::INVALID_REQUEST => "Invalid request",
        ErrorCode::METHOD_NOT_FOUND => "Method not found",
        ErrorCode::INVALID_PARAMS => "Invalid params",
        ErrorCode::INTERNAL_ERROR => "Internal error",
        ErrorCode::MISSING_CAPABILITY => "Missing required client capability",
        _ => "JSON-RPC error",
    }
}

//! Reads and writes W3C trace context in HTTP headers and in a request's `_meta`.

use std::borrow::Cow;

use http::HeaderMap;
use opentelemetry::{
    Context,
    propagation::{Extractor, TextMapPropagator},
    trace::{SpanContext, TraceContextExt},
};
use opentelemetry_sdk::propagation::TraceContextPropagator;

use crate::protocol::{Json, Object, Request, header, names::meta};

/// The trace context in the headers of an HTTP request.
#[derive(Default)]
pub struct TraceHeaders {
    /// The header values, under their `_meta` keys.
    fields: Object,
}

impl TraceHeaders {
    pub fn from_headers(headers: &HeaderMap) -> TraceHeaders {
        let mut fields = Object::new();
        for (key, header_name) in
            [(meta::TRACEPARENT, header::TRACEPARENT), (meta::TRACESTATE, header::TRACESTATE)]
        {
            // `tracestate` is meaningless without `traceparent`.
            let Some(Ok(value)) = headers.get(header_name).map(|value| value.to_str()) else {
                break;
            };
            fields.set(key, Json::string(value));
        }
        TraceHeaders { fields }
    }

    /// Copies the context into the request's `_meta`, unless that has its own `traceparent`.
    pub fn apply_to_request(&self, request: &mut Request) {
        if self.fields.is_empty() || request.meta.contains_key(meta::TRACEPARENT) {
            return;
        }
        for (key, value) in self.fields.iter() {
            request.meta.insert(&key, value.to_json());
        }
    }

    pub(super) fn to_span_context(&self) -> SpanContext {
        extract_span_context(&self.fields)
    }
}

struct ContextFields<'a> {
    traceparent: Option<Cow<'a, str>>,
    tracestate: Option<Cow<'a, str>>,
}

impl Extractor for ContextFields<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        match key {
            meta::TRACEPARENT => self.traceparent.as_deref(),
            meta::TRACESTATE => self.tracestate.as_deref(),
            _ => None,
        }
    }

    fn keys(&self) -> Vec<&str> {
        vec![meta::TRACEPARENT, meta::TRACESTATE]
    }
}

/// Returns an invalid context if `fields` has no valid `traceparent`.
pub(super) fn extract_span_context(fields: &Object) -> SpanContext {
    let fields = ContextFields {
        traceparent: fields.get_str(meta::TRACEPARENT),
        tracestate: fields.get_str(meta::TRACESTATE),
    };
    let context = TraceContextPropagator::new().extract_with_context(&Context::new(), &fields);
    context.span().span_context().clone()
}

/// Sets the `traceparent` in the request's `_meta`.
pub(super) fn inject_span_context(context: &SpanContext, request: &mut Request) {
    let traceparent =
        format!("00-{}-{}-{:02x}", context.trace_id(), context.span_id(), context.trace_flags());
    request.meta.set(meta::TRACEPARENT, Json::string(&traceparent));
}

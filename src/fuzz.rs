//! Invariants that the hand-written parsers must satisfy for any input. Each target in `fuzz/`
//! calls one `check_*` function.

use std::path::Path;

use bytes::Bytes;
use serde::de::IgnoredAny;

use crate::{
    audit::{RecordBuilder, Redactor, parse_prefix},
    catalog::template::{UriTemplate, expand_template},
    config::{AuditConfig, Config, ConfigFiles, Environment, Pattern, expand, parse_datetime, uri},
    hosts::{jsonc, reference::Dialect},
    oauth::Challenge,
    protocol::{
        Framing, Json, JsonWriter, Line, LineDecoder, ListKind, Message, PartialMessage, Request,
        SseDecoder, header,
        pretty::{self, Layout},
    },
    secret,
};

/// Small enough that short inputs contain oversized lines.
const MAX_LINE_BYTES: usize = 40;

/// Checks JSON and JSON-RPC parsing, and the serializers that consume parsed messages.
pub fn check_messages(data: &[u8]) {
    let parse_result = Json::parse(data.to_vec());
    // Longer input can exceed the scanner's nesting limit, which `serde_json` does not apply here.
    if data.len() < 512 {
        let without_bom = data.strip_prefix("\u{feff}".as_bytes()).unwrap_or(data);
        assert_eq!(parse_result.is_ok(), is_json(without_bom));
    }
    if let Ok(json) = parse_result {
        for layout in [Layout::Indented, Layout::Sorted, Layout::OneLine] {
            assert!(is_json(pretty::format_json(json.value(), layout).as_bytes()));
        }
        check_audit_record(&json);
    }
    let partial = PartialMessage::recover(data);
    match Message::parse(Bytes::copy_from_slice(data)) {
        Ok(Message::Response { id, reply }) => {
            let encoded = JsonWriter::encode_response(Framing::Body, id.as_ref(), &reply);
            assert!(is_json(&encoded.into_bytes()));
        }
        Ok(Message::Request { mut params, .. }) => {
            if Request::take_meta(&mut params).is_ok() {
                assert!(!params.contains_key("_meta") && is_json(params.to_json().as_bytes()));
            }
        }
        _ => assert!(partial.id.is_none_or(|id| is_json(id.as_bytes()))),
    }
}

/// A redacted journal record must be one line of valid JSON.
fn check_audit_record(json: &Json) {
    let mut redactor = Redactor::new(&AuditConfig::default(), Some("caller-api-key"));
    let mut record = RecordBuilder(br#"{"a":0"#.to_vec());
    redactor.collect_redacted_values(json.value());
    redactor.write_reply(&mut record, "result", json.value());
    record.0.push(b'}');
    assert!(is_json(&record.0) && !record.0.contains(&b'\n'));
}

/// Checks that line and SSE decoding do not depend on the chunk size, which the first byte selects.
pub fn check_streams(data: &[u8]) {
    let Some((first_byte, stream)) = data.split_first() else { return };
    let get_text = |line| if let Line::Complete(text) = line { Some(text) } else { None };
    let decode_stream = |chunk_size: usize| {
        let mut line_decoder = LineDecoder::new(MAX_LINE_BYTES);
        let mut sse_decoder = SseDecoder::new(MAX_LINE_BYTES);
        let mut lines = Vec::new();
        let mut events = Vec::new();
        for chunk in stream.chunks(chunk_size) {
            line_decoder.push(chunk);
            while let Some(line) = line_decoder.next_line() {
                lines.push(get_text(line));
            }
            sse_decoder.push(chunk);
            while let Some(event) = sse_decoder.next_event() {
                events.push((event.name, get_text(event.data)));
            }
        }
        (lines, events, sse_decoder.last_id)
    };
    assert_eq!(decode_stream(usize::from(*first_byte) + 1), decode_stream(usize::MAX));
}

/// Checks the parser of `gateway.toml`, and that an edit of a host's JSONC file can be reverted.
pub fn check_files(data: &[u8]) {
    const TEST_KEY: &str = "added by the test";
    let Ok(text) = str::from_utf8(data) else { return };
    // These keys, or escapes that spell them, would let the fuzzer read arbitrary files.
    let may_read_files =
        ["file", "tls_", "\\u", "\\x"].iter().any(|word| text.to_lowercase().contains(word));
    if !may_read_files {
        let _ = Config::resolve(
            &mut ConfigFiles::from_text(Path::new("/nonexistent/gateway.toml"), text.into()),
            &Environment::default(),
        );
    }
    let Ok(original @ serde_json::Value::Object(_)) = jsonc::parse(text) else { return };
    let mut edited = text.to_owned();
    if jsonc::insert(&mut edited, &[], &|_, _| format!(r#""{TEST_KEY}": 1"#)).is_some() {
        assert_eq!(jsonc::parse(&edited).unwrap()[TEST_KEY], 1);
        jsonc::remove(&mut edited, &[], &[TEST_KEY]);
        assert_eq!(jsonc::parse(&edited).unwrap(), original);
    }
}

/// Checks the parsers of short strings: patterns, references, URIs and headers. Where a function
/// takes a pattern and a subject, the first line is the pattern. A call whose result is discarded
/// must only not panic.
pub fn check_texts(data: &[u8]) {
    let _ = parse_prefix(data);
    let Ok(text) = str::from_utf8(data) else { return };
    let (first_line, rest) = text.split_once('\n').unwrap_or((text, ""));

    assert_eq!(header::decode_value(&header::encode_value(text)).as_deref(), Some(text));
    for (_, span) in secret::find_secret_spans(first_line, rest) {
        assert!(rest.get(span).is_some());
    }
    assert!(expand::parse_segments(&expand::escape(text)).is_ok());
    for dialect in
        [Dialect::Literal, Dialect::Braces, Dialect::Shell, Dialect::Editor, Dialect::Any]
    {
        let translation = dialect.translate(text, None);
        assert!(translation.iter().all(|text| expand::parse_segments(text).is_ok()));
    }

    let _ = expand::parse_segments(text);
    let _ = uri::interpretations(text);
    let _ = parse_datetime(text);
    let _ = secret::mask_diff(text, &[rest.into()]);
    let _ = UriTemplate::new(first_line).matches(rest);
    let _ = expand_template(first_line, |_| Some(rest.into()));
    if let Ok(pattern) = Pattern::parse_qualified(first_line, 0) {
        let _ = pattern.matches("s", ListKind::Resource, rest);
    }
    if let Ok(value) = text.parse() {
        let headers = [(http::header::WWW_AUTHENTICATE, value)].into_iter().collect();
        let _ = Challenge::from_headers(&headers);
    }
}

fn is_json(text: &[u8]) -> bool {
    str::from_utf8(text).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok())
}

/// Add each input with which a fuzzer finds a bug.
#[test]
fn invariants_hold_for_regression_inputs() {
    for input in [
        r#"{"jsonrpc":"2.0","id":1,"result":{"token":"abcdef","b":["abcdef"]}}"#,
        "\u{2}data: a\r\ndata: b\r\n\r\n",
        "{ // c\n \"a\": 1, }",
        "s/resource:x://{a}/*\nx://1/${B}",
        "${secret:a,b}",
    ] {
        for check in [check_messages, check_streams, check_files, check_texts] {
            check(input.as_bytes());
        }
    }
}

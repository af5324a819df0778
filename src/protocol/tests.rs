//! Tests the parsers against `serde_json` and by round trips. Generated inputs use a fixed seed.

use bytes::Bytes;
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde::de::IgnoredAny;

use super::{json::scan, *};

fn build_proptest_config() -> Config {
    Config {
        cases: 1500,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    }
}

/// JSON strings that span several SIMD blocks, with many escapes at block boundaries.
fn generate_json_string() -> impl Strategy<Value = String> {
    let fragment = prop_oneof![
        4 => "[a-z ]{0,70}",
        4 => prop::sample::select(&[r"\\", r#"\""#, r"\n", r"\/", r"\b", r"\u00e9", r"\ud800", "é", "{", "]"][..])
            .prop_map(String::from),
    ];
    prop::collection::vec(fragment, 0..14)
        .prop_map(|fragments| format!("\"{}\"", fragments.concat()))
}

fn generate_json() -> impl Strategy<Value = String> {
    let number = r"-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,3})?([eE][+-]?[0-9]{1,3})?";
    let leaf = prop_oneof![generate_json_string(), number, "true|false|null"];
    leaf.prop_recursive(4, 24, 5, |inner| {
        let field = (generate_json_string(), "[ \t]?", inner.clone())
            .prop_map(|(key, space, value)| format!("{key}{space}:{space}{value}"));
        prop_oneof![
            prop::collection::vec(inner, 0..5).prop_map(|items| format!("[{}]", items.join(" ,"))),
            prop::collection::vec(field, 0..5)
                .prop_map(|fields| format!("{{{}}}", fields.join(","))),
        ]
    })
}

/// Valid JSON with one byte replaced, inserted or removed.
fn generate_mutated_json() -> impl Strategy<Value = Vec<u8>> {
    let byte = prop::sample::select(&b"\"\\{}[],:0-.eux \n\x00\x1f\xff"[..]);
    let inputs = (generate_json(), any::<prop::sample::Index>(), byte, 0..3);
    inputs.prop_map(|(text, index, byte, mutation)| {
        let mut text = text.into_bytes();
        let offset = index.index(text.len());
        match mutation {
            0 => text[offset] = byte,
            1 => text.insert(offset, byte),
            _ => drop(text.remove(offset)),
        }
        text
    })
}

fn parse_object(text: &str) -> Object {
    Json::parse(text.to_owned()).unwrap().value().as_object().unwrap()
}

fn format_line(line: Line) -> String {
    match line {
        Line::Complete(text) => String::from_utf8(text.to_vec()).unwrap(),
        Line::Oversized(_) => "(oversized)".into(),
    }
}

proptest! {
    #![proptest_config(build_proptest_config())]

    #[test]
    fn native_and_portable_string_scanners_agree(text in r#"([a-z é]{0,40}(\\[\\"nu/x]|\\u00e9)){0,12}["\t]?a{0,70}"#) {
        let text = text.as_bytes();
        prop_assert_eq!(scan::scan_long_string(text, 0), scan::scan_long_string_portable(text, 0));
    }

    #[test]
    fn valid_json_is_preserved_byte_for_byte(text in generate_json()) {
        prop_assert_eq!(Json::parse(text.clone()).unwrap().to_string(), text);
    }

    #[test]
    fn scanner_agrees_with_serde_json_on_mutated_input(text in generate_mutated_json()) {
        let expected = str::from_utf8(&text).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok());
        prop_assert_eq!(Json::parse(text).is_ok(), expected);
    }

    #[test]
    fn object_round_trips(key in generate_json_string(), value in generate_json()) {
        let text = format!(r#"{{{key}:{value},"last":{value}}}"#);
        prop_assert_eq!(parse_object(&text).to_json().to_string(), text);
    }

    #[test]
    fn response_round_trips(key in generate_json_string(), value in generate_json()) {
        let text = format!(r#"{{"jsonrpc":"2.0","id":"a","result":{{{key}:{value}}}}}"#);
        let Ok(Message::Response { id, reply }) = Message::parse(Bytes::from(text.clone())) else {
            panic!("not parsed as a response: {text}")
        };
        prop_assert_eq!(JsonWriter::encode_response(Framing::Body, id.as_ref(), &reply).into_bytes(), text);
    }

    #[test]
    fn id_is_recovered_from_oversized_line(value in generate_json(), id in 0..1_000_000u32, chunk_size in 1..200usize) {
        let text = format!("{{\"result\":{{\"id\":7,\"x\":{value}}},\"jsonrpc\":\"2.0\",\"id\":{id}}}\nnext\n");
        let mut decoder = LineDecoder::new(20);
        let mut lines = Vec::new();
        for chunk in text.as_bytes().chunks(chunk_size) {
            decoder.push(chunk);
            lines.extend(std::iter::from_fn(|| decoder.next_line()));
        }
        prop_assert_eq!(format_line(lines.pop().unwrap()), "next");
        let [Line::Oversized(partial)] = &lines[..] else { panic!("expected one oversized line: {lines:?}") };
        prop_assert!(partial.is_response);
        prop_assert_eq!(&partial.id, &Some(Json::number(id)));
    }

    #[test]
    fn sse_decoding_is_independent_of_chunk_size(
        events in prop::collection::vec(prop::collection::vec("[a-z:][a-z: ]{0,20}", 1..3), 0..6),
        eol in "\n|\r\n|\r",
        chunk_size in 1..40usize,
    ) {
        let encode_event = |lines: &Vec<String>| {
            let data: String = lines.iter().map(|line| format!("data: {line}{eol}")).collect();
            format!("event: message{eol}: comment{eol}{data}{eol}id: 1{eol}data:{eol}{eol}")
        };
        let text = format!("\u{feff}{}", events.iter().map(encode_event).collect::<String>());
        let mut decoder = SseDecoder::new(1000);
        let mut decoded = Vec::new();
        for chunk in text.as_bytes().chunks(chunk_size) {
            decoder.push(chunk);
            decoded.extend(std::iter::from_fn(|| decoder.next_event()).map(|event| format_line(event.data)));
        }
        prop_assert_eq!(decoded, events.iter().map(|lines| lines.join("\n")).collect::<Vec<_>>());
    }

    #[test]
    fn header_value_round_trips(text in r"\PC{0,20}|=\?base64\?[a-z]{0,4}\?=|[ \t\n]a") {
        prop_assert_eq!(header::decode_value(&header::encode_value(&text)).unwrap().into_owned(), text);
    }
}

#[test]
fn excessive_nesting_is_rejected_without_stack_overflow() {
    let nest_arrays = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert!(Json::parse(nest_arrays(scan::MAX_DEPTH)).is_ok());
    assert_eq!(Json::parse(nest_arrays(scan::MAX_DEPTH + 1)), Err(scan::ScanError::TooDeep));
    assert_eq!(Json::parse(nest_arrays(1_000_000)), Err(scan::ScanError::TooDeep));
}

#[test]
fn line_breaks_are_replaced_between_tokens_and_rejected_in_strings() {
    assert_eq!(Json::parse("{\r\n\"a\":\n1}\n").unwrap().to_string(), "{  \"a\": 1}");
    assert!(Json::parse("\"a\nb\"").is_err());
}

#[test]
fn duplicate_and_case_variant_keys_are_rejected() {
    for params in [
        r#"{"name":"a","name":"b"}"#,
        r#"{"name":"a","n\u0061me":"b"}"#,
        r#"{"name":"a","NAME":"b"}"#,
        r#"{"argumentſ":{}}"#,
        r#"{"a":0,"b":0,"c":0,"d":0,"e":0,"f":0,"g":0,"h":0,"i":0,"a":0}"#,
        r#"{"_meta":{"progresstoken":1}}"#,
    ] {
        let error = Request::take_meta(&mut parse_object(params)).unwrap_err();
        assert_eq!(error.code, ErrorCode::INVALID_PARAMS, "{params}");
    }
}

/// Lock files store this layout, so it must not change between releases.
#[test]
fn sorted_layout_is_stable() {
    let json = Json::from_static(r#"{"b":[1.50,"\u200b",[]],"a":{}}"#);
    let expected = "{\n  \"a\": {},\n  \"b\": [\n    1.50,\n    \"\\u200b\",\n    []\n  ]\n}";
    assert_eq!(pretty::format_json(json.value(), pretty::Layout::Sorted), expected);
}

#[test]
fn full_event_queue_retains_the_newest_progress() {
    let queue = EventQueue::default();
    let padding = "x".repeat(100_000);
    for step in 0..200 {
        let params = parse_object(&format!(r#"{{"progress":{step},"message":"{padding}"}}"#));
        queue.send(Event::Progress(params));
    }
    let context = std::task::Context::from_waker(std::task::Waker::noop());
    let steps: Vec<i64> = std::iter::from_fn(|| match queue.poll_event(&context)? {
        Event::Progress(params) => params.get("progress")?.as_i64(),
        _ => None,
    })
    .collect();
    assert!(steps.is_sorted() && steps.len() < 50, "{steps:?}");
    assert_eq!(steps.last(), Some(&199));
}

#[test]
fn line_buffer_capacity_stays_close_to_the_limit() {
    const LIMIT: usize = 4 << 20;
    let mut decoder = LineDecoder::new(LIMIT);
    for _ in 0..100 {
        decoder.push(&[b'x'; 50_000]);
        assert!(decoder.next_line().is_none());
        assert!(decoder.read_buffer().capacity() <= LIMIT + LIMIT / 32);
    }
}

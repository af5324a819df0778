//! Tests exposed names, URI templates, and schema repair and compaction.

use std::collections::HashSet;

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json};

use super::{warning::InvalidTool, *};
use crate::{
    config::ToolOverride,
    protocol::{Era, Json},
    secret::Secret,
};

fn build_tool(definition: &Value, overrides: ToolOverride) -> Result<Tool, InvalidTool> {
    let definition = Json::from(definition).value().as_object().unwrap();
    Tool::new("s", "t", definition, overrides, true).map(|(tool, _)| tool)
}

fn parse_definition(tool: &Tool, era: Era) -> Value {
    serde_json::from_slice(tool.definition(era).as_bytes()).unwrap()
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn exposed_names_are_valid_and_distinct(prefix in "[a-z_-]{0,60}", stem in r"[a-z./: é]{1,70}") {
        let names = [".", "_", "/"].map(|suffix| name::build_exposed_name(&prefix, &format!("{stem}{suffix}")));
        for name in &names {
            prop_assert!(name.len() <= 48 && name::may_have_prefix(&prefix, name), "{}", name);
            prop_assert!(name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)));
        }
        prop_assert_eq!(HashSet::from(names).len(), 3);
    }
}

/// Hosts store permissions under these names, so they must not change between releases.
#[test]
fn exposed_names_are_stable() {
    assert_eq!(name::build_exposed_name("gh", "list_issues"), "gh__list_issues");
    assert_eq!(name::build_exposed_name("", "list_issues"), "list_issues");
    assert_eq!(name::build_exposed_name("gh", "issues.list"), "gh__issues_list_20e6d2");
    assert_eq!(
        name::build_exposed_name("atlassian", "confluence_download_content_attachments"),
        "atlassian__confluence_download_content_at_841739"
    );
}

#[test]
fn fields_that_sdks_reject_are_repaired() {
    let definition = json!({
        "description": null,
        "annotations": { "readOnlyHint": "yes", "own": 1 },
        "inputSchema": { "properties": { "a": true, "b": false }, "required": null },
    });
    let expected = json!({
        "name": "s__t",
        "annotations": { "own": 1 },
        "inputSchema": { "type": "object", "properties": { "a": {}, "b": { "not": {} } } },
    });
    assert_eq!(
        parse_definition(&build_tool(&definition, ToolOverride::default()).unwrap(), Era::Modern),
        expected
    );
    assert!(
        build_tool(&json!({ "inputSchema": { "type": "string" } }), ToolOverride::default())
            .is_err()
    );
}

#[test]
fn root_union_is_nested_for_legacy_clients_only() {
    let build_union = |target| json!([{ "properties": { "a": {} } }, { "properties": { "b": { "$ref": target } } }]);
    let schema = json!({ "type": "object", "anyOf": build_union("#/anyOf/0/properties/a") });
    let tool = build_tool(&json!({ "inputSchema": schema }), ToolOverride::default()).unwrap();
    assert_eq!(parse_definition(&tool, Era::Modern)["inputSchema"], schema);
    let moved = json!({ "anyOf": build_union("#/if/anyOf/0/properties/a") });
    let expected =
        json!({ "type": "object", "properties": {}, "if": moved, "else": { "not": {} } });
    assert_eq!(parse_definition(&tool, Era::Legacy)["inputSchema"], expected);
}

#[test]
fn non_object_output_and_its_schema_are_wrapped() {
    let build_schema = |target| json!({ "type": "array", "items": { "$ref": target } });
    let tool =
        build_tool(&json!({ "outputSchema": build_schema("#") }), ToolOverride::default()).unwrap();
    let wrapped = &parse_definition(&tool, Era::Legacy)["outputSchema"];
    assert_eq!(wrapped["properties"]["result"], build_schema("#/properties/result"));
    for (era, expected) in [(Era::Modern, "[[]]"), (Era::Legacy, r#"{"result":[[]]}"#)] {
        let mut result =
            Json::from_static(r#"{"structuredContent":[[]]}"#).value().as_object().unwrap();
        tool.adapt_result(&mut result, era);
        assert_eq!(result.get_json("structuredContent").unwrap().to_string(), expected);
    }
}

#[test]
fn ref_key_in_instance_data_is_not_rewritten() {
    let mut output =
        json!({ "type": "array", "const": [{ "$ref": "#" }], "items": { "$ref": "#" } });
    output["components"] = json!({ "schemas": { "default": { "$ref": "#" } } });
    let tool = build_tool(&json!({ "outputSchema": output }), ToolOverride::default()).unwrap();
    let moved = &parse_definition(&tool, Era::Legacy)["outputSchema"]["properties"]["result"];
    assert_eq!(moved["const"], output["const"]);
    assert_eq!(moved["components"]["schemas"]["default"], moved["items"]);
    assert_eq!(moved["items"]["$ref"], "#/properties/result");
}

#[test]
fn removing_a_fixed_argument_preserves_references() {
    let properties =
        json!({ "owner": { "type": "string" }, "user": { "$ref": "#/properties/owner" } });
    let definition =
        json!({ "inputSchema": { "properties": properties, "required": ["owner", "user"] } });
    let arguments = Secret::new(vec![("owner".into(), Json::string("acme"))]);
    let tool =
        build_tool(&definition, ToolOverride { arguments, ..ToolOverride::default() }).unwrap();
    let expected = json!({
        "type": "object",
        "properties": { "user": { "$ref": "#/$defs/fixed.owner" } },
        "required": ["user"],
        "$defs": { "fixed.owner": { "type": "string" } },
    });
    assert_eq!(parse_definition(&tool, Era::Modern)["inputSchema"], expected);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn template_matches_its_expansion_and_namespace_round_trips(
        segments in prop::collection::vec(("[a-c/é]{0,4}", "[a-c/]{0,4}"), 0..4),
        scheme in "x:|x://|x:///",
    ) {
        let text: String = segments.iter().enumerate().map(|(index, (literal, _))| format!("{literal}{{v{index}}}")).collect();
        let text = format!("{scheme}h{text}");
        let expand = |text: &str| template::expand_template(text, |name| Some(segments[name[1..].parse::<usize>().ok()?].1.clone()));
        let uri = expand(&text);
        let namespaced_uri = expand(&uri_namespace::add_namespace("s", &text).unwrap());
        prop_assert!(template::UriTemplate::new(&text).matches(&uri));
        prop_assert!(!template::UriTemplate::new(&text).matches(&namespaced_uri));
        prop_assert_eq!(uri_namespace::strip_namespace(&namespaced_uri), Some(("s", uri)));
    }
}

#[test]
fn compaction_preserves_validation() {
    let compact_value = |schema: &Value| {
        let schema = compact::compact_schema(Json::from(schema).value().as_object().unwrap());
        serde_json::from_slice::<Value>(schema.to_json().as_bytes()).unwrap()
    };
    let draft_7 = "http://json-schema.org/draft-07/schema#";
    let dialect_independent = json!({ "$schema": draft_7, "properties": { "format": {}, "$ref": {} }, "$defs": { "x": { "$ref": "#/$defs/x" } } });
    assert_eq!(
        compact_value(&dialect_independent),
        json!({ "properties": { "format": {}, "$ref": {} } })
    );

    let with_data = json!({ "default": [{ "a": [], "format": 1 }, { "$ref": "x" }], "not": {} });
    let mut with_dialect = with_data.clone();
    with_dialect["$schema"] = draft_7.into();
    assert_eq!(compact_value(&with_dialect), with_data);

    let definitions =
        json!({ "a/b": { "items": { "$ref": "#/definitions/c%20d/not" } }, "unused": {} });
    let chained = json!({ "not": { "$ref": "#/$defs/a~1b" }, "$defs": definitions, "definitions": { "c d": { "not": {} } } });
    let mut expected = chained.clone();
    expected["$defs"].as_object_mut().unwrap().remove("unused");
    assert_eq!(compact_value(&chained), expected);

    for unchanged in [
        json!({ "$schema": draft_7, "properties": { "a": { "items": [{}] } } }),
        json!({ "$schema": draft_7, "properties": { "a": { "format": "uri" } } }),
        json!({ "$schema": draft_7, "anyOf": [{ "enum": [{}] }, { "format": "uri" }] }),
        json!({ "$schema": draft_7, "dependencies": { "a": ["b"] } }),
        json!({ "$schema": "http://json-schema.org/draft-04/schema#" }),
        json!({ "not": { "$ref": "#a" }, "$defs": { "x": { "$anchor": "a" } } }),
    ] {
        assert_eq!(compact_value(&unchanged), unchanged);
    }
}

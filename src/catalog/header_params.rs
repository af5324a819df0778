//! Tool parameters annotated with `x-mcp-header`, whose arguments the modern HTTP transport repeats
//! in `Mcp-Param-*` headers.

use http::{HeaderMap, HeaderName};

use super::{
    schema::{edit_subschemas, get_schema_types},
    warning::InvalidTool,
};
use crate::protocol::{ErrorCode, Json, Object, RpcError, Value, header};

const ANNOTATION_KEY: &str = "x-mcp-header";

#[derive(Debug, Clone, PartialEq)]
pub struct HeaderParam {
    header_name: HeaderName,
    /// The property names that lead from `arguments` to the parameter. It is never empty.
    pub path: Vec<String>,
}

impl HeaderParam {
    /// Returns `None` if the argument is absent or has a type that a header cannot carry.
    fn find_argument(&self, params: &Object) -> Result<Option<Json>, RpcError> {
        let mut argument = params.get_json("arguments");
        for property_name in &self.path {
            let Some(object) = argument.and_then(|json| json.value().as_object()) else {
                return Ok(None);
            };
            if let Some(key) = object.find_ambiguous_key(&[property_name]) {
                let code = ErrorCode::INVALID_PARAMS;
                return Err(RpcError::ambiguous_field(code, "params.arguments", &key));
            }
            argument = object.get_json(property_name);
        }
        let is_primitive =
            |value: Value| value.is_string() || value.is_number() || value.as_bool().is_some();
        Ok(argument.filter(|json| is_primitive(json.value())))
    }

    /// Checks that the client's `headers` agree with the argument in `params`.
    pub fn verify_header(&self, params: &Object, headers: &HeaderMap) -> Result<(), RpcError> {
        let Some(argument) = self.find_argument(params)? else {
            if headers.contains_key(&self.header_name) {
                return Err(RpcError::header_mismatch(
                    &self.header_name,
                    "does not match the body",
                ));
            }
            return Ok(());
        };
        header::require_match(headers, &self.header_name, |header_value| {
            let Some(decoded) = header::decode_value(header_value) else { return false };
            let is_number = argument.value().is_number();
            let actual = if is_number { strip_zero_fraction(&decoded) } else { &decoded };
            format_argument(&argument).as_deref() == Some(actual)
        })
    }

    /// Adds the header for the argument in `params`, if there is one.
    pub fn insert_header(&self, params: &Object, headers: &mut HeaderMap) -> Result<(), RpcError> {
        if let Some(text) = self.find_argument(params)?.as_ref().and_then(format_argument) {
            headers.insert(self.header_name.clone(), header::encode_value(&text));
        }
        Ok(())
    }
}

/// Returns the annotated parameters of an input schema, or an error if any annotation is invalid.
pub fn parse_header_params(schema: &Object) -> Result<Vec<HeaderParam>, InvalidTool> {
    let mut header_params = Vec::new();
    let Some((_, annotation_count)) = strip_annotations(schema) else { return Ok(header_params) };
    collect_header_params(schema, &mut Vec::new(), &mut header_params)?;
    if header_params.len() != annotation_count {
        return Err(InvalidTool::HeaderOutsideProperties);
    }
    Ok(header_params)
}

pub fn remove_header_annotations(schema: &Object) -> Object {
    let stripped = strip_annotations(schema).and_then(|(json, _)| json.value().as_object());
    stripped.unwrap_or_else(|| schema.clone())
}

/// Returns the schema without annotations and the number removed, or `None` if its text does not
/// contain the annotation's key.
fn strip_annotations(schema: &Object) -> Option<(Json, usize)> {
    let mut removed_count = 0;
    let stripped =
        edit_subschemas(schema.to_json().value(), r#""x-mcp-header""#, &mut |subschema| {
            removed_count += usize::from(subschema.remove(ANNOTATION_KEY).is_some());
        })?;
    Some((stripped, removed_count))
}

fn collect_header_params(
    schema: &Object,
    path: &mut Vec<String>,
    header_params: &mut Vec<HeaderParam>,
) -> Result<(), InvalidTool> {
    for (name, property) in schema.get_object("properties").unwrap_or_default().iter() {
        let Some(property) = property.as_object() else { continue };
        path.push(name.into_owned());
        if property.contains_key(ANNOTATION_KEY) {
            let header_name = parse_header_name(&property).ok_or(InvalidTool::InvalidHeaderName)?;
            if header_params.iter().any(|param| param.header_name == header_name) {
                return Err(InvalidTool::DuplicateHeader);
            }
            if !has_header_compatible_type(&property) {
                return Err(InvalidTool::UnsupportedHeaderType);
            }
            header_params.push(HeaderParam { header_name, path: path.clone() });
        }
        collect_header_params(&property, path, header_params)?;
        path.pop();
    }
    Ok(())
}

fn parse_header_name(property: &Object) -> Option<HeaderName> {
    let suffix = property.get_str(ANNOTATION_KEY).filter(|suffix| !suffix.is_empty())?;
    format!("{}{suffix}", header::PARAM_PREFIX).parse().ok()
}

/// Whether the property is a string, an integer or a boolean. It may also be nullable.
fn has_header_compatible_type(property: &Object) -> bool {
    let types = get_schema_types(property).unwrap_or_default();
    let is_supported =
        |name: &Value| ["string", "integer", "boolean"].iter().any(|known| name.equals_str(known));
    types.iter().any(is_supported)
        && types.iter().all(|name| is_supported(name) || name.equals_str("null"))
}

fn format_argument(argument: &Json) -> Option<String> {
    if argument.value().is_string() {
        argument.value().as_str().map(Into::into)
    } else {
        Some(strip_zero_fraction(&argument.to_string()).to_owned())
    }
}

/// Converts `42.0` to `42`, which JSON Schema treats as the same integer.
fn strip_zero_fraction(number: &str) -> &str {
    match number.split_once('.') {
        Some((integer, fraction)) if fraction.bytes().all(|digit| digit == b'0') => integer,
        _ => number,
    }
}

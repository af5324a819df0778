//! Builds the CEL variables of a rule's condition: `args`, `caller` and `tool`.

use std::collections::HashMap;

use cel::Value as CelValue;

use super::access::Item;
use crate::{
    auth::Caller,
    config::ReferencedVariables,
    protocol::{Object, Value},
};

/// The JSON values that one rule may convert. Each takes under 100 bytes besides its text.
pub const MAX_VALUES: usize = 1_000_000;

pub enum ArgumentError {
    /// This key is repeated or differs only in case, so a server could read another value than the rule.
    AmbiguousField(String),
    TooLarge,
}

/// Converts only what the condition references, so a large unreferenced argument costs nothing.
pub fn build_variables(
    referenced: &ReferencedVariables,
    caller: &Caller,
    item: &Item<'_>,
    arguments: &Object,
) -> Result<Vec<(&'static str, CelValue)>, ArgumentError> {
    let mut variables = Vec::new();
    if referenced.uses_all_arguments || !referenced.arguments.is_empty() {
        variables.push(("args", convert_arguments(referenced, arguments)?));
    }
    if referenced.uses_caller {
        let fields = [
            ("id", caller.to_string().into()),
            ("kind", caller.kind.name().into()),
            ("name", (&*caller.name).into()),
            ("display_name", caller.display_name.as_deref().unwrap_or(&caller.name).into()),
            ("groups", Vec::from_iter(caller.groups.iter().cloned()).into()),
        ];
        variables.push(("caller", HashMap::<_, CelValue>::from(fields).into()));
    }
    if referenced.uses_tool {
        let fields = [
            ("id", item.identity().into()),
            ("kind", item.kind.display_name().into()),
            ("server", item.server.into()),
            ("name", item.name.into()),
            ("read_only", CelValue::Bool(item.is_read_only)),
        ];
        variables.push(("tool", HashMap::<_, CelValue>::from(fields).into()));
    }
    Ok(variables)
}

fn convert_arguments(
    referenced: &ReferencedVariables,
    arguments: &Object,
) -> Result<CelValue, ArgumentError> {
    reject_ambiguous_keys(arguments, &referenced.arguments)?;
    if referenced.uses_all_arguments {
        reject_ambiguous_keys(arguments, &referenced.nested_fields)?;
    }
    let mut converter =
        Converter { referenced_fields: &referenced.nested_fields, remaining_values: MAX_VALUES };
    converter.convert_fields(arguments, |key| {
        referenced.uses_all_arguments || referenced.arguments.iter().any(|name| name == key)
    })
}

/// Converts JSON to CEL values.
struct Converter<'a> {
    referenced_fields: &'a [String],
    remaining_values: usize,
}

impl Converter<'_> {
    fn convert_value(&mut self, value: Value<'_>) -> Result<CelValue, ArgumentError> {
        if record_limit_hit!(MAX_VALUES, self.remaining_values == 0) {
            return Err(ArgumentError::TooLarge);
        }
        self.remaining_values -= 1;
        if let Some(object) = value.as_object() {
            reject_ambiguous_keys(&object, self.referenced_fields)?;
            return self.convert_fields(&object, |_| true);
        }
        if let Some(elements) = value.as_array() {
            let elements = elements.into_iter().map(|element| self.convert_value(element));
            return Ok(elements.collect::<Result<Vec<_>, _>>()?.into());
        }
        let scalar = if value.is_string() {
            value.as_lossy_str().map(CelValue::from)
        } else {
            (value.as_i64().map(CelValue::Int))
                .or_else(|| value.as_bool().map(CelValue::Bool))
                .or_else(|| value.as_f64().map(CelValue::Float))
        };
        Ok(scalar.unwrap_or(CelValue::Null))
    }

    fn convert_fields(
        &mut self,
        object: &Object,
        is_referenced: impl Fn(&str) -> bool,
    ) -> Result<CelValue, ArgumentError> {
        let mut fields = HashMap::new();
        for (key, value) in object.iter().filter(|(key, _)| is_referenced(key)) {
            fields.insert(key.into_owned(), self.convert_value(value)?);
        }
        Ok(fields.into())
    }
}

fn reject_ambiguous_keys(object: &Object, names: &[String]) -> Result<(), ArgumentError> {
    match object.find_ambiguous_key(names) {
        Some(key) => Err(ArgumentError::AmbiguousField(key)),
        None => Ok(()),
    }
}

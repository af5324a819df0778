//! The OpenTelemetry resource that identifies this process, and access to `OTEL_*` variables.

use opentelemetry::KeyValue;
use opentelemetry_sdk::Resource;

use crate::config::Environment;

/// Reads the variable `name`, in upper case. An empty value counts as unset, as OpenTelemetry
/// specifies.
pub(super) fn get_otel_variable<'a>(environment: &'a Environment, name: &str) -> Option<&'a str> {
    environment.get(&name.to_uppercase()).filter(|value| !value.is_empty())
}

/// The name of this process, as `hostname:pid`.
pub fn node_name() -> String {
    format!("{}:{}", gethostname::gethostname().to_string_lossy(), std::process::id())
}

/// Builds the resource, with defaults for the attributes that `OTEL_*` variables do not set.
pub fn build_resource(environment: &Environment) -> Resource {
    let attributes = get_otel_variable(environment, "OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default();
    let has_attribute = |expected_key: &str| {
        let mut pairs = attributes.split(',').filter_map(|pair| pair.split_once('='));
        pairs.any(|(key, _)| key.trim() == expected_key)
    };
    let mut builder = Resource::builder()
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    // Without an instance id, processes that share a collector overwrite each other's series.
    if !has_attribute("service.instance.id") {
        builder = builder.with_attribute(KeyValue::new("service.instance.id", node_name()));
    }
    if !has_attribute("service.name")
        && get_otel_variable(environment, "OTEL_SERVICE_NAME").is_none()
    {
        builder = builder.with_service_name("trunkline");
    }
    builder.build()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn similar_attribute_keys_do_not_suppress_the_default_service_name() {
        let mut environment = Environment::default();
        let attributes = "service.namespace=shop,peer.service.name=checkout";
        environment.variables.insert("OTEL_RESOURCE_ATTRIBUTES".into(), attributes.into());
        let name = build_resource(&environment).get(&opentelemetry::Key::new("service.name"));
        assert_eq!(name, Some("trunkline".into()));
    }
}

//! One tool: its definition for clients of each era, and the rewrites that its calls need.

use std::sync::OnceLock;

use http::HeaderMap;

use super::{
    app::AppMetadata,
    compact::compact_schema,
    header_params::{HeaderParam, parse_header_params, remove_header_annotations},
    name,
    optional_fields::remove_mistyped_fields,
    schema,
    warning::{DefinitionWarning, InvalidTool},
};
use crate::{
    config::{LockFile, ServerConfig, ToolOverride, short_hash},
    protocol::{Era, ErrorCode, Json, ListKind, Object, Request, RpcError, Value},
    secret::Secret,
};

pub struct Tool {
    /// The name that clients see.
    pub exposed_name: String,
    /// The upstream name, which policy also uses.
    pub name: String,
    /// `name` as a JSON string, so that a call does not serialize it again.
    name_json: Json,
    modern_definition: Json,
    legacy_definition: Json,
    /// The `outputSchema` does not describe an object, so legacy clients get `{"result": …}`.
    wraps_output: bool,
    /// Arguments that the configuration sets on every call. Clients do not see these parameters.
    fixed_arguments: Secret<Vec<(String, Json)>>,
    pub header_params: Vec<HeaderParam>,
    pub app: AppMetadata,
    pub is_read_only: bool,
    /// Present if the gateway handles the call itself, for a server with per-caller logins.
    pub account_action: Option<AccountAction>,
    /// The definition exactly as the server listed it.
    upstream_definition: Object,
    definition_hash: OnceLock<String>,
}

/// What a gateway-provided tool does with the caller's account at a server.
#[derive(Clone, Copy, PartialEq)]
pub enum AccountAction {
    Connect,
    Disconnect,
}

impl Tool {
    /// Repairs `definition` and applies `overrides`. `uses_param_headers` is true for a modern
    /// HTTP server, the only kind that reads `Mcp-Param-*` headers.
    pub(super) fn new(
        prefix: &str,
        name: &str,
        mut definition: Object,
        overrides: ToolOverride,
        uses_param_headers: bool,
    ) -> Result<(Tool, Vec<DefinitionWarning>), InvalidTool> {
        let upstream_definition = definition.clone();
        let mut warnings = remove_mistyped_fields(&mut definition, ListKind::Tool);
        let is_read_only = apply_read_only_override(&mut definition, overrides.is_read_only);
        let exposed_name =
            name::build_exposed_name(prefix, overrides.name.as_deref().unwrap_or(name));
        definition.set("name", Json::string(&exposed_name));
        if let Some(description) = &overrides.description {
            definition.set("description", Json::string(description));
        }

        let mut input_schema = schema::normalize_input_schema(definition.get("inputSchema"))?;
        let header_params = match parse_header_params(&input_schema) {
            Ok(header_params) => header_params,
            Err(error) if uses_param_headers => return Err(error),
            // The server ignores the invalid annotations, but a client would omit the tool.
            Err(_) => {
                input_schema = remove_header_annotations(&input_schema);
                Vec::new()
            }
        };
        for (parameter, _) in overrides.arguments.expose() {
            if !schema::remove_parameter(&mut input_schema, parameter) {
                warnings.push(DefinitionWarning::UnknownFixedArgument(parameter.clone()));
            }
        }
        let input_schema = compact_schema(input_schema);
        definition.set("inputSchema", input_schema.to_json());

        let legacy_input_schema = schema::nest_root_combinators(&input_schema);
        let legacy_output_schema = normalize_output_schema(&mut definition)?;
        let modern_definition = definition.to_json();
        let tool = Tool {
            exposed_name,
            name: name.to_owned(),
            name_json: Json::string(name),
            wraps_output: legacy_output_schema.is_some(),
            app: AppMetadata::from_definition(&definition),
            legacy_definition: replace_schemas(
                definition,
                legacy_input_schema,
                legacy_output_schema,
            )
            .unwrap_or_else(|| modern_definition.clone()),
            modern_definition,
            fixed_arguments: overrides.arguments,
            header_params,
            is_read_only,
            account_action: None,
            upstream_definition,
            definition_hash: OnceLock::new(),
        };
        Ok((tool, warnings))
    }

    /// Creates a tool with an empty definition, for a `name` that no catalog contains.
    pub fn new_unlisted(name: &str) -> Option<Tool> {
        let (tool, _) = Tool::new("", name, Object::new(), ToolOverride::default(), false).ok()?;
        Some(tool)
    }

    pub(super) fn for_account_action(
        server: &ServerConfig,
        action: AccountAction,
        name: &str,
    ) -> Tool {
        let description = match action {
            AccountAction::Connect => format!(
                "Connect the user's own account at {}. Gives a link for the user to open; after that, its tools are listed.",
                server.name
            ),
            AccountAction::Disconnect => format!(
                "Disconnect the user's account at {}, and remove its tools. Only if the user asks.",
                server.name
            ),
        };
        let definition = Object::new()
            .with("description", Json::string(&description))
            .with("inputSchema", Json::from_static(r#"{"type":"object","properties":{}}"#));
        // These tools always have a prefix, because several servers can have them.
        let mut prefix = name::server_prefix(server);
        if prefix.is_empty() {
            prefix = name::to_dns_label(&server.name);
        }
        let (tool, _) = Tool::new(&prefix, name, definition, ToolOverride::default(), false)
            .expect("the constant input schema is valid");
        Tool { account_action: Some(action), ..tool }
    }

    /// The definition that is listed to clients of `era`.
    pub fn definition(&self, era: Era) -> &Json {
        match era {
            Era::Modern => &self.modern_definition,
            Era::Legacy => &self.legacy_definition,
        }
    }

    /// The fields of the modern definition, whose schemas keep their upstream structure.
    pub fn definition_fields(&self) -> Object {
        self.modern_definition.value().as_object().unwrap_or_default()
    }

    /// The hash of the tool's lock file entry.
    pub fn definition_hash(&self) -> &str {
        self.definition_hash
            .get_or_init(|| short_hash(&LockFile::format_entry(&self.upstream_definition)))
    }

    /// Whether `name` is a top-level parameter or a fixed argument.
    pub fn has_parameter(&self, name: &str) -> bool {
        let get_properties =
            || self.definition_fields().get_object("inputSchema")?.get_object("properties");
        self.is_fixed_argument(name)
            || get_properties().is_some_and(|properties| properties.contains_key(name))
    }

    fn is_fixed_argument(&self, name: &str) -> bool {
        self.fixed_arguments.expose().iter().any(|(fixed_name, _)| fixed_name == name)
    }

    /// Converts a client's call to the upstream call. It verifies the `Mcp-Param-*` headers that
    /// were received, then sets the fixed arguments, the upstream name and the headers to send.
    pub fn rewrite_request(&self, request: &mut Request) -> Result<(), RpcError> {
        if let Some(received_headers) = request.param_headers.take() {
            for param in &self.header_params {
                if !self.is_fixed_argument(&param.path[0]) {
                    param.verify_header(&request.params, &received_headers)?;
                }
            }
        }
        self.apply_fixed_arguments(&mut request.params)?;
        request.params.set("name", self.name_json.clone());
        if !self.header_params.is_empty() {
            let mut headers = HeaderMap::new();
            for param in &self.header_params {
                param.insert_header(&request.params, &mut headers)?;
            }
            request.param_headers = Some(Box::new(headers));
        }
        Ok(())
    }

    /// Also checks that `arguments` is an object, even if the tool has no fixed arguments.
    fn apply_fixed_arguments(&self, params: &mut Object) -> Result<(), RpcError> {
        let code = ErrorCode::INVALID_PARAMS;
        let arguments = params.get("arguments").filter(|arguments| !arguments.is_null());
        if arguments.is_some_and(|arguments| !arguments.is_object()) {
            return Err(code.with_message("params.arguments must be an object"));
        }
        let fixed_arguments = self.fixed_arguments.expose();
        if fixed_arguments.is_empty() {
            return Ok(());
        }
        let mut arguments = arguments.and_then(Value::as_object).unwrap_or_default();
        let fixed_names: Vec<&String> = fixed_arguments.iter().map(|(name, _)| name).collect();
        if let Some(key) = arguments.find_ambiguous_key(&fixed_names) {
            return Err(RpcError::ambiguous_field(code, "params.arguments", &key));
        }
        for (name, value) in fixed_arguments {
            arguments.insert(name, value.clone());
        }
        params.set("arguments", arguments.to_json());
        Ok(())
    }

    /// Makes `structuredContent` match the definition that clients of `era` received. Legacy
    /// clients require it to be an object.
    pub fn adapt_result(&self, result: &mut Object, era: Era) {
        if era != Era::Legacy {
            return;
        }
        let Some(content) = result.get("structuredContent") else { return };
        if content.is_null() && !self.wraps_output {
            result.remove("structuredContent");
        } else if self.wraps_output || !content.is_object() {
            let wrapped = Object::new().with("result", content.to_json()).to_json();
            result.set("structuredContent", wrapped);
        }
    }
}

/// Writes `configured` to `readOnlyHint` if it differs, and returns the effective value.
fn apply_read_only_override(definition: &mut Object, configured: Option<bool>) -> bool {
    let mut annotations = definition.get_object("annotations").unwrap_or_default();
    let declared = annotations.is_true("readOnlyHint");
    let is_read_only = configured.unwrap_or(declared);
    if is_read_only != declared {
        annotations.set("readOnlyHint", Json::from(&is_read_only.into()));
        definition.set("annotations", annotations.to_json());
    }
    is_read_only
}

/// Repairs an `outputSchema` of type `object` in place. For any other type, returns the wrapped
/// schema that legacy clients need.
fn normalize_output_schema(definition: &mut Object) -> Result<Option<Json>, InvalidTool> {
    let Some(output_schema) = definition.get_object("outputSchema") else { return Ok(None) };
    if output_schema.get_str("type").as_deref() != Some("object") {
        return Ok(Some(schema::wrap_output_schema(output_schema)));
    }
    let output_schema =
        schema::normalize_object_schema(output_schema).ok_or(InvalidTool::MalformedOutputSchema)?;
    definition.set("outputSchema", compact_schema(output_schema).to_json());
    Ok(None)
}

/// Returns `None` if there is nothing to replace, so that both eras can share one buffer.
fn replace_schemas(
    mut definition: Object,
    input_schema: Option<Json>,
    output_schema: Option<Json>,
) -> Option<Json> {
    if input_schema.is_none() && output_schema.is_none() {
        return None;
    }
    if let Some(schema) = input_schema {
        definition.set("inputSchema", schema);
    }
    if let Some(schema) = output_schema {
        definition.set("outputSchema", schema);
    }
    Some(definition.to_json())
}

//! Validates MCP requests and responds with precomputed bytes.

use std::borrow::Cow;
use std::sync::OnceLock;

use memchr::memmem;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::Result;
use crate::payload::{self, PROGRESS_STEP_COUNT, RESOURCE_URI_PREFIX, Tool, catalog};
use crate::protocol::{self, CALL_ID_PLACEHOLDER, Era};
use crate::workload::TOOL_SERVER_NAME;

/// Only uploads exceed this size. Parsing one would use more CPU than the proxy under test.
const MAX_PARSED_BYTES: usize = 64 * 1024;

pub struct Server {
    pub name: String,
    pub era: Era,
    /// The handshake method of `era`, and its serialized result.
    handshake: (&'static str, String),
    tool_list: String,
    seed: u64,
    /// Each tool's payload is generated on its first call.
    tools: Vec<(Tool, OnceLock<PreparedTool>)>,
    /// The `resources/read` result, split at the call id.
    resource: (String, String),
    templates: String,
}

struct PreparedTool {
    input: String,
    input_json: String,
    result_prefix: String,
    result_suffix: String,
}

/// A response in parts, so that `payload` is never copied.
pub struct Reply<'a> {
    pub method: String,
    pub error: Option<RpcError>,
    /// The progress notifications to send before the response.
    pub progress: Vec<String>,
    prefix: String,
    payload: &'a str,
}

#[derive(Clone, Copy)]
pub enum RpcError {
    MethodNotFound,
    InvalidParams,
}

#[derive(Deserialize)]
struct Request<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: String,
    #[serde(borrow, default)]
    params: Params<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Params<'a> {
    name: &'a str,
    uri: &'a str,
    arguments: Arguments<'a>,
    #[serde(rename = "_meta")]
    meta: Meta<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments<'a> {
    call_id: &'a str,
    #[serde(borrow)]
    text: Cow<'a, str>,
}

#[derive(Default, Deserialize)]
struct Meta<'a> {
    #[serde(borrow, rename = "io.modelcontextprotocol/protocolVersion")]
    version: Option<&'a str>,
    #[serde(borrow, rename = "progressToken")]
    progress_token: Option<&'a RawValue>,
}

impl Server {
    pub fn new(name: &str, era: Era, seed: u64) -> Server {
        let (definitions, tools) = if name == TOOL_SERVER_NAME {
            Tool::ALL.iter().map(|&tool| (tool.build_definition(), (tool, OnceLock::new()))).unzip()
        } else {
            (catalog::generate_tools(seed, name), Vec::new())
        };
        let capabilities = if name == TOOL_SERVER_NAME {
            json!({"tools": {}, "resources": {}})
        } else {
            json!({"tools": {}})
        };
        let (method, handshake) = match era {
            Era::Modern => (
                "server/discover",
                json!({"supportedVersions": [era.version()], "capabilities": capabilities}),
            ),
            Era::Legacy => (
                "initialize",
                json!({
                    "protocolVersion": era.version(),
                    "capabilities": capabilities,
                    "serverInfo": protocol::build_implementation_info(),
                }),
            ),
        };
        let handshake = (method, format_cacheable_result(handshake, era));
        let tool_list = format_cacheable_result(json!({"tools": definitions}), era);
        let resource = format_cacheable_result(payload::generate_resource_result(seed), era);
        let (before, after) = resource
            .split_once(CALL_ID_PLACEHOLDER)
            .expect("every result contains the call id placeholder");
        let template =
            json!({"name": "note", "uriTemplate": format!("{RESOURCE_URI_PREFIX}{{id}}")});
        let templates = format_cacheable_result(json!({"resourceTemplates": [template]}), era);
        let resource = (before.to_owned(), after.to_owned());
        Server {
            name: name.to_owned(),
            era,
            handshake,
            tool_list,
            seed,
            tools,
            resource,
            templates,
        }
    }

    /// Returns the reply to `message`, or `None` for a notification.
    pub fn handle_message(&self, message: &[u8]) -> Result<Option<Reply<'_>>> {
        let stripped_message = self.strip_upload(message);
        let Request { id, method, params } =
            serde_json::from_slice(stripped_message.as_deref().unwrap_or(message))?;
        let Some(id) = id else { return Ok(None) };

        let mut prefix = [r#"{"jsonrpc":"2.0","id":"#, id.get(), ","].concat();
        let has_invalid_version =
            self.era == Era::Modern && params.meta.version != Some(self.era.version());
        let result = match method.as_str() {
            _ if has_invalid_version => Err(RpcError::InvalidParams),
            "tools/call" => self.call_tool(&params, stripped_message.is_some(), &mut prefix),
            "tools/list" => Ok(self.tool_list.as_str()),
            "resources/templates/list" => Ok(self.templates.as_str()),
            "resources/read" => {
                prefix
                    .extend([&self.resource.0, params.uri.trim_start_matches(RESOURCE_URI_PREFIX)]);
                Ok(self.resource.1.as_str())
            }
            "ping" if self.era == Era::Legacy => Ok(r#""result":{}"#),
            method if method == self.handshake.0 => Ok(self.handshake.1.as_str()),
            _ => Err(RpcError::MethodNotFound),
        };
        let payload = result.unwrap_or_else(|error| error.as_json_field());
        let format_notification = |progress_token: &RawValue, step| {
            format!(
                r#"{{"jsonrpc":"2.0","method":"notifications/progress","params":{{"progressToken":{progress_token},"progress":{step},"total":{PROGRESS_STEP_COUNT}}}}}"#
            )
        };
        let steps = params.meta.progress_token.iter().flat_map(|progress_token| {
            (1..=PROGRESS_STEP_COUNT).map(|step| format_notification(progress_token, step))
        });
        Ok(Some(Reply { method, error: result.err(), progress: steps.collect(), prefix, payload }))
    }

    /// Appends the result up to and including the call id to `prefix`, and returns the remainder.
    fn call_tool(
        &self,
        params: &Params<'_>,
        is_upload_stripped: bool,
        prefix: &mut String,
    ) -> std::result::Result<&str, RpcError> {
        let tool = self.get_prepared_tool(params.name).ok_or(RpcError::InvalidParams)?;
        if params.arguments.text != if is_upload_stripped { "" } else { &tool.input } {
            return Err(RpcError::InvalidParams);
        }
        prefix.extend([&tool.result_prefix, params.arguments.call_id]);
        Ok(&tool.result_suffix)
    }

    /// Returns `message` with an empty `text` argument, if that argument is exactly the expected
    /// upload.
    fn strip_upload(&self, message: &[u8]) -> Option<Vec<u8>> {
        if message.len() <= MAX_PARSED_BYTES {
            return None;
        }
        let tool = if message.len() < 2 << 20 { Tool::Upload } else { Tool::LargeUpload };
        let text = self.get_prepared_tool(tool.name())?.input_json.as_bytes();
        let (before, rest) = message.split_at(memmem::find(message, &text[..32])?);
        Some([before, br#""""#, rest.strip_prefix(text)?].concat())
    }

    fn get_prepared_tool(&self, name: &str) -> Option<&PreparedTool> {
        let (tool, prepared) = self.tools.iter().find(|(tool, _)| tool.name() == name)?;
        Some(prepared.get_or_init(|| PreparedTool::new(*tool, self.era, self.seed)))
    }
}

impl PreparedTool {
    fn new(tool: Tool, era: Era, seed: u64) -> PreparedTool {
        let input = tool.generate_input(seed);
        let result = format_result(tool.generate_result(seed), era);
        let (before, after) = result
            .split_once(CALL_ID_PLACEHOLDER)
            .expect("every result contains the call id placeholder");
        PreparedTool {
            input_json: json!(input).to_string(),
            input,
            result_prefix: before.to_owned(),
            result_suffix: after.to_owned(),
        }
    }
}

impl Reply<'_> {
    pub fn parts(&self) -> [&str; 3] {
        [&self.prefix, self.payload, "}"]
    }
}

impl RpcError {
    fn as_json_field(self) -> &'static str {
        match self {
            RpcError::MethodNotFound => r#""error":{"code":-32601,"message":"Method not found"}"#,
            RpcError::InvalidParams => {
                r#""error":{"code":-32602,"message":"Params differ from the client's request"}"#
            }
        }
    }
}

fn format_cacheable_result(mut result: Value, era: Era) -> String {
    if era == Era::Modern {
        result["ttlMs"] = 3_600_000.into();
        result["cacheScope"] = "public".into();
    }
    format_result(result, era)
}

fn format_result(mut result: Value, era: Era) -> String {
    if era == Era::Modern {
        result["resultType"] = "complete".into();
        result["_meta"] =
            json!({"io.modelcontextprotocol/serverInfo": protocol::build_implementation_info()});
    }
    format!(r#""result":{result}"#)
}

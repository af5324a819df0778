//! The sample server's tools: `echo`, `add`, `time` and `wait`.

use std::{
    sync::mpsc::{Receiver, RecvTimeoutError},
    time::{Duration, SystemTime},
};

use serde_json::json;

use crate::protocol::{ErrorCode, Json, Object, Reply, RpcError, Value};

const MAX_WAIT_SECONDS: i64 = 60;

/// It is reported as a tool error, so that the model can correct its call.
#[derive(Debug, thiserror::Error)]
enum InvalidArgument {
    #[error("`text` must be a string")]
    Text,
    #[error("`a` and `b` must be numbers")]
    Operands,
    #[error("`seconds` must be a whole number from 0 to {MAX_WAIT_SECONDS}")]
    Seconds,
}

/// Returns the `tools` array of `tools/list`.
pub fn list_tools() -> Json {
    let number = json!({ "type": "number" });
    let text = json!({ "type": "string" });
    let seconds = json!({ "type": "integer", "minimum": 0, "maximum": MAX_WAIT_SECONDS });
    Json::from(&json!([
        define_tool("echo", "Return the text that it is given.", json!({ "text": text })),
        define_tool("add", "Add two numbers.", json!({ "a": number, "b": number })),
        define_tool("time", "Tell the current time in UTC.", json!({})),
        define_tool(
            "wait",
            "Wait for some seconds, and report progress.",
            json!({ "seconds": seconds })
        ),
    ]))
}

/// Defines a read-only tool whose parameters are all required.
fn define_tool(name: &str, description: &str, properties: serde_json::Value) -> serde_json::Value {
    let required: Vec<&String> =
        properties.as_object().into_iter().flat_map(|map| map.keys()).collect();
    json!({
        "name": name,
        "description": description,
        "inputSchema": { "type": "object", "properties": properties, "required": required },
        "annotations": { "readOnlyHint": true, "openWorldHint": false },
    })
}

/// `cancellation` disconnects when the call is cancelled. `report_progress` receives the current
/// progress and the total.
pub fn call_tool(
    params: &Object,
    cancellation: &Receiver<()>,
    report_progress: impl Fn(i64, i64),
) -> Result<Reply, RpcError> {
    let arguments = params.get_object("arguments").unwrap_or_default();
    let output = match &*params.get_str("name").unwrap_or_default() {
        "echo" => echo_text(&arguments),
        "add" => add_numbers(&arguments).ok_or(InvalidArgument::Operands),
        "time" => Ok(format_current_time()),
        "wait" => wait_seconds(&arguments, cancellation, report_progress),
        name => return Err(ErrorCode::INVALID_PARAMS.with_message(format!("Unknown tool: {name}"))),
    };
    Ok(match output {
        Ok(text) => {
            let block = Object::new().with("type", Json::string("text")).with("text", text);
            Reply::Result(Object::new().with("content", Json::array([&block.to_json()])))
        }
        Err(error) => Reply::tool_error(&error.to_string()),
    })
}

fn echo_text(arguments: &Object) -> Result<Json, InvalidArgument> {
    arguments.get_json("text").filter(|text| text.value().is_string()).ok_or(InvalidArgument::Text)
}

/// Adds exactly if both operands and the sum fit in an `i128`, and as `f64` otherwise.
fn add_numbers(arguments: &Object) -> Option<Json> {
    let left = arguments.get_json("a")?.to_string();
    let right = arguments.get_json("b")?.to_string();
    let add_integers = || left.parse::<i128>().ok()?.checked_add(right.parse().ok()?);
    let sum = match add_integers() {
        Some(sum) => sum.to_string(),
        None => (left.parse::<f64>().ok()? + right.parse::<f64>().ok()?).to_string(),
    };
    Some(Json::string(&sum))
}

fn format_current_time() -> Json {
    Json::string(&humantime::format_rfc3339_seconds(SystemTime::now()).to_string())
}

fn wait_seconds(
    arguments: &Object,
    cancellation: &Receiver<()>,
    report_progress: impl Fn(i64, i64),
) -> Result<Json, InvalidArgument> {
    let seconds = arguments
        .get("seconds")
        .and_then(Value::as_i64)
        .filter(|seconds| (0..=MAX_WAIT_SECONDS).contains(seconds))
        .ok_or(InvalidArgument::Seconds)?;
    for elapsed_seconds in 1..=seconds {
        if cancellation.recv_timeout(Duration::from_secs(1)) != Err(RecvTimeoutError::Timeout) {
            break;
        }
        report_progress(elapsed_seconds, seconds);
    }
    Ok(Json::string(&format!("Waited {seconds} s.")))
}

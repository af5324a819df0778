//! Compares a parsed result with the result that the mock servers sent.

use std::collections::HashMap;

use serde_json::Value;

use crate::Result;
use crate::payload::{self, Tool, catalog};
use crate::protocol::{CALL_ID_PLACEHOLDER, Era};
use crate::trial::Trial;
use crate::workload::Operation;

pub struct ExpectedResult {
    era: Era,
    payload: Payload,
}

/// The required content of a result. A proxy may add fields to an object and tools to a list.
enum Payload {
    /// The result as JSON that still contains [`CALL_ID_PLACEHOLDER`].
    Fields(String),
    Tools(Vec<Value>),
    /// The tool that a search must find.
    SearchHit(String),
}

impl ExpectedResult {
    pub fn new(trial: Trial, seed: u64) -> ExpectedResult {
        let list_exposed_tools = |server: String| {
            catalog::generate_tools(seed, &server).into_iter().map(move |mut tool| {
                let name = tool["name"].as_str().unwrap_or_default();
                tool["name"] = trial.proxy.get_exposed_name(&server, name).into();
                tool
            })
        };
        let payload = match trial.workload.operation {
            Operation::Call(tool) => Payload::Fields(tool.generate_result(seed).to_string()),
            Operation::Progress | Operation::IndirectCall | Operation::Script => {
                Payload::Fields(Tool::Small.generate_result(seed).to_string())
            }
            Operation::Read => Payload::Fields(payload::generate_resource_result(seed).to_string()),
            Operation::List => Payload::Tools(
                Operation::List
                    .list_server_names()
                    .into_iter()
                    .flat_map(list_exposed_tools)
                    .collect(),
            ),
            Operation::Search(_) => {
                let (_, server, tool) = catalog::generate_search_case(seed);
                Payload::SearchHit(trial.proxy.get_exposed_name(&server, &tool))
            }
        };
        ExpectedResult { era: trial.workload.client_era, payload }
    }

    pub fn check_result(&self, result: &Value, call_id: &str) -> Result<()> {
        if result["isError"] == true {
            return Err("`isError` is true".into());
        }
        if self.era == Era::Modern && result["resultType"] != "complete" {
            return Err("`resultType` is not \"complete\"".into());
        }
        match &self.payload {
            Payload::Fields(fields) => check_fields(
                result,
                &serde_json::from_str(&fields.replace(CALL_ID_PLACEHOLDER, call_id))?,
            ),
            Payload::Tools(tools) => check_tools(result, tools),
            Payload::SearchHit(name) => {
                let mut lines = result["content"][0]["text"].as_str().unwrap_or_default().lines();
                match lines.any(|line| line.split('(').next() == Some(name)) {
                    true => Ok(()),
                    false => Err(format!("the search results do not include {name}").into()),
                }
            }
        }
    }
}

fn check_tools(result: &Value, expected: &[Value]) -> Result<()> {
    let listed = result["tools"].as_array().ok_or("`tools` is not an array")?;
    let by_name: HashMap<_, _> = listed.iter().map(|tool| (&tool["name"], tool)).collect();
    if by_name.len() < listed.len() {
        return Err("a tool is listed twice".into());
    }
    expected.iter().try_for_each(|tool| {
        let name = &tool["name"];
        let listed = by_name.get(name).ok_or_else(|| format!("{name} is missing"))?;
        check_fields(listed, tool).map_err(|reason| format!("{name}: {reason}").into())
    })
}

fn check_fields(actual: &Value, expected: &Value) -> Result<()> {
    let mut fields = expected.as_object().into_iter().flatten();
    match fields.find(|&(key, value)| actual.get(key) != Some(value)) {
        Some((key, _)) => Err(format!("field `{key}` differs from the server's result").into()),
        None => Ok(()),
    }
}

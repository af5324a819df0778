//! Serves one recorded catalog over stdio.

use std::io;
use std::path::Path;

use serde_json::{Value, json};

use crate::Result;
use crate::data::{self, Server};

pub fn serve(file: &Path) -> Result<()> {
    let Server { server, info, instructions, tools } = data::read_json(file)?;
    let handshake_result = json!({
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": info.unwrap_or_else(|| json!({"name": server, "version": "1.0.0"})),
        "instructions": instructions.unwrap_or_default(),
    });
    for line in io::stdin().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        let Some(id) = request.get("id") else { continue };
        let (key, value) = match request["method"].as_str() {
            Some("initialize") => ("result", handshake_result.clone()),
            Some("tools/list") => ("result", json!({"tools": tools})),
            _ => ("error", json!({"code": -32601, "message": "Method not found"})),
        };
        println!("{}", json!({"jsonrpc": "2.0", "id": id, key: value}));
    }
    Ok(())
}

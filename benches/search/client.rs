//! Starts a gateway with recorded servers as upstreams, and acts as its stdio client.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::Result;
use crate::data::Server;

pub struct Client {
    binary: PathBuf,
    gateway: Child,
    replies: BufReader<ChildStdout>,
    home_directory: TempDir,
}

impl Client {
    /// `discovery_config` is the body of the `[discovery]` table.
    pub fn start(binary: &Path, servers: &[Server], discovery_config: &str) -> Result<Client> {
        let (binary, home_directory) = (binary.canonicalize()?, tempfile::tempdir()?);
        let mut config = format!("[discovery]\n{discovery_config}\n");
        for (index, server) in servers.iter().enumerate() {
            let file = home_directory.path().join(format!("{index}.json"));
            fs::write(&file, serde_json::to_vec(server)?)?;
            // JSON strings and arrays of strings are valid TOML.
            let (name, executable) = (json!(server.server), json!(std::env::current_exe()?));
            let arguments = json!(["replay", file]);
            config += &format!("[servers.{name}]\ncommand = {executable}\nargs = {arguments}\n");
        }
        fs::write(home_directory.path().join("gateway.toml"), config)?;
        let mut command = build_command(&binary, home_directory.path(), &["stdio"]);
        let mut gateway = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let replies = BufReader::new(gateway.stdout.take().ok_or("stdout is not piped")?);
        Ok(Client { binary, gateway, replies, home_directory })
    }

    /// Returns a map from each `server/tool` identity to its exposed name.
    pub fn fetch_exposed_names(&self) -> Result<HashMap<String, String>> {
        let output = build_command(&self.binary, self.home_directory.path(), &["tools", "--json"])
            .output()?;
        let identities = serde_json::from_slice::<Value>(&output.stdout)?["identities"].take();
        let identities: HashMap<String, String> = serde_json::from_value(identities)?;
        Ok(identities.into_iter().map(|(name, identity)| (identity, name)).collect())
    }

    pub fn list_tools(&mut self) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.send_request("tools/list", json!({}))?["tools"].take())?)
    }

    pub fn fetch_instructions(&mut self) -> Result<String> {
        let handshake_result = self.send_request("server/discover", json!({}))?;
        Ok(handshake_result["instructions"].as_str().unwrap_or_default().to_owned())
    }

    pub fn search_tools(&mut self, query: &str) -> Result<String> {
        let call = json!({"name": "search_tools", "arguments": {"query": query}});
        let result = self.send_request("tools/call", call)?;
        let text = result["content"][0]["text"].as_str().filter(|_| result["isError"] != true);
        Ok(text.ok_or_else(|| format!("a search failed: {result}"))?.to_owned())
    }

    fn send_request(&mut self, method: &str, mut params: Value) -> Result<Value> {
        params["_meta"] = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
        });
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let stdin = self.gateway.stdin.as_mut().ok_or("stdin is not piped")?;
        stdin.write_all(format!("{request}\n").as_bytes())?;
        let mut line = String::new();
        self.replies.read_line(&mut line)?;
        let result = serde_json::from_str::<Value>(&line)?.get_mut("result").map(Value::take);
        Ok(result.ok_or_else(|| format!("{method} failed: {line}"))?)
    }
}

impl Drop for Client {
    /// `wait` closes the gateway's stdin, which makes the gateway exit.
    fn drop(&mut self) {
        let _ = self.gateway.wait();
    }
}

fn build_command(binary: &Path, home_directory: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(binary);
    command.args(arguments).args(["--config", "gateway.toml", "--state-dir", "state"]);
    command
        .env_clear()
        .env("HOME", home_directory)
        .env("TRUNKLINE_LOG", "error")
        .current_dir(home_directory);
    command
}

//! An MCP client for either era and either transport.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Write},
    net::{Shutdown, TcpStream},
    process::ChildStdin,
    sync::{Arc, mpsc},
};

use super::{Era, Gateway, Message, TestEnvironment, Transport, Value, expect_message, http, json};

pub struct TestClient {
    pub gateway: Arc<Gateway>,
    pub era: Era,
    pub session_id: String,
    pub stdin: Option<ChildStdin>,
    /// The value of the `Authorization` header. An empty value omits the header.
    pub authorization: String,
    pub path: String,
    pub capabilities: Value,
    /// The connection of each recent HTTP request, by request id.
    connections: HashMap<u64, TcpStream>,
    inbox: (mpsc::Sender<Message>, mpsc::Receiver<Message>),
    last_id: u64,
}

impl TestClient {
    /// Starts a gateway and connects to it.
    pub fn start(env: &TestEnvironment, client_transport: Transport, era: Era) -> TestClient {
        let gateway = match client_transport {
            Transport::Http => env.start_gateway(),
            Transport::Stdio => Arc::new(Gateway::spawn(&mut env.build_command(&["stdio"]))),
        };
        TestClient::connect(
            &gateway,
            client_transport,
            era,
            json!({ "elicitation": { "form": {}, "url": {} }, "sampling": {}, "roots": {} }),
        )
    }

    /// Connects to `path` with the API key `name` (see [`super::api_key_toml`]), or anonymously if
    /// `name` is empty.
    pub fn connect_as(gateway: &Arc<Gateway>, era: Era, name: &str, path: &str) -> TestClient {
        let capabilities = json!({ "elicitation": {}, "roots": {}, "extensions": { "io.modelcontextprotocol/tasks": {} } });
        let mut client = TestClient::new(gateway, era, capabilities);
        client.authorization =
            if name.is_empty() { String::new() } else { format!("Bearer key-of-{name}") };
        client.path = path.into();
        if era == Era::Legacy {
            client.initialize("2025-11-25");
        }
        client
    }

    fn new(gateway: &Arc<Gateway>, era: Era, capabilities: Value) -> TestClient {
        TestClient {
            authorization: String::new(),
            path: "/mcp".into(),
            gateway: gateway.clone(),
            era,
            session_id: String::new(),
            stdin: None,
            capabilities,
            connections: HashMap::new(),
            inbox: mpsc::channel(),
            last_id: 0,
        }
    }

    pub fn connect(
        gateway: &Arc<Gateway>,
        client_transport: Transport,
        era: Era,
        capabilities: Value,
    ) -> TestClient {
        let mut client = TestClient::new(gateway, era, capabilities);
        if client_transport == Transport::Stdio {
            let mut child = gateway.child.lock().unwrap();
            client.stdin = child.stdin.take();
            let lines = BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok);
            client.forward_to_inbox(lines.map(|line| Message::new(&line)));
        }
        if era == Era::Legacy {
            client.initialize("2025-11-25");
        }
        client
    }

    pub fn initialize(&mut self, version: &str) {
        let params = json!({
            "protocolVersion": version,
            "capabilities": self.capabilities,
            "clientInfo": { "name": "test", "version": "1" },
        });
        if self.stdin.is_some() {
            self.request("initialize", params);
        } else {
            let body =
                json!({ "jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params });
            let response = self.send_http("POST", &body.to_string());
            self.session_id = response.head.header("mcp-session-id").unwrap().into();
        }
        self.send_notification("notifications/initialized", json!({}));
    }

    /// Sends an HTTP request with the client's credential and session id, and waits for the
    /// response head.
    pub fn send_http(&self, method: &str, body: &str) -> http::Response {
        let headers =
            [("authorization", &*self.authorization), ("mcp-session-id", &*self.session_id)];
        http::request(&self.gateway.address(), &format!("{method} {}", self.path), &headers, body)
    }

    fn forward_to_inbox(&self, messages: impl Iterator<Item = Message> + Send + 'static) {
        let inbox = self.inbox.0.clone();
        std::thread::spawn(move || {
            for message in messages {
                let _ = inbox.send(message);
            }
        });
    }

    /// Sends `raw` as one message, without validation. Over HTTP, derives the MCP headers from
    /// `raw` and returns the connection.
    pub fn write_message(&mut self, raw: &str) -> Option<TcpStream> {
        if let Some(stdin) = &mut self.stdin {
            stdin.write_all(format!("{}\n", raw.replace('\n', " ")).as_bytes()).unwrap();
            return None;
        }
        let message = Message::new(raw);
        let name =
            ["name", "uri", "taskId"].iter().find_map(|field| message["params"][field].as_str());
        let mut headers = match self.era {
            Era::Legacy => vec![("mcp-session-id", &*self.session_id)],
            Era::Modern => vec![
                ("mcp-protocol-version", "2026-07-28"),
                ("mcp-method", message["method"].as_str().unwrap_or_default()),
                ("mcp-name", name.unwrap_or_default()),
            ],
        };
        headers.push(("authorization", &self.authorization));
        let stream = http::send_request(
            &self.gateway.address(),
            &format!("POST {}", self.path),
            &headers,
            raw,
        );
        let reader = stream.try_clone().unwrap();
        self.forward_to_inbox(std::iter::once(reader).filter_map(http::Response::read).flatten());
        Some(stream)
    }

    /// Sends a request and returns its id. `params` and `meta` are raw JSON fields without the
    /// enclosing braces.
    pub fn send_raw_request(&mut self, method: &str, params: &str, meta: &str) -> u64 {
        let modern_meta = format!(
            r#""io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}"#,
            self.capabilities
        );
        let join = |parts: [&str; 2]| {
            Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(",")
        };
        let meta = join([meta, if self.era == Era::Modern { &modern_meta } else { "" }]);
        let params = join([params, &format!(r#""_meta":{{{meta}}}"#)]);
        self.last_id += 1;
        let id = self.last_id;
        let stream = self.write_message(&format!(
            r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{{{params}}}}}"#
        ));
        self.connections.retain(|older_id, _| id - older_id < 100);
        self.connections.extend(stream.map(|stream| (id, stream)));
        id
    }

    pub fn send_request(&mut self, method: &str, mut params: Value) -> u64 {
        let meta = params.as_object_mut().unwrap().remove("_meta").unwrap_or(json!({}));
        let serialize_fields =
            |object: Value| object.to_string().strip_suffix('}').unwrap()[1..].to_owned();
        self.send_raw_request(method, &serialize_fields(params), &serialize_fields(meta))
    }

    pub fn send_notification(&mut self, method: &str, params: Value) {
        self.write_message(
            &json!({ "jsonrpc": "2.0", "method": method, "params": params }).to_string(),
        );
    }

    #[track_caller]
    pub fn next_message(&self) -> Message {
        expect_message(&self.inbox.1)
    }

    /// Sends a request and asserts that the next message is its reply.
    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Message {
        let id = self.send_request(method, params);
        let reply = self.next_message();
        assert_eq!(reply["id"], id, "{:.2000}", reply.raw);
        reply
    }

    /// Sends a `tools/call` with the progress token `"p"` and returns its id without waiting.
    pub fn start_call(&mut self, tool: &str) -> u64 {
        self.send_request("tools/call", json!({ "name": tool, "_meta": { "progressToken": "p" } }))
    }

    #[track_caller]
    pub fn call_tool(&mut self, tool: &str, arguments: Value) -> Message {
        self.request("tools/call", json!({ "name": tool, "arguments": arguments }))
    }

    /// Calls the `echo` tool of the mock named `server` and asserts that the arguments come back.
    #[track_caller]
    pub fn assert_echo_works(&mut self, server: &str) {
        let arguments = json!({ "call": self.last_id });
        assert_eq!(
            self.call_tool(&format!("{server}__echo"), arguments.clone()).text(),
            arguments.to_string()
        );
    }

    /// Sends the list request `method` and returns `field` of each item.
    pub fn list_field(&mut self, method: &str, field: &str) -> Vec<String> {
        let list = self.request(method, json!({}));
        let items = list["result"].as_object().unwrap().values().find_map(Value::as_array).unwrap();
        items.iter().map(|item| item[field].as_str().unwrap().to_owned()).collect()
    }

    #[track_caller]
    pub fn read_resource(&mut self, uri: &str) -> Message {
        self.request("resources/read", json!({ "uri": uri }))
    }

    /// Sends `result` as the response to a legacy server-to-client `request`.
    pub fn send_response(&mut self, request: &Value, result: &Value) {
        self.write_message(
            &json!({ "jsonrpc": "2.0", "id": request["id"], "result": result }).to_string(),
        );
    }

    pub fn list_tool_names(&mut self) -> Vec<String> {
        self.list_field("tools/list", "name")
    }

    pub fn close_connection(&mut self, id: u64) {
        self.connections[&id].shutdown(Shutdown::Both).unwrap();
    }

    pub fn cancel_request(&mut self, id: u64) {
        match (self.era, &self.stdin) {
            (Era::Modern, None) => self.close_connection(id),
            _ => self.send_notification(
                "notifications/cancelled",
                json!({ "requestId": id, "reason": "enough" }),
            ),
        }
    }

    /// Subscribes to notifications with the mechanism of the client's era and transport.
    pub fn listen_for_notifications(&mut self, filter: Value) {
        match (self.era, &self.stdin) {
            (Era::Modern, _) => {
                let id =
                    self.send_request("subscriptions/listen", json!({ "notifications": filter }));
                let acknowledgement = self.next_message();
                assert_eq!(
                    acknowledgement["params"]["notifications"], filter,
                    "{}",
                    acknowledgement.raw
                );
                assert_eq!(
                    acknowledgement["params"]["_meta"]["io.modelcontextprotocol/subscriptionId"],
                    id
                );
            }
            (Era::Legacy, None) => {
                self.forward_to_inbox(self.send_http("GET", ""));
            }
            (Era::Legacy, Some(_)) => {}
        }
    }
}

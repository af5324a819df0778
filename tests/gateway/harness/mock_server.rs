//! A mock MCP server that answers the handshake, list requests and the `echo` tool, and passes
//! every other message to the test.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Write},
    net::{Shutdown, TcpStream},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
};

use super::{Era, Message, Transport, Value, expect_message, http, json, stdio_bridge, wait_until};

pub struct MockServer {
    pub transport: Transport,
    pub era: Era,
    pub address: String,
    state: Arc<MockState>,
    inbox: Mutex<mpsc::Receiver<IncomingMessage>>,
}

type Handler = Arc<dyn Fn(&IncomingMessage) + Send + Sync>;

struct MockState {
    era: Era,
    handlers: Mutex<HashMap<String, Handler>>,
    capabilities: Mutex<Value>,
    /// The method of each message received, `ANSWER` for each response, and `START` and `EXIT` for
    /// each stdio process.
    history: Mutex<Vec<String>>,
    /// The stream that carries notifications outside any call.
    notification_stream: Mutex<Option<IncomingMessage>>,
    unhandled: mpsc::Sender<IncomingMessage>,
}

/// A received message and the connection to reply on. An HTTP request without a body has its HTTP
/// method as `method`. When the gateway closes the connection of an unanswered call, the test
/// receives a message with the method `CLOSED`.
#[derive(Clone)]
pub struct IncomingMessage {
    pub message: Message,
    pub head: Option<http::Head>,
    stream: Arc<Mutex<TcpStream>>,
    is_streaming: Arc<AtomicBool>,
    is_answered: Arc<AtomicBool>,
}

impl MockServer {
    pub fn new(transport: Transport, era: Era) -> MockServer {
        let (unhandled, inbox) = mpsc::channel();
        let capabilities = Mutex::new(json!({ "tools": { "listChanged": true } }));
        let state = Arc::new(MockState {
            era,
            handlers: Mutex::default(),
            capabilities,
            history: Mutex::default(),
            notification_stream: Mutex::default(),
            unhandled,
        });
        let shared_state = state.clone();
        let address = http::spawn_listener(move |stream| match transport {
            Transport::Stdio => shared_state.serve_stdio(stream),
            Transport::Http => shared_state.serve_http(stream),
        });
        let mock = MockServer { transport, era, address, state, inbox: Mutex::new(inbox) };
        mock.set_tools(&["echo", "work"]);
        mock
    }

    /// Returns the `[servers.NAME]` table for this server. A test can append more keys.
    pub fn config_toml(&self, name: &str) -> String {
        match self.transport {
            Transport::Stdio => {
                format!("[servers.{name}]\n{}", stdio_bridge::command_toml(&self.address))
            }
            Transport::Http => format!("[servers.{name}]\nurl = 'http://{}/mcp'\n", self.address),
        }
    }

    /// Handles every message with `method`, in place of the default behaviour.
    pub fn set_handler(
        &self,
        method: &str,
        handler: impl Fn(&IncomingMessage) + Send + Sync + 'static,
    ) {
        self.state.handlers.lock().unwrap().insert(method.into(), Arc::new(handler));
    }

    /// Answers every request for `method` with `result`.
    pub fn stub_method(&self, method: &str, result: Value) {
        self.set_handler(method, move |request| request.reply_with_result(&result));
    }

    pub fn set_tools(&self, tools: &[&str]) {
        let tool = |name| json!({ "name": name, "inputSchema": { "type": "object" } });
        self.stub_method(
            "tools/list",
            json!({ "tools": tools.iter().map(tool).collect::<Value>() }),
        );
    }

    /// Declares the prompts and resources capabilities and lists `prompts` and `uris`. A URI that
    /// contains a variable is listed as a template.
    pub fn set_prompts_and_resources(&self, prompts: &[&str], uris: &[&str]) {
        let mut capabilities = self.state.capabilities.lock().unwrap();
        capabilities["prompts"] = json!({ "listChanged": true });
        capabilities["resources"] = json!({ "listChanged": true, "subscribe": true });
        let list = |names: &[&str], key: &str, is_template: bool| -> Value {
            let names = names.iter().filter(|name| name.contains('{') == is_template);
            names.map(|name| json!({ "name": name, key: name })).collect()
        };
        self.stub_method("prompts/list", json!({ "prompts": list(prompts, "name", false) }));
        self.stub_method("resources/list", json!({ "resources": list(uris, "uri", false) }));
        self.stub_method(
            "resources/templates/list",
            json!({ "resourceTemplates": list(uris, "uriTemplate", true) }),
        );
    }

    /// Answers every `resources/read` with the text `"{name} {uri}"`.
    pub fn stub_resource_reads(&self, name: &'static str) {
        self.set_handler("resources/read", move |read| {
            let uri = read["params"]["uri"].as_str().unwrap();
            read.reply_with_result(
                &json!({ "contents": [{ "uri": uri, "text": format!("{name} {uri}") }] }),
            );
        });
    }

    /// Waits for the next message that no handler consumed.
    #[track_caller]
    pub fn next_message(&self) -> IncomingMessage {
        expect_message(&self.inbox.lock().unwrap())
    }

    /// Counts the received messages with `method`. `START` and `EXIT` count stdio processes, and
    /// `ANSWER` counts responses.
    pub fn count_received(&self, method: &str) -> usize {
        self.state.history.lock().unwrap().iter().filter(|received| *received == method).count()
    }

    /// Sends a notification outside any call.
    pub fn send_notification(&self, method: &str, mut params: Value) {
        wait_until(|| self.state.notification_stream.lock().unwrap().is_some());
        let notification_stream = self.state.notification_stream.lock().unwrap().clone().unwrap();
        if self.era == Era::Modern {
            params["_meta"] =
                json!({ "io.modelcontextprotocol/subscriptionId": notification_stream["id"] });
        }
        notification_stream.send_notification(method, params);
    }

    /// Waits until the gateway cancels `call` with the mechanism of the server's era and transport.
    #[track_caller]
    pub fn expect_cancellation(&self, call: &IncomingMessage) {
        let cancels_by_closing = (self.transport, self.era) == (Transport::Http, Era::Modern);
        let notification = std::iter::repeat_with(|| self.next_message())
            .find(|message| cancels_by_closing || message["method"] != "CLOSED");
        let notification = notification.unwrap();
        assert_eq!(
            notification["method"],
            if cancels_by_closing { "CLOSED" } else { "notifications/cancelled" }
        );
        assert_eq!(notification["params"]["requestId"], call["id"]);
    }
}

impl MockState {
    fn serve_stdio(&self, stream: TcpStream) {
        self.history.lock().unwrap().push("START".into());
        let lines = BufReader::new(stream.try_clone().unwrap()).lines();
        let stream = Arc::new(Mutex::new(stream));
        for line in lines.map_while(Result::ok) {
            self.handle_message(IncomingMessage::new(&line, None, &stream));
        }
        self.history.lock().unwrap().push("EXIT".into());
    }

    fn serve_http(&self, stream: TcpStream) {
        let mut reader = BufReader::new(stream.try_clone().unwrap());
        let stream = Arc::new(Mutex::new(stream));
        let mut last = None;
        while let Some(head) = http::Head::read(&mut reader) {
            let mut text =
                String::from_utf8(head.read_body(&mut reader).unwrap_or_default()).unwrap();
            if text.is_empty() {
                text = json!({ "method": head.start_line.split(' ').next() }).to_string();
            }
            let incoming = IncomingMessage::new(&text, Some(head), &stream);
            if incoming["jsonrpc"].is_string()
                && (incoming["id"].is_null() || incoming["method"].is_null())
            {
                incoming.reply_with_status("202 Accepted", "", "");
            }
            last = Some(incoming.clone());
            self.handle_message(incoming);
        }
        if let Some(call) = last.filter(|last| {
            last["method"] == "tools/call" && !last.is_answered.load(Ordering::SeqCst)
        }) {
            let closed = json!({ "method": "CLOSED", "params": { "requestId": call["id"] } });
            self.handle_message(IncomingMessage::new(&closed.to_string(), None, &stream));
        }
    }

    fn handle_message(&self, incoming: IncomingMessage) {
        let method = incoming["method"].as_str().unwrap_or("ANSWER").to_owned();
        self.history.lock().unwrap().push(method.clone());
        let handler = self.handlers.lock().unwrap().get(&method).cloned();
        let capabilities = self.capabilities.lock().unwrap().clone();
        let requested = &incoming["params"]["notifications"];
        let is_subscription =
            requested["resourceSubscriptions"].is_array() || requested["taskIds"].is_array();
        match (handler, &*method, self.era) {
            (Some(handler), ..) => handler(&incoming),
            (_, "server/discover", Era::Modern) => {
                incoming.reply_with_result(
                    &json!({ "supportedVersions": ["2026-07-28"], "capabilities": capabilities }),
                );
            }
            (_, "server/discover", Era::Legacy) => {
                incoming.reply_with_error(-32601, "Method not found")
            }
            (_, "initialize", Era::Modern) => {
                incoming.reply_with_error(-32022, "Unsupported protocol version")
            }
            (_, "initialize", Era::Legacy) => {
                incoming.reply_with_result(
                    &json!({ "protocolVersion": "2025-06-18", "capabilities": capabilities }),
                );
            }
            (_, "notifications/initialized", _) if incoming.head.is_some() => {}
            (_, "notifications/initialized" | "GET" | "subscriptions/listen", _)
                if !is_subscription =>
            {
                match self.era {
                    Era::Modern => incoming.acknowledge_subscription(),
                    Era::Legacy => incoming.send_notification("hello", json!({})),
                }
                *self.notification_stream.lock().unwrap() = Some(incoming);
            }
            (_, "DELETE", _) => incoming.reply_with_status("200 OK", "", ""),
            (_, "tools/call", _) if incoming["params"]["name"] == "echo" => {
                incoming.reply_with_text(&incoming["params"]["arguments"].to_string());
            }
            _ => drop(self.unhandled.send(incoming)),
        }
    }
}

impl IncomingMessage {
    fn new(raw: &str, head: Option<http::Head>, stream: &Arc<Mutex<TcpStream>>) -> IncomingMessage {
        IncomingMessage {
            message: Message::new(raw),
            head,
            stream: stream.clone(),
            is_streaming: Arc::default(),
            is_answered: Arc::default(),
        }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.as_ref()?.header(name)
    }

    pub fn write_raw(&self, text: &str) {
        let _ = self.stream.lock().unwrap().write_all(text.as_bytes());
    }

    pub fn reply_with_status(&self, status: &str, headers: &str, body: &str) {
        self.is_answered.store(true, Ordering::SeqCst);
        self.write_raw(&format!(
            "HTTP/1.1 {status}\r\n{headers}content-length: {}\r\n\r\n{body}",
            body.len()
        ));
    }

    /// Writes one chunk of an SSE stream, preceded by the response head on first use. Empty `text`
    /// ends the stream.
    pub fn write_sse_chunk(&self, text: &str) {
        if !self.is_streaming.swap(true, Ordering::SeqCst) {
            self.write_raw("HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n");
        }
        self.write_raw(&format!("{:x}\r\n{text}\r\n", text.len()));
    }

    /// Sends a message without completing the request.
    pub fn send_message(&self, raw: &str) {
        match self.head {
            None => self.write_raw(&format!("{}\n", raw.replace('\n', " "))),
            Some(_) => {
                self.write_sse_chunk(&format!("data: {}\r\n\r\n", raw.replace('\n', "\ndata: ")))
            }
        }
    }

    pub fn send_notification(&self, method: &str, params: Value) {
        self.send_message(
            &json!({ "jsonrpc": "2.0", "method": method, "params": params }).to_string(),
        );
    }

    /// Sends a server-to-client request, as a legacy server does.
    pub fn send_request(&self, id: &str, method: &str, params: &Value) {
        self.send_message(
            &json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }).to_string(),
        );
    }

    /// Acknowledges every notification type that a `subscriptions/listen` requests.
    pub fn acknowledge_subscription(&self) {
        let meta = json!({ "io.modelcontextprotocol/subscriptionId": self["id"] });
        let params = json!({ "notifications": self["params"]["notifications"], "_meta": meta });
        self.send_notification("notifications/subscriptions/acknowledged", params);
    }

    pub fn send_progress(&self, step: u32) {
        let token = &self["params"]["_meta"]["progressToken"];
        self.send_notification(
            "notifications/progress",
            json!({ "progressToken": token, "progress": step }),
        );
    }

    /// Replies with a raw `"result":…` or `"error":…` field. The `id` field comes last.
    pub fn reply_raw(&self, field: &str) {
        let raw = format!(r#"{{{field},"jsonrpc":"2.0","id":{}}}"#, self["id"]);
        if self.head.is_some() && !self.is_streaming.load(Ordering::SeqCst) {
            return self.reply_with_status(
                "200 OK",
                "content-type: application/json\r\nmcp-session-id: s1\r\n",
                &raw,
            );
        }
        self.is_answered.store(true, Ordering::SeqCst);
        self.send_message(&raw);
        if self.head.is_some() {
            self.write_sse_chunk("");
        }
    }

    pub fn reply_with_result(&self, result: &Value) {
        let mut result = result.clone();
        if self.message.raw.contains("io.modelcontextprotocol/protocolVersion") {
            result.as_object_mut().unwrap().entry("resultType").or_insert(json!("complete"));
        }
        self.reply_raw(&format!(r#""result":{result}"#));
    }

    pub fn reply_with_text(&self, text: &str) {
        self.reply_with_result(&json!({ "content": [{ "type": "text", "text": text }] }));
    }

    pub fn reply_with_error(&self, code: i32, message: &str) {
        self.reply_raw(&format!(r#""error":{}"#, json!({ "code": code, "message": message })));
    }

    /// Makes a stdio server exit with code 3, or closes an HTTP connection.
    pub fn simulate_crash(&self) {
        self.is_answered.store(true, Ordering::SeqCst);
        let _ = self.stream.lock().unwrap().shutdown(Shutdown::Both);
    }
}

impl std::ops::Deref for IncomingMessage {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.message
    }
}

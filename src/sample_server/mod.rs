//! A small stdio MCP server for both eras, so that a first run needs no other software.

mod tools;

use std::{
    collections::HashMap,
    io::{self, BufRead, Write},
    sync::mpsc,
};

use parking_lot::Mutex;

use crate::protocol::{
    ClientInfo, EncodedMessage, Era, Framing, Json, JsonWriter, Message, Object, ProtocolVersion,
    Reply, Request, RpcError,
    names::{meta, method},
};

const SERVER_INFO: Json = Json::from_static(concat!(
    r#"{"name":"trunkline-sample","version":""#,
    env!("CARGO_PKG_VERSION"),
    r#""}"#
));
const CAPABILITIES: Json = Json::from_static(r#"{"tools":{}}"#);
/// How long a modern client may cache the tool list and the `server/discover` result.
const CACHE_TTL_MS: u64 = 3_600_000;

/// The requests in flight, by id. Removing an entry drops its sender, which cancels the request.
type PendingRequests = Mutex<HashMap<Json, mpsc::Sender<()>>>;

/// Serves requests, each on its own thread, until stdin is closed.
pub fn serve_stdio() {
    let pending_requests = &PendingRequests::default();
    std::thread::scope(|scope| {
        for line in io::stdin().lock().split(b'\n').map_while(Result::ok) {
            match Message::parse(line.into()) {
                Ok(Message::Request { id, method, params }) => {
                    let (sender, cancellation) = mpsc::channel();
                    pending_requests.lock().insert(id.clone(), sender);
                    scope.spawn(move || {
                        let method = method.value().as_str().unwrap_or_default();
                        let reply = handle_request(&method, params, &cancellation)
                            .unwrap_or_else(Reply::from);
                        // A cancelled request gets no response.
                        if pending_requests.lock().remove(&id).is_some() {
                            send_response(Some(&id), &reply);
                        }
                    });
                }
                // Only `notifications/cancelled` has a `requestId`.
                Ok(Message::Notification { params, .. }) => {
                    if let Some(id) = params.get_json("requestId") {
                        pending_requests.lock().remove(&id);
                    }
                }
                Ok(Message::Response { .. } | Message::Batch(_)) => {}
                Err(invalid) => send_response(invalid.id.as_ref(), &invalid.error.into()),
            }
        }
    });
}

fn handle_request(
    method: &str,
    mut params: Object,
    cancellation: &mpsc::Receiver<()>,
) -> Result<Reply, RpcError> {
    let request_meta = Request::take_meta(&mut params)?;
    let era = if request_meta.contains_key(meta::VERSION) {
        ClientInfo::from_meta(&request_meta)?.era()
    } else {
        Era::Legacy
    };
    let mut reply = match (method, era) {
        (method::INITIALIZE, Era::Legacy) => Reply::Result(build_initialize_result(&params)),
        (method::DISCOVER, Era::Modern) => Reply::Result(build_discover_result()),
        (method::PING, Era::Legacy) => Reply::Result(Object::new()),
        (method::LIST_TOOLS, _) => Reply::Result(Object::new().with("tools", tools::list_tools())),
        (method::CALL_TOOL, _) => tools::call_tool(&params, cancellation, |progress, total| {
            send_progress(&request_meta, progress, total);
        })?,
        _ => return Err(RpcError::unknown_method(method)),
    };
    if era == Era::Modern
        && let Reply::Result(result) = &mut reply
    {
        result.set("resultType", Json::string("complete"));
        if method != method::CALL_TOOL {
            result.set("ttlMs", Json::number(CACHE_TTL_MS));
            result.set("cacheScope", Json::string("public"));
        }
    }
    Ok(reply)
}

fn build_initialize_result(params: &Object) -> Object {
    let version = params
        .get_str("protocolVersion")
        .and_then(|requested| ProtocolVersion::parse(&*requested))
        .filter(|version| version.era() == Era::Legacy)
        .unwrap_or(ProtocolVersion::LATEST_LEGACY);
    Object::new()
        .with("protocolVersion", Json::string(version.as_str()))
        .with("capabilities", CAPABILITIES)
        .with("serverInfo", SERVER_INFO)
}

fn build_discover_result() -> Object {
    Object::new()
        .with("supportedVersions", ProtocolVersion::all_as_json())
        .with("capabilities", CAPABILITIES)
        .with("_meta", Object::new().with(meta::SERVER_INFO, SERVER_INFO).to_json())
}

/// Does nothing unless `request_meta` has a progress token.
fn send_progress(request_meta: &Object, progress: i64, total: i64) {
    let Some(token) = request_meta.get_json(meta::PROGRESS_TOKEN) else { return };
    let params = Object::new()
        .with(meta::PROGRESS_TOKEN, token)
        .with("progress", Json::number(progress))
        .with("total", Json::number(total));
    send_message(JsonWriter::encode_notification(Framing::Line, method::PROGRESS, &params));
}

fn send_response(id: Option<&Json>, reply: &Reply) {
    send_message(JsonWriter::encode_response(Framing::Line, id, reply));
}

fn send_message(message: EncodedMessage) {
    // A write fails only if the client has exited, and then stdin ends too.
    let _ = io::stdout().lock().write_all(&message.into_bytes());
}

//! The closed-loop load driver: each client sends its next request once a reply is verified.

mod check;
mod expected;
mod http;
mod stdio;
mod template;

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures_util::stream::{FuturesUnordered, TryStreamExt};
use serde_json::json;
use tokio::time::timeout;

use self::check::ReplyChecker;
use self::expected::ExpectedResult;
pub use self::http::format_post_request;
use crate::Result;
use crate::payload::{PROGRESS_STEP_COUNT, RESOURCE_URI_PREFIX, Tool, catalog};
use crate::protocol::CALL_ID_PLACEHOLDER;
use crate::proxy::RunningProxy;
use crate::trial::Trial;
use crate::workload::{ClientTransport, Operation, TOOL_SERVER_NAME};

/// The trial fails if the proxy does not reply within this time.
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Driver {
    clients: Clients,
    call_ids: CallIdGenerator,
    checker: ReplyChecker,
}

enum Clients {
    Http(Vec<http::Client>),
    Stdio(Box<stdio::Client>),
}

/// Generates sequential call ids with as many digits as [`CALL_ID_PLACEHOLDER`] has bytes.
struct CallIdGenerator(Cell<u64>);

impl Driver {
    pub async fn connect(trial: Trial, proxy: &mut RunningProxy, seed: u64) -> Result<Driver> {
        let workload = trial.workload;
        let era = workload.client_era;
        let build_call_params = |tool: Tool| {
            let name = trial.proxy.get_exposed_name(TOOL_SERVER_NAME, tool.name());
            json!({"name": name, "arguments": {"call_id": CALL_ID_PLACEHOLDER, "text": tool.generate_input(seed)}})
        };
        let build_tool_call = |name, arguments| {
            era.build_request(
                CALL_ID_PLACEHOLDER,
                "tools/call",
                json!({"name": name, "arguments": arguments}),
            )
        };
        let request = match workload.operation {
            Operation::Call(tool) => {
                era.build_request(CALL_ID_PLACEHOLDER, "tools/call", build_call_params(tool))
            }
            Operation::Progress => {
                let mut params = build_call_params(Tool::Small);
                params["_meta"] = json!({"progressToken": CALL_ID_PLACEHOLDER});
                era.build_request(CALL_ID_PLACEHOLDER, "tools/call", params)
            }
            Operation::Read => era.build_request(
                CALL_ID_PLACEHOLDER,
                "resources/read",
                json!({"uri": format!("{RESOURCE_URI_PREFIX}{CALL_ID_PLACEHOLDER}")}),
            ),
            Operation::List => era.build_request(CALL_ID_PLACEHOLDER, "tools/list", json!({})),
            Operation::Search(_) => build_tool_call(
                "search_tools",
                json!({"query": catalog::generate_search_case(seed).0}),
            ),
            Operation::IndirectCall => build_tool_call("call_tool", build_call_params(Tool::Small)),
            Operation::Script => {
                let params = build_call_params(Tool::Small);
                let code = format!("return tools[{}]({})", params["name"], params["arguments"]);
                build_tool_call("run_script", json!({"code": code}))
            }
        };
        let notification_count =
            if workload.operation == Operation::Progress { PROGRESS_STEP_COUNT } else { 0 };
        let connect = async {
            if workload.client_transport == ClientTransport::Stdio {
                let process =
                    proxy.process.as_mut().ok_or("the stdio transport requires a proxy process")?;
                let client =
                    stdio::Client::connect(process, era, &request, workload.in_flight).await?;
                return Result::Ok(Clients::Stdio(Box::new(client)));
            }
            let mut clients = Vec::new();
            for index in 0..workload.in_flight {
                let credentials = proxy.callers.select_credentials(index, workload.in_flight);
                clients.push(
                    http::Client::connect(
                        &proxy.endpoint,
                        &credentials,
                        era,
                        &request,
                        notification_count,
                        index == 0,
                    )
                    .await?,
                );
            }
            Ok(Clients::Http(clients))
        };
        Ok(Driver {
            clients: timeout(REPLY_TIMEOUT, connect)
                .await
                .map_err(|_| format!("the handshake timed out after {REPLY_TIMEOUT:?}"))??,
            call_ids: CallIdGenerator::new(),
            checker: ReplyChecker::new(ExpectedResult::new(trial, seed)),
        })
    }

    /// Sends calls for `duration`, waits for the pending replies, and returns the latency of every
    /// call. Each client sends at least one call.
    pub async fn run_load(&mut self, duration: Duration) -> Result<Vec<Duration>> {
        let Driver { clients, call_ids, checker } = self;
        let deadline = Instant::now() + duration;
        let calls = async {
            match clients {
                Clients::Stdio(client) => client.call_until(deadline, call_ids, checker).await,
                Clients::Http(clients) => {
                    let loops = clients
                        .iter_mut()
                        .map(|client| client.call_until(deadline, call_ids, checker));
                    loops.collect::<FuturesUnordered<_>>().try_concat().await
                }
            }
        };
        timeout(duration + REPLY_TIMEOUT, calls)
            .await
            .map_err(|_| format!("a call timed out after {REPLY_TIMEOUT:?}"))?
    }

    pub fn reply_bytes(&self) -> usize {
        self.checker.reply_bytes()
    }
}

impl CallIdGenerator {
    fn new() -> CallIdGenerator {
        CallIdGenerator(Cell::new(10u64.pow(CALL_ID_PLACEHOLDER.len() as u32 - 1)))
    }

    fn next_id(&self) -> u64 {
        self.0.replace(self.0.get() + 1)
    }
}

//! The gateway's side of a script: starts the child process and executes the tool calls that it requests.

use std::{io, process::Stdio};

use bytes::Bytes;
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{
    io::AsyncReadExt,
    process::{Child, ChildStdin, ChildStdout, Command},
    sync::{Semaphore, mpsc},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    limits::{
        MAX_COMPUTE_TIME, MAX_LOG_BYTES, MAX_PARALLEL_CALLS, MAX_SCRIPT_CALLS, MAX_SCRIPT_TIME,
        MAX_SCRIPTS,
    },
    sandbox,
};
use crate::{
    net,
    process::reaper::current_executable,
    protocol::{EncodedMessage, Json, Line, LineDecoder, MAX_MESSAGE_BYTES, Object, Reply},
};

static SCRIPT_PERMITS: Semaphore = Semaphore::const_new(MAX_SCRIPTS);

/// The reason that a script produced no output. The messages are sent to the model.
#[derive(Debug, thiserror::Error)]
enum ScriptError {
    #[error("{MAX_SCRIPTS} scripts are running, so this one was not. Retry when one has ended.")]
    TooManyScripts,
    #[error("The script could not be started: {0}")]
    Spawn(io::Error),
    #[error("The script was stopped after {} s.", MAX_SCRIPT_TIME.as_secs())]
    TimedOut,
    #[error("The script was stopped: it may make at most {MAX_SCRIPT_CALLS} tool calls.")]
    TooManyCalls,
    #[error("The script sent something that is too large or too deeply nested.")]
    InvalidMessage,
    /// The child exited without an outcome, as it does when the operating system enforces a limit.
    #[error(
        "The script was stopped: it is over its limit of {} s of computing, or of memory.",
        MAX_COMPUTE_TIME.as_secs()
    )]
    Killed,
    /// The child reported a failure with this message.
    #[error("{0}")]
    Failed(String),
}

/// The side effects of a script, which are reported to the model even if the script fails.
#[derive(Default)]
struct ScriptLog {
    call_count: usize,
    console_output: String,
}

impl ScriptLog {
    fn append_line(&mut self, line: &str) {
        let Some(remaining_bytes) = MAX_LOG_BYTES.checked_sub(self.console_output.len()) else {
            return;
        };
        self.console_output.extend([&line[..line.floor_char_boundary(remaining_bytes)], "\n"]);
        if line.len() >= remaining_bytes {
            record_limit_hit!(MAX_LOG_BYTES);
            self.console_output +=
                &format!("[The log is cut here, at {} MiB.]\n", MAX_LOG_BYTES >> 20);
        }
    }

    fn into_reply(self, outcome: Result<String, ScriptError>) -> Reply {
        let ScriptLog { call_count, console_output } = self;
        match outcome {
            Ok(output) => Reply::tool_text(&[&(console_output + &output)]),
            Err(error) if call_count == 0 => Reply::tool_error(&format!("{console_output}{error}")),
            Err(error) => Reply::tool_error(&format!(
                "{console_output}{error}\nIt had made {call_count} tool calls, which are not undone."
            )),
        }
    }
}

/// Runs the script `code`, a JSON string, and returns the result of the `run_script` tool.
///
/// `call_tool` receives the name and the arguments of each tool call that the script makes. Dropping the
/// returned future kills the script and cancels those calls.
pub async fn run_script<F>(code: Json, call_tool: impl Fn(String, Option<Json>) -> F) -> Reply
where
    F: Future<Output = Reply>,
{
    let mut log = ScriptLog::default();
    let Ok(_permit) = SCRIPT_PERMITS.try_acquire() else {
        record_limit_hit!(MAX_SCRIPTS);
        return log.into_reply(Err(ScriptError::TooManyScripts));
    };
    let outcome = timeout(MAX_SCRIPT_TIME, run_in_sandbox(code, call_tool, &mut log)).await;
    record_limit_hit!(MAX_SCRIPT_TIME, outcome.is_err());
    log.into_reply(outcome.unwrap_or(Err(ScriptError::TimedOut)))
}

/// Starts a child process, and handles its messages until it sends the script's outcome.
async fn run_in_sandbox<F>(
    code: Json,
    call_tool: impl Fn(String, Option<Json>) -> F,
    log: &mut ScriptLog,
) -> Result<String, ScriptError>
where
    F: Future<Output = Reply>,
{
    let (_child, stdin, mut stdout) = spawn_sandbox().map_err(ScriptError::Spawn)?;
    // The queue holds the code and a reply to every allowed call, so `try_send` never finds it full.
    let (sender, receiver) = mpsc::channel(MAX_SCRIPT_CALLS + 1);
    let _writer = AbortOnDropHandle::new(tokio::spawn(net::write_queued_messages(receiver, stdin)));
    let send_line = |json: Json| {
        let line = Bytes::from([json.as_bytes(), b"\n"].concat());
        let _ = sender.try_send(EncodedMessage::from(line));
    };
    send_line(code);

    let call_tool = &call_tool;
    let call_permits = &Semaphore::new(MAX_PARALLEL_CALLS);
    let mut pending_calls = FuturesUnordered::new();
    let mut decoder = LineDecoder::new(MAX_MESSAGE_BYTES);
    loop {
        let Some(line) = decoder.next_line() else {
            tokio::select! {
                Some(reply) = pending_calls.next() => send_line(reply),
                read_result = stdout.read_buf(decoder.read_buffer()) => {
                    if matches!(read_result, Ok(0) | Err(_)) {
                        record_limit_hit!(MAX_COMPUTE_TIME);
                        return Err(ScriptError::Killed);
                    }
                }
            }
            continue;
        };
        let message = parse_message(line).ok_or(ScriptError::InvalidMessage)?;
        if let Some(text) = message.get("log").and_then(|text| text.as_lossy_str()) {
            log.append_line(&text);
            continue;
        }
        let Some((id, name)) =
            message.get_json("id").zip(message.get_str("name").map(String::from))
        else {
            return parse_outcome(&message);
        };
        if record_limit_hit!(MAX_SCRIPT_CALLS, log.call_count == MAX_SCRIPT_CALLS) {
            return Err(ScriptError::TooManyCalls);
        }
        log.call_count += 1;
        pending_calls.push(async move {
            let _permit = call_permits.acquire().await;
            encode_reply(id, call_tool(name, message.get_json("arguments")).await)
        });
    }
}

/// Starts this executable as a sandbox with an empty environment. Dropping the `Child` kills it.
fn spawn_sandbox() -> io::Result<(Child, ChildStdin, ChildStdout)> {
    let mut child = Command::new(current_executable()?)
        .arg(sandbox::COMMAND)
        .env_clear()
        .kill_on_drop(true)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let stdin = child.stdin.take().expect("stdin is piped");
    let stdout = child.stdout.take().expect("stdout is piped");
    Ok((child, stdin, stdout))
}

fn parse_message(line: Line) -> Option<Object> {
    let Line::Complete(text) = line else { return None };
    Json::parse(text).ok()?.value().as_object()
}

fn parse_outcome(message: &Object) -> Result<String, ScriptError> {
    record_limit_hit!(MAX_COMPUTE_TIME, message.is_true("timed_out"));
    let output = message.get("output").and_then(|output| output.as_lossy_str()).unwrap_or_default();
    if message.is_true("failed") { Err(ScriptError::Failed(output)) } else { Ok(output) }
}

fn encode_reply(id: Json, reply: Reply) -> Json {
    let (key, body) = match reply {
        Reply::Result(result) => ("result", result),
        Reply::Error(error) => ("error", error),
    };
    Object::new().with("id", id).with(key, body.to_json()).to_json()
}

//! An HTTP client on one keep-alive connection. Accepts JSON and SSE responses.

use std::time::{Duration, Instant};

use memchr::{memchr_iter, memmem};

use super::CallIdGenerator;
use super::check::{self, ReplyChecker};
use super::template::Template;
use crate::Result;
use crate::http::{HttpConnection, Response};
use crate::protocol::{CALL_ID_PLACEHOLDER, Era, Message};
use crate::proxy::Endpoint;

pub struct Client {
    connection: HttpConnection,
    /// One request template per credential.
    requests: Vec<Template>,
    /// The number of progress notifications expected with each reply.
    notification_count: usize,
}

impl Client {
    pub async fn connect(
        endpoint: &Endpoint,
        credentials: &[&str],
        era: Era,
        request: &Message,
        notification_count: usize,
        list_tools: bool,
    ) -> Result<Client> {
        let mut connection =
            HttpConnection::connect(endpoint.address, endpoint.tls.as_ref()).await?;
        let mut session = None;
        // `tools/list` is slow with a large catalog, so only one client sends it.
        for message in era
            .build_startup_messages()
            .into_iter()
            .filter(|message| list_tools || message.method != "tools/list")
        {
            connection
                .send(&format_post_request(endpoint, credentials[0], session.as_deref(), &message))
                .await?;
            let (response, body) = connection.read_response().await?;
            if message.expects_reply {
                extract_response_id(&response, body, |reply| {
                    Ok(check::parse_response(reply)?.map(|(id, _)| id))
                })?;
            } else {
                require_status(202, &response, body)?;
            }
            session = session.or(response.headers.session);
        }
        let build_template = |credential: &&str| {
            Template::new(
                format_post_request(endpoint, credential, session.as_deref(), request),
                CALL_ID_PLACEHOLDER,
            )
        };
        Ok(Client {
            connection,
            requests: credentials.iter().map(build_template).collect(),
            notification_count,
        })
    }

    pub async fn call_until(
        &mut self,
        deadline: Instant,
        call_ids: &CallIdGenerator,
        checker: &ReplyChecker,
    ) -> Result<Vec<Duration>> {
        let mut latencies = Vec::new();
        loop {
            let call_id = call_ids.next_id();
            let send_time = Instant::now();
            let request_index = latencies.len() % self.requests.len();
            self.connection.send(self.requests[request_index].render(call_id)).await?;
            let (response, body) = self.connection.read_response().await?;
            let receive_time = Instant::now();
            if extract_response_id(&response, body, |reply| checker.check_reply(reply))? != call_id
            {
                return Err(check::build_reply_error(format_args!("expected id {call_id}"), body));
            }
            if self.notification_count > 0 {
                let token = format!(r#""progressToken":"{call_id}""#);
                if memmem::find_iter(body, &token).count() != self.notification_count {
                    return Err(check::build_reply_error(
                        "unexpected progress notification count",
                        body,
                    ));
                }
            }
            latencies.push(receive_time - send_time);
            if receive_time >= deadline {
                return Ok(latencies);
            }
        }
    }
}

pub fn format_post_request(
    endpoint: &Endpoint,
    credential: &str,
    session: Option<&str>,
    message: &Message,
) -> Vec<u8> {
    let Endpoint { address, path, .. } = endpoint;
    let session = session.map(|id| format!("Mcp-Session-Id: {id}\r\n")).unwrap_or_default();
    let (headers, length, body) = (message.format_headers(), message.body.len(), &message.body);
    format!(
        "POST {path} HTTP/1.1\r\nHost: {address}\r\nContent-Type: application/json\r\n\
         Accept: application/json, text/event-stream\r\n\
         Authorization: Bearer {credential}\r\n{headers}{session}Content-Length: {length}\r\n\r\n{body}"
    )
    .into_bytes()
}

/// Returns the id that `check` extracts from the single JSON-RPC response in `body`.
fn extract_response_id(
    response: &Response,
    body: &[u8],
    check: impl Fn(&[u8]) -> Result<Option<u64>>,
) -> Result<u64> {
    require_status(200, response, body)?;
    let ids = if response.headers.is_event_stream {
        parse_sse_data(body).filter_map(|event| check(event).transpose()).collect::<Result<_>>()?
    } else {
        Vec::from_iter(check(body)?)
    };
    match ids[..] {
        [id] => Ok(id),
        _ => Err(check::build_reply_error(
            format_args!("expected 1 response, got {}", ids.len()),
            body,
        )),
    }
}

fn require_status(status: u16, response: &Response, body: &[u8]) -> Result<()> {
    if response.status != status {
        return Err(check::build_reply_error(format_args!("status {}", response.status), body));
    }
    Ok(())
}

/// Yields the data of each event. Mock messages contain no newline, so each is one `data:` line.
fn parse_sse_data(stream: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr_iter(b'\n', stream)
        .map(move |newline| &stream[std::mem::replace(&mut start, newline + 1)..newline])
        .filter_map(|line| Some(line.strip_prefix(b"data:")?.trim_ascii()))
        .filter(|data| !data.is_empty())
}

//! A client on a proxy's stdin and stdout, with several calls in flight.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};

use super::CallIdGenerator;
use super::check::{self, ReplyChecker};
use super::template::Template;
use crate::Result;
use crate::process::Process;
use crate::protocol::{CALL_ID_PLACEHOLDER, Era, Message};

const PIPE_CAPACITY: usize = 64 * 1024;

pub struct Client {
    stdin: ChildStdin,
    stdout: BufReader<ChildStdout>,
    line: Vec<u8>,
    request: Template,
    in_flight: usize,
}

impl Client {
    pub async fn connect(
        proxy: &mut Process,
        era: Era,
        request: &Message,
        in_flight: usize,
    ) -> Result<Client> {
        let mut client = Client {
            stdin: proxy.take_stdin()?,
            stdout: BufReader::with_capacity(PIPE_CAPACITY, proxy.take_stdout()?),
            line: Vec::new(),
            request: Template::new(encode_line(request), CALL_ID_PLACEHOLDER),
            in_flight,
        };
        for message in era.build_startup_messages() {
            client.stdin.write_all(&encode_line(&message)).await?;
            while message.expects_reply
                && check::parse_response(client.read_message().await?)?.is_none()
            {}
        }
        Ok(client)
    }

    pub async fn call_until(
        &mut self,
        deadline: Instant,
        call_ids: &CallIdGenerator,
        checker: &ReplyChecker,
    ) -> Result<Vec<Duration>> {
        let mut latencies = Vec::new();
        let mut pending = HashMap::new();
        let mut is_sending = true;
        while is_sending || !pending.is_empty() {
            while is_sending && pending.len() < self.in_flight {
                let call_id = call_ids.next_id();
                pending.insert(call_id, Instant::now());
                self.stdin.write_all(self.request.render(call_id)).await?;
            }
            let message = self.read_message().await?;
            let receive_time = Instant::now();
            let Some(call_id) = checker.check_reply(message)? else { continue };
            let send_time = pending.remove(&call_id).ok_or_else(|| {
                check::build_reply_error("the id matches no pending call", message)
            })?;
            latencies.push(receive_time - send_time);
            is_sending = receive_time < deadline;
        }
        Ok(latencies)
    }

    async fn read_message(&mut self) -> Result<&[u8]> {
        self.line.clear();
        match self.stdout.read_until(b'\n', &mut self.line).await? {
            0 => Err("the proxy closed stdout".into()),
            _ => Ok(&self.line),
        }
    }
}

fn encode_line(message: &Message) -> Vec<u8> {
    format!("{}\n", message.body).into_bytes()
}

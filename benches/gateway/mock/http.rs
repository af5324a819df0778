//! Serves the mocks over Streamable HTTP, each at the path of its name.

use std::io::IoSlice;
use std::net::Ipv4Addr;
use std::sync::Arc;

use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;

use super::server::{Reply, RpcError, Server};
use crate::Result;
use crate::http::{Headers, HttpConnection, Socket};
use crate::protocol::Era;
use crate::workload::UpstreamTransport;

const SESSION_ID: &str = "5f0c1e7a-93d4-4b68-a2f1-7c3e8d904b16";

/// Prints the listening address to stdout, then serves until the process is killed.
pub async fn serve(servers: Vec<Server>, transport: UpstreamTransport) -> Result<()> {
    let servers: Arc<[Server]> = servers.into();
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    println!("{}", listener.local_addr()?);
    loop {
        let mut connection = HttpConnection::new(listener.accept().await?.0)?;
        let servers = Arc::clone(&servers);
        tokio::spawn(async move {
            // A proxy may close a connection at any time. The driver detects a lost call.
            while handle_request(&mut connection, &servers, transport).await.is_ok() {}
        });
    }
}

async fn handle_request(
    connection: &mut HttpConnection,
    servers: &[Server],
    transport: UpstreamTransport,
) -> Result<()> {
    let (request, body) = connection.read_request().await?;
    let name = request.path.trim_start_matches('/');
    let Some(server) = servers.iter().find(|server| server.name == name) else {
        return send_empty(&mut connection.socket, "404 Not Found").await;
    };
    if !request.is_post {
        return send_empty(&mut connection.socket, "405 Method Not Allowed").await;
    }
    let Some(reply) = server.handle_message(body).inspect_err(|error| eprintln!("{error}"))? else {
        return send_empty(&mut connection.socket, "202 Accepted").await;
    };
    if !has_required_headers(server.era, &reply.method, &request.headers) {
        return send_empty(&mut connection.socket, "400 Bad Request").await;
    }

    let status = match (reply.error, server.era) {
        (Some(RpcError::MethodNotFound), Era::Modern) => "404 Not Found",
        (Some(RpcError::InvalidParams), Era::Modern) => "400 Bad Request",
        _ => "200 OK",
    };
    let mut head = ["HTTP/1.1 ", status, "\r\n"].concat();
    if server.era == Era::Legacy {
        head.extend(["Mcp-Session-Id: ", SESSION_ID, "\r\n"]);
    }
    if transport == UpstreamTransport::Sse && reply.error.is_none() {
        send_sse(&mut connection.socket, &head, &reply).await
    } else {
        send_json(&mut connection.socket, &head, &reply).await
    }
}

fn has_required_headers(era: Era, method: &str, headers: &Headers) -> bool {
    match era {
        Era::Modern => headers.method.as_deref() == Some(method),
        Era::Legacy => method == "initialize" || headers.session.as_deref() == Some(SESSION_ID),
    }
}

async fn send_empty(socket: &mut Socket, status: &str) -> Result<()> {
    write_parts(socket, ["HTTP/1.1 ", status, "\r\nContent-Length: 0\r\n\r\n"]).await
}

async fn send_json(socket: &mut Socket, head: &str, reply: &Reply<'_>) -> Result<()> {
    let [prefix, payload, suffix] = reply.parts();
    let mut digits = itoa::Buffer::new();
    let length = digits.format(prefix.len() + payload.len() + suffix.len());
    let headers = "Content-Type: application/json\r\nContent-Length: ";
    write_parts(socket, [head, headers, length, "\r\n\r\n", prefix, payload, suffix]).await
}

/// Writes the headers, each event and the final chunk separately, as a streaming server does.
async fn send_sse(socket: &mut Socket, head: &str, reply: &Reply<'_>) -> Result<()> {
    let headers = "Content-Type: text/event-stream\r\nCache-Control: no-cache\r\n\
                   X-Accel-Buffering: no\r\nTransfer-Encoding: chunked\r\n\r\n";
    write_parts(socket, [head, headers]).await?;
    let notifications = reply.progress.iter().map(|notification| [notification.as_str(), "", ""]);
    for [prefix, payload, suffix] in notifications.chain([reply.parts()]) {
        let (open, close) = ("event: message\ndata: ", "\n\n");
        let size = [open, prefix, payload, suffix, close].map(str::len).iter().sum::<usize>();
        write_parts(
            socket,
            [&format!("{size:x}\r\n"), open, prefix, payload, suffix, close, "\r\n"],
        )
        .await?;
    }
    write_parts(socket, ["0\r\n\r\n"]).await
}

async fn write_parts<const N: usize>(socket: &mut Socket, parts: [&str; N]) -> Result<()> {
    let mut slices = parts.map(|part| IoSlice::new(part.as_bytes()));
    let mut remaining = &mut slices[..];
    while !remaining.is_empty() {
        let written_bytes = socket.write_vectored(remaining).await?;
        IoSlice::advance_slices(&mut remaining, written_bytes);
    }
    Ok(())
}

//! A minimal HTTP/1.1 reader for the driver and the mocks, chosen for low CPU cost.

use std::net::SocketAddr;
use std::ops::Range;

use httparse::{EMPTY_HEADER, Header, Status};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::either::Either;

use crate::Result;

const MAX_HEADERS: usize = 32;
const MIN_READ_BYTES: usize = 16 * 1024;

pub type Socket = Either<TcpStream, Box<TlsStream<TcpStream>>>;

pub struct HttpConnection {
    pub socket: Socket,
    buffer: Vec<u8>,
    /// The length of the prefix of `buffer` that has been parsed.
    consumed_bytes: usize,
}

pub struct Request {
    pub is_post: bool,
    pub path: String,
    pub headers: Headers,
}

pub struct Response {
    pub status: u16,
    pub headers: Headers,
}

/// The headers that the driver and the mocks use.
#[derive(Default)]
pub struct Headers {
    pub session: Option<String>,
    pub method: Option<String>,
    pub is_event_stream: bool,
    is_chunked: bool,
    length: usize,
}

impl HttpConnection {
    pub fn new(socket: TcpStream) -> Result<HttpConnection> {
        socket.set_nodelay(true)?;
        Ok(HttpConnection { socket: Either::Left(socket), buffer: Vec::new(), consumed_bytes: 0 })
    }

    pub async fn connect(
        address: SocketAddr,
        tls: Option<&TlsConnector>,
    ) -> Result<HttpConnection> {
        let mut connection = HttpConnection::new(TcpStream::connect(address).await?)?;
        connection.socket = match (connection.socket, tls) {
            (Either::Left(tcp_stream), Some(tls)) => {
                Either::Right(Box::new(tls.connect("localhost".try_into()?, tcp_stream).await?))
            }
            (socket, _) => socket,
        };
        Ok(connection)
    }

    pub async fn send(&mut self, bytes: &[u8]) -> Result<()> {
        self.socket.write_all(bytes).await?;
        Ok(self.socket.flush().await?)
    }

    pub async fn read_request(&mut self) -> Result<(Request, &[u8])> {
        self.discard_consumed();
        let request = self
            .parse_next(|bytes| {
                let mut headers = [EMPTY_HEADER; MAX_HEADERS];
                let mut head = httparse::Request::new(&mut headers);
                let Status::Complete(length) = head.parse(bytes)? else { return Ok(None) };
                let request = Request {
                    is_post: head.method == Some("POST"),
                    path: head.path.unwrap_or_default().to_owned(),
                    headers: Headers::from_raw(head.headers)?,
                };
                Ok(Some((length, request)))
            })
            .await?;
        let body = self.read_body(&request.headers).await?;
        Ok((request, body))
    }

    pub async fn read_response(&mut self) -> Result<(Response, &[u8])> {
        self.discard_consumed();
        let response = self
            .parse_next(|bytes| {
                let mut headers = [EMPTY_HEADER; MAX_HEADERS];
                let mut head = httparse::Response::new(&mut headers);
                let Status::Complete(length) = head.parse(bytes)? else { return Ok(None) };
                let status = head.code.unwrap_or_default();
                Ok(Some((length, Response { status, headers: Headers::from_raw(head.headers)? })))
            })
            .await?;
        let body = self.read_body(&response.headers).await?;
        Ok((response, body))
    }

    fn discard_consumed(&mut self) {
        self.buffer.drain(..self.consumed_bytes);
        self.consumed_bytes = 0;
    }

    async fn read_body(&mut self, headers: &Headers) -> Result<&[u8]> {
        let range = if headers.is_chunked {
            self.read_chunked_body().await?
        } else {
            self.consume_bytes(headers.length).await?
        };
        Ok(&self.buffer[range])
    }

    /// Concatenates the chunks in place. A single-chunk body is not copied.
    async fn read_chunked_body(&mut self) -> Result<Range<usize>> {
        let mut body = self.read_chunk().await?;
        let mut last_chunk = body.clone();
        while !last_chunk.is_empty() {
            last_chunk = self.read_chunk().await?;
            self.buffer.copy_within(last_chunk.clone(), body.end);
            body.end += last_chunk.len();
        }
        Ok(body)
    }

    async fn read_chunk(&mut self) -> Result<Range<usize>> {
        let size = self
            .parse_next(|bytes| match httparse::parse_chunk_size(bytes) {
                Ok(Status::Complete(parsed)) => Ok(Some(parsed)),
                Ok(Status::Partial) => Ok(None),
                Err(_) => Err("invalid HTTP chunk size".into()),
            })
            .await?;
        let data = self.consume_bytes(usize::try_from(size)?).await?;
        self.consume_bytes("\r\n".len()).await?;
        Ok(data)
    }

    /// Reads until `parse` returns a consumed byte count and a value.
    async fn parse_next<T>(
        &mut self,
        parse: impl Fn(&[u8]) -> Result<Option<(usize, T)>>,
    ) -> Result<T> {
        loop {
            if let Some((length, value)) = parse(&self.buffer[self.consumed_bytes..])? {
                self.consumed_bytes += length;
                return Ok(value);
            }
            self.fill_buffer().await?;
        }
    }

    async fn consume_bytes(&mut self, length: usize) -> Result<Range<usize>> {
        let range = self.consumed_bytes..self.consumed_bytes + length;
        while self.buffer.len() < range.end {
            self.fill_buffer().await?;
        }
        self.consumed_bytes = range.end;
        Ok(range)
    }

    async fn fill_buffer(&mut self) -> Result<()> {
        self.buffer.reserve(MIN_READ_BYTES);
        match self.socket.read_buf(&mut self.buffer).await? {
            0 => Err("the connection was closed".into()),
            _ => Ok(()),
        }
    }
}

impl Headers {
    fn from_raw(raw_headers: &[Header<'_>]) -> Result<Headers> {
        let mut headers = Headers::default();
        for header in raw_headers {
            let has_name = |name: &str| header.name.eq_ignore_ascii_case(name);
            let value = || str::from_utf8(header.value);
            if has_name("content-length") {
                headers.length = value()?.parse()?;
            } else if has_name("transfer-encoding") {
                headers.is_chunked = header.value.eq_ignore_ascii_case(b"chunked");
            } else if has_name("content-type") {
                headers.is_event_stream = header.value.starts_with(b"text/event-stream");
            } else if has_name("mcp-session-id") {
                headers.session = Some(value()?.to_owned());
            } else if has_name("mcp-method") {
                headers.method = Some(value()?.to_owned());
            }
        }
        Ok(headers)
    }
}

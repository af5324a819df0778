//! A minimal HTTP/1.1 client and server that let a test control every byte.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
};

use super::{Message, TEST_TIMEOUT};

#[derive(Debug, Clone, Default)]
pub struct Head {
    /// The request line or the status line.
    pub start_line: String,
    headers: HashMap<String, String>,
}

impl Head {
    pub fn read(reader: &mut impl BufRead) -> Option<Head> {
        let mut lines = reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let header = |line: String| {
            line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()))
        };
        Some(Head { start_line: lines.next()?, headers: lines.filter_map(header).collect() })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    pub fn read_body(&self, reader: &mut impl Read) -> Option<Vec<u8>> {
        let mut body =
            vec![0; self.header("content-length").map_or(0, |length| length.parse().unwrap())];
        reader.read_exact(&mut body).ok().map(|()| body)
    }
}

pub struct Response {
    pub status: u16,
    pub head: Head,
    reader: BufReader<TcpStream>,
}

/// Sends a request. An entry in `headers` replaces the default of that name; an empty value omits
/// the header.
pub fn send_request(address: &str, line: &str, headers: &[(&str, &str)], body: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    stream.write_all(format_request(address, line, headers, body).as_bytes()).unwrap();
    stream
}

pub fn format_request(address: &str, line: &str, headers: &[(&str, &str)], body: &str) -> String {
    let length = body.len().to_string();
    let mut merged_headers = HashMap::from([
        ("host", address),
        ("content-type", "application/json"),
        ("accept", "application/json, text/event-stream"),
        ("content-length", &length),
    ]);
    merged_headers.extend(headers.iter().copied());
    let merged_headers: String = merged_headers
        .iter()
        .filter(|header| !header.1.is_empty())
        .map(|(name, value)| format!("{name}: {value}\r\n"))
        .collect();
    format!("{line} HTTP/1.1\r\n{merged_headers}\r\n{body}")
}

pub fn request(address: &str, line: &str, headers: &[(&str, &str)], body: &str) -> Response {
    Response::read(send_request(address, line, headers, body)).unwrap()
}

impl Response {
    pub fn read(stream: TcpStream) -> Option<Response> {
        let mut reader = BufReader::new(stream);
        let head = Head::read(&mut reader)?;
        Some(Response { status: head.start_line[9..12].parse().unwrap(), head, reader })
    }

    pub fn read_text(mut self) -> String {
        String::from_utf8(self.head.read_body(&mut self.reader).unwrap()).unwrap()
    }

    pub fn read_chunk(&mut self) -> Option<String> {
        let mut size = String::new();
        self.reader.read_line(&mut size).ok()?;
        let size = usize::from_str_radix(size.trim(), 16).ok().filter(|size| *size > 0)?;
        let mut chunk = vec![0; size + 2];
        self.reader.read_exact(&mut chunk).ok()?;
        Some(String::from_utf8_lossy(&chunk[..size]).into())
    }
}

/// Iterates over the messages of a JSON body or an SSE stream.
impl Iterator for Response {
    type Item = Message;

    fn next(&mut self) -> Option<Message> {
        if self.head.header("transfer-encoding").is_none() {
            let body = self.head.read_body(&mut self.reader).filter(|body| !body.is_empty())?;
            self.head.headers.remove("content-length");
            return Some(Message::new(&String::from_utf8(body).unwrap()));
        }
        let mut event = String::new();
        while !(event.ends_with("\n\n") && event.contains("data: ")) {
            event += &self.read_chunk()?;
        }
        event.lines().find_map(|line| line.strip_prefix("data: ")).map(Message::new)
    }
}

/// Listens on a free loopback port and runs `handle_connection` in a thread per connection. Returns
/// the address.
pub fn spawn_listener(handle_connection: impl Fn(TcpStream) + Clone + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for stream in listener.incoming().map_while(Result::ok) {
            stream.set_nodelay(true).unwrap();
            let handle_connection = handle_connection.clone();
            std::thread::spawn(move || handle_connection(stream));
        }
    });
    address
}

/// Copies bytes in both directions until `downstream` closes.
pub fn splice_streams(mut downstream: TcpStream, mut upstream: TcpStream) {
    let mut downstream_writer = downstream.try_clone().unwrap();
    let mut upstream_reader = upstream.try_clone().unwrap();
    std::thread::spawn(move || std::io::copy(&mut upstream_reader, &mut downstream_writer));
    let _ = std::io::copy(&mut downstream, &mut upstream);
    let _ = upstream.shutdown(std::net::Shutdown::Both);
}

//! The child process of a stdio mock server. It is this test binary, which connects its stdin and
//! stdout to the mock's socket. The test runner's banner comes first on stdout, like the banner of
//! some real servers.

use std::{
    io::{self, BufRead, BufReader, Write},
    net::TcpStream,
};

const ADDRESS_VARIABLE: &str = "MOCK_ADDRESS";

/// Returns the server settings that start a bridge to the mock at `address`.
pub fn command_toml(address: &str) -> String {
    format!(
        "command = '{}'\nargs = ['harness::stdio_bridge::run_bridge', '--exact', '--ignored', '--nocapture']\nenv.{ADDRESS_VARIABLE} = '{address}'\n",
        std::env::current_exe().unwrap().display()
    )
}

#[test]
#[ignore = "not a test: the entry point of the child process of a mock server"]
fn run_bridge() {
    let Ok(address) = std::env::var(ADDRESS_VARIABLE) else { return };
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_nodelay(true).unwrap();
    let replies = BufReader::new(socket.try_clone().unwrap());
    std::thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut socket);
        std::process::exit(0);
    });
    println!();
    for line in replies.split(b'\n').map_while(Result::ok) {
        let _ = match line.strip_prefix(b"stderr:") {
            Some(text) => io::stderr().write_all(&[text, b"\n"].concat()),
            None => io::stdout().write_all(&[&line, &b"\n"[..]].concat()),
        };
    }
    std::process::exit(3);
}

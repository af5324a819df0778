//! Serves one mock over stdio until EOF, with one write per reply.

use std::io::{self, BufRead, BufReader, Write};

use super::server::Server;
use crate::Result;

const PIPE_CAPACITY: usize = 64 * 1024;

pub fn serve(server: &Server) -> Result<()> {
    let mut stdin = BufReader::with_capacity(PIPE_CAPACITY, io::stdin());
    let mut stdout = io::stdout().lock();
    let (mut request, mut line) = (Vec::new(), String::new());
    while stdin.read_until(b'\n', &mut request)? > 0 {
        if let Some(reply) = server.handle_message(&request)? {
            // `Stdout` is line-buffered: it scans each write for a newline and does not buffer a
            // complete line. One write of the joined parts is cheaper than one write per part.
            line.clear();
            line.extend(reply.parts());
            line.push('\n');
            stdout.write_all(line.as_bytes())?;
        }
        request.clear();
    }
    Ok(())
}

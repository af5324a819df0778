//! The parts that only HTTP/2 needs: a task per stream, and headers in their HTTP/1.1 form.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use http::{
    HeaderValue, Request, StatusCode,
    header::{COOKIE, HOST},
};

use super::{
    activity::{Activity, Command},
    registry::{Registration, Registry},
};

/// Streams that one connection may have open. The client queues further requests.
pub const MAX_CONCURRENT_STREAMS: u32 = 1024;
/// The decoded headers of one request. Header compression lets a client send this much in a few
/// hundred bytes, so it is lower than hyper's limit for HTTP/1.
pub const MAX_HEADER_LIST_BYTES: u32 = 64 << 10;
/// The `cookie` fields of one request. Joining them allocates this much for each open stream.
const MAX_COOKIE_BYTES: usize = 16 << 10;
/// hyper's limit on the header fields of an HTTP/1 request.
const MAX_HEADER_COUNT: usize = 100;

tokio::task_local! {
    /// The stream that this task serves, or `None` if the listener's limit rejected it.
    static CURRENT_STREAM: Option<Arc<Registration>>;
}

/// Spawns the task of each stream, so that the sweep can reset one stream and spare the others on
/// its connection, which behind a proxy belong to other clients.
#[derive(Clone)]
pub struct StreamExecutor {
    pub registry: Arc<Registry>,
    pub connection: Arc<Activity>,
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for StreamExecutor {
    fn execute(&self, serve_stream: F) {
        self.connection.is_http2.store(true, Relaxed);
        let stream = self.registry.register(Some(&self.connection)).map(Arc::new);
        if self.connection.open_stream_count.load(Relaxed) >= MAX_CONCURRENT_STREAMS as usize {
            record_limit_hit!(MAX_CONCURRENT_STREAMS);
        }
        tokio::spawn(CURRENT_STREAM.scope(stream.clone(), async move {
            let Some(stream) = stream else { return serve_stream.await };
            // Dropping `serve_stream` drops the handler and sends RST_STREAM.
            tokio::select! {
                biased;
                () = stream.activity.wait_for_command(Command::Close) => {}
                () = serve_stream => {}
            }
        }));
    }
}

/// Returns the stream that the current task serves, or `None` if the listener's limit rejected it.
pub fn get_current_stream() -> Option<Arc<Registration>> {
    CURRENT_STREAM.try_with(Clone::clone).ok().flatten()
}

/// Converts the headers of an HTTP/2 request to their HTTP/1.1 form (RFC 9113, sections 8.2.3 and
/// 8.3.1), so that handlers check, and replicas receive, the same fields under both protocols.
pub fn normalize_headers<B>(request: &mut Request<B>) -> Result<(), StatusCode> {
    if let Some(authority) = request.uri().authority() {
        let host =
            HeaderValue::from_str(authority.as_str()).map_err(|_| StatusCode::BAD_REQUEST)?;
        request.headers_mut().try_insert(HOST, host).map_err(|_| StatusCode::BAD_REQUEST)?;
    }
    let headers = request.headers_mut();
    let cookies: Vec<_> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if cookies.len() > 1 {
        if cookies.iter().map(|cookie| cookie.len()).sum::<usize>() > MAX_COOKIE_BYTES {
            return Err(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE);
        }
        let joined = HeaderValue::from_bytes(&cookies.join(&b"; "[..]))
            .map_err(|_| StatusCode::BAD_REQUEST)?;
        headers.try_insert(COOKIE, joined).map_err(|_| StatusCode::BAD_REQUEST)?;
    }
    if headers.len() > MAX_HEADER_COUNT {
        return Err(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE);
    }
    Ok(())
}

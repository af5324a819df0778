//! Tests of request timeouts and of the send check, with a paused clock and an in-memory transport.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

use super::{
    connection::RpcConnection,
    request::OutboundRequest,
    router::{MessageRouter, MessageSource, RouterOptions},
};
use crate::{
    protocol::{
        EncodedMessage, Event, EventQueue, InputRequest, Json, Line, Object, ProtocolVersion,
        Reply, Request, RequestOrigin,
        names::{meta, method},
    },
    upstream::{
        error::{RequestResult, UpstreamError},
        server_log::ServerLog,
        transport::{StdioTransport, Transport},
    },
};

const TIMEOUT: Duration = Duration::from_secs(10);
const INPUT_TIMEOUT: Duration = Duration::from_secs(600);

const PROGRESS: &str = r#"{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":1,"progress":1}}"#;
const ELICITATION: &str =
    r#"{"jsonrpc":"2.0","id":"e","method":"elicitation/create","params":{"message":"Continue?"}}"#;
const RESULT: &str = r#"{"jsonrpc":"2.0","id":1,"result":{}}"#;

/// A connection with one `tools/call`, whose id is 1.
struct TestConnection {
    connection: RpcConnection,
    request: Request,
    events: EventQueue,
}

impl TestConnection {
    fn new() -> (TestConnection, mpsc::Receiver<EncodedMessage>) {
        let router = Arc::new(MessageRouter::new(&RouterOptions {
            log: Arc::new(ServerLog::new("test".into())),
            subscriptions: Arc::default(),
            dedicated_client: None,
            input_timeout: INPUT_TIMEOUT,
        }));
        let (stdio, sent_messages) = StdioTransport::in_memory();
        let mut request = Request::internal(method::CALL_TOOL, Object::new());
        request.origin = RequestOrigin::Stateless;
        request.meta.set(meta::PROGRESS_TOKEN, Json::string("token"));
        let connection = RpcConnection { router, transport: Transport::Stdio(stdio) };
        (TestConnection { connection, request, events: EventQueue::default() }, sent_messages)
    }

    fn build_outbound_request(&self) -> OutboundRequest<'_> {
        OutboundRequest {
            timeout: TIMEOUT,
            input_timeout: INPUT_TIMEOUT,
            ..OutboundRequest::internal(&self.request, &self.events)
        }
    }

    /// Sends the request while `server` runs. Returns the result and the whole seconds it took.
    async fn run_request(&self, server: impl Future<Output = ()>) -> (RequestResult, u64) {
        let started_at = Instant::now();
        let mut outbound = self.build_outbound_request();
        let server = async {
            server.await;
            std::future::pending().await
        };
        let result = tokio::select! {
            biased;
            result = self.connection.send_request(ProtocolVersion::LATEST_LEGACY, &mut outbound) => result,
            never = server => never,
        };
        (result, started_at.elapsed().as_secs())
    }

    async fn receive_after(&self, delay_seconds: u64, message: &'static str) {
        sleep(Duration::from_secs(delay_seconds)).await;
        let source = MessageSource { stream_id: None, transport: &self.connection.transport };
        self.connection.router.route_line(Line::Complete(message.into()), source).await;
    }

    async fn next_input_request(&self) -> InputRequest {
        match self.events.next_event().await {
            Event::InputRequest(request) => request,
            event => panic!("expected an input request, got {event:?}"),
        }
    }
}

fn decode_message(mut message: EncodedMessage) -> serde_json::Value {
    let bytes: Vec<u8> = std::iter::from_fn(|| message.next_chunk()).flatten().collect();
    serde_json::from_slice(&bytes).unwrap()
}

#[tokio::test(start_paused = true)]
async fn request_without_activity_times_out_and_is_cancelled() {
    let (test, mut sent_messages) = TestConnection::new();
    let (result, elapsed_seconds) = test.run_request(async {}).await;
    assert!(matches!(result, Err(UpstreamError::TimedOut(TIMEOUT))), "{result:?}");
    assert_eq!(elapsed_seconds, 10);
    assert_eq!(decode_message(sent_messages.try_recv().unwrap())["method"], "tools/call");
    let cancellation = decode_message(sent_messages.try_recv().unwrap());
    assert_eq!(cancellation["method"], "notifications/cancelled");
    assert_eq!(cancellation["params"]["requestId"], 1);
}

#[tokio::test(start_paused = true)]
async fn progress_renews_the_timeout() {
    let (test, _sent_messages) = TestConnection::new();
    let server = async {
        test.receive_after(8, PROGRESS).await;
        test.receive_after(8, PROGRESS).await;
        test.receive_after(8, RESULT).await;
    };
    let (result, elapsed_seconds) = test.run_request(server).await;
    assert!(result.is_ok(), "{result:?}");
    assert_eq!(elapsed_seconds, 24);
}

#[tokio::test(start_paused = true)]
async fn timeout_is_counted_from_the_last_progress() {
    let (test, _sent_messages) = TestConnection::new();
    let (result, elapsed_seconds) = test.run_request(test.receive_after(7, PROGRESS)).await;
    assert!(matches!(result, Err(UpstreamError::TimedOut(_))), "{result:?}");
    assert_eq!(elapsed_seconds, 17);
}

#[tokio::test(start_paused = true)]
async fn continuous_progress_ends_at_ten_times_the_timeout() {
    let (test, _sent_messages) = TestConnection::new();
    let server = async {
        for _ in 0..100 {
            test.receive_after(3, PROGRESS).await;
        }
    };
    let (result, elapsed_seconds) = test.run_request(server).await;
    assert!(matches!(result, Err(UpstreamError::TimedOut(_))), "{result:?}");
    assert_eq!(elapsed_seconds, 100);
}

#[tokio::test(start_paused = true)]
async fn input_request_pauses_the_timeout_and_its_response_renews_it() {
    let (test, _sent_messages) = TestConnection::new();
    let server_and_client = async {
        test.receive_after(5, ELICITATION).await;
        let input_request = test.next_input_request().await;
        // Longer than the ceiling, which does not count paused time either.
        sleep(Duration::from_secs(300)).await;
        input_request.respond(Reply::Result(Object::new()));
    };
    let (result, elapsed_seconds) = test.run_request(server_and_client).await;
    assert!(matches!(result, Err(UpstreamError::TimedOut(_))), "{result:?}");
    assert_eq!(elapsed_seconds, 5 + 300 + 10);
}

#[tokio::test(start_paused = true)]
async fn unanswered_input_request_times_out_after_the_input_timeout() {
    let (test, _sent_messages) = TestConnection::new();
    let mut input_duration = None;
    let server_and_client = async {
        test.receive_after(5, ELICITATION).await;
        let _input_request = test.next_input_request().await;
        let received_at = Instant::now();
        while !matches!(test.events.next_event().await, Event::InputTimedOut) {}
        input_duration = Some(received_at.elapsed());
    };
    let _ = test.run_request(server_and_client).await;
    assert_eq!(input_duration, Some(INPUT_TIMEOUT));
}

#[tokio::test(start_paused = true)]
async fn request_with_expired_authorization_is_not_written() {
    let (test, sent_messages) = TestConnection::new();
    let mut outbound = OutboundRequest { may_send: &|| false, ..test.build_outbound_request() };
    let result = test.connection.send_request(ProtocolVersion::LATEST_LEGACY, &mut outbound).await;
    assert!(matches!(result, Err(UpstreamError::AuthorizationExpired)), "{result:?}");
    assert!(sent_messages.is_empty());
}

//! Assertions, including those that wait up to [`TEST_TIMEOUT`].

use std::{
    sync::mpsc::Receiver,
    time::{Duration, Instant},
};

/// Only a failing test waits this long.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(30);

#[track_caller]
pub fn expect_message<T>(receiver: &Receiver<T>) -> T {
    receiver.recv_timeout(TEST_TIMEOUT).expect("no message arrived within TEST_TIMEOUT")
}

/// Polls `condition`. Use it only for changes that produce no event, such as a process exit, a new
/// file or the state of an endpoint.
#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < TEST_TIMEOUT, "condition is still false after TEST_TIMEOUT");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn assert_contains_all(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "expected {part:?} in {text:.2000}");
    }
}

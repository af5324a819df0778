//! Resource limits of scripts.

use std::time::Duration;

/// Time that one script may spend computing. Time spent waiting for tool calls is excluded.
pub const MAX_COMPUTE_TIME: Duration = Duration::from_secs(5);
/// Wall-clock time of one script, including its tool calls.
pub const MAX_SCRIPT_TIME: Duration = Duration::from_secs(300);
/// Heap size of one script.
pub const MAX_SCRIPT_BYTES: usize = 128 << 20;
/// Total tool calls of one script.
pub const MAX_SCRIPT_CALLS: usize = 100;
/// Concurrent tool calls of one script. Further calls wait.
pub const MAX_PARALLEL_CALLS: usize = 8;
/// Console output of one script.
pub const MAX_LOG_BYTES: usize = 1 << 20;
/// Concurrent scripts. With `MAX_SCRIPT_BYTES` each, their heaps total at most 1 GiB.
pub const MAX_SCRIPTS: usize = 8;

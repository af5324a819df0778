//! The gateway's own tools. Each server tool that they call goes through the same pipeline as a direct call.

mod arguments;
mod dispatch;
mod read_result;
mod run_script;
pub mod script;
mod search;
mod wrapper;

pub(super) use self::dispatch::{call_builtin, find_builtin};

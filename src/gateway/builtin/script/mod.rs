//! Runs a model's JavaScript in a child process whose only capability is to request tool calls.
//!
//! The gateway (`runner`) and the child (`sandbox`) exchange one JSON value per line:
//!
//! | Sender | Message | Meaning |
//! |---|---|---|
//! | Gateway | a string | The script's source code. This is the first line. |
//! | Child | `{id, name, arguments}` | A tool call |
//! | Gateway | `{id, result}` or `{id, error}` | The reply to that call |
//! | Child | `{log}` | A line written with `console.log` |
//! | Child | `{output, failed, timed_out}` | The script's outcome. This is the last line. |

mod limits;
mod runner;
pub mod sandbox;

pub use runner::run_script;

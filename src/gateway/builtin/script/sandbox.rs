//! The child process of a script: QuickJS with no module loader and a single native function, which
//! writes a line to stdout.

use std::{
    cell::Cell,
    io::{self, BufRead, Write},
    rc::Rc,
    sync::mpsc,
    time::{Duration, Instant},
};

use rquickjs::{CatchResultExt, Context, Ctx, Function, Runtime};

use super::limits::{MAX_COMPUTE_TIME, MAX_SCRIPT_BYTES};

/// The hidden subcommand that calls [`run_engine`].
pub const COMMAND: &str = "script";

const PRELUDE: &str = include_str!("prelude.js");
const ENGINE_STACK_BYTES: usize = 1 << 20;
/// Larger than `ENGINE_STACK_BYTES`, for the native frames that the engine does not count.
const THREAD_STACK_BYTES: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
enum EngineError {
    #[error(transparent)]
    Setup(#[from] rquickjs::Error),
    /// An exception that the prelude could not catch, formatted while its context was alive.
    #[error("{0}")]
    Uncaught(String),
}

/// The instant at which the script exceeds `MAX_COMPUTE_TIME`. Clones share the value.
#[derive(Clone)]
struct ComputeDeadline(Rc<Cell<Instant>>);

impl ComputeDeadline {
    fn new() -> ComputeDeadline {
        ComputeDeadline(Rc::new(Cell::new(Instant::now() + MAX_COMPUTE_TIME)))
    }

    fn extend_by(&self, idle_time: Duration) {
        self.0.set(self.0.get() + idle_time);
    }

    fn is_expired(&self) -> bool {
        Instant::now() > self.0.get()
    }
}

/// The main function of the child process.
///
/// The engine runs on a second thread and this function returns when stdin closes, so even a busy script
/// cannot outlive the gateway.
pub fn run_engine() {
    apply_process_limits();
    let (sender, receiver) = mpsc::channel();
    let engine_thread =
        std::thread::Builder::new().stack_size(THREAD_STACK_BYTES).spawn(move || {
            let deadline = ComputeDeadline::new();
            if let Err(error) = evaluate_script(&receiver, &deadline) {
                send_failure(&error, deadline.is_expired());
            }
        });
    if engine_thread.is_err() {
        return;
    }
    for line in io::stdin().lock().lines().map_while(Result::ok) {
        let _ = sender.send(line);
    }
}

/// Backs up the engine's limits with those of the operating system, which also stop a loop in native
/// code that never calls the interrupt handler.
fn apply_process_limits() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, nice, setrlimit};
        let _ = nice(10);
        let cpu_seconds = MAX_COMPUTE_TIME.as_secs() + 1;
        for (resource, limit) in
            [(Resource::Cpu, cpu_seconds), (Resource::Core, 0), (Resource::Nofile, 0)]
        {
            let _ = setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) });
        }
    }
}

fn send_line(line: String) {
    let _ = writeln!(io::stdout().lock(), "{line}");
}

fn send_failure(error: &EngineError, timed_out: bool) {
    let output = if timed_out {
        format!("The script was stopped after computing for {} s.", MAX_COMPUTE_TIME.as_secs())
    } else {
        format!("The script was stopped: {error}")
    };
    let message = serde_json::json!({ "failed": true, "timed_out": timed_out, "output": output });
    send_line(message.to_string());
}

fn evaluate_script(
    input_lines: &mpsc::Receiver<String>,
    deadline: &ComputeDeadline,
) -> Result<(), EngineError> {
    let runtime = create_runtime(deadline.clone())?;
    Context::full(&runtime)?.with(|context| {
        run_event_loop(&context, input_lines, deadline)
            .catch(&context)
            .map_err(|error| EngineError::Uncaught(error.to_string()))
    })
}

fn create_runtime(deadline: ComputeDeadline) -> rquickjs::Result<Runtime> {
    let runtime = Runtime::new()?;
    runtime.set_memory_limit(MAX_SCRIPT_BYTES);
    runtime.set_max_stack_size(ENGINE_STACK_BYTES);
    runtime.set_interrupt_handler(Some(Box::new(move || deadline.is_expired())));
    runtime.set_host_promise_rejection_tracker(Some(Box::new(
        |context, promise, reason, is_handled| {
            let handler = context.globals().get::<_, Function>("onrejection");
            let _ = handler
                .and_then(|handler| handler.call::<_, ()>((promise, reason, is_handled)))
                .catch(&context);
        },
    )));
    Ok(runtime)
}

/// Passes each input line to the prelude and runs the resulting jobs, until the input ends.
fn run_event_loop(
    context: &Ctx<'_>,
    input_lines: &mpsc::Receiver<String>,
    deadline: &ComputeDeadline,
) -> rquickjs::Result<()> {
    let initialize: Function = context.eval(PRELUDE)?;
    let handle_line: Function = initialize.call((Function::new(context.clone(), send_line)?,))?;
    loop {
        let idle_since = Instant::now();
        let Ok(line) = input_lines.recv() else { return Ok(()) };
        deadline.extend_by(idle_since.elapsed());
        handle_line.call::<_, ()>((line,))?;
        // A job that throws leaves the remaining jobs queued, so drain again.
        while context.drain_jobs().is_err() && !deadline.is_expired() {}
        if deadline.is_expired() {
            return Err(rquickjs::Error::Unknown);
        }
        // Without an argument, the prelude sends the outcome if the script has finished.
        handle_line.call::<_, ()>(())?;
    }
}

//! Times the `audit` commands and the console's pages on a large journal. Linux only.

mod writer;

use std::{
    fs,
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpStream,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use clap::Parser;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const ADMIN_TOKEN: &str = "the-benchmarks-own-token";

#[derive(Parser)]
struct Options {
    #[arg(long, default_value_t = 10_000_000)]
    calls: u64,
    #[arg(long, default_value_t = 30)]
    days: u64,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Keep the journal in this state directory, and reuse it if it exists
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    #[arg(long, value_name = "PATH", default_value = env!("CARGO_BIN_EXE_trunkline"))]
    binary: PathBuf,
    /// Passed by `cargo bench`, and ignored
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let home_directory = tempfile::tempdir()?;
    let state_directory = options.keep.clone().unwrap_or(home_directory.path().into());
    if !state_directory.join("audit").exists() {
        eprintln!("writing {} calls over {} days…", options.calls, options.days);
        writer::write_journal(
            &state_directory.join("audit"),
            options.calls,
            options.days,
            options.seed,
        )?;
    }
    let journal_bytes: u64 = fs::read_dir(state_directory.join("audit"))?
        .flatten()
        .filter_map(|entry| entry.metadata().ok())
        .map(|entry| entry.len())
        .sum();
    let config_path = home_directory.path().join("gateway.toml");
    fs::write(
        &config_path,
        format!(
            "[admin]\naddress = '127.0.0.1:0'\ntoken = '{ADMIN_TOKEN}'\n[servers.sample]\ncommand = '${{trunkline}}'\nargs = ['sample']"
        ),
    )?;
    let build_command = |arguments: &str| {
        let mut command = Command::new(&options.binary);
        command
            .args(arguments.split(' '))
            .env_clear()
            .env("HOME", home_directory.path())
            .env("TRUNKLINE_CONFIG", &config_path)
            .env("TRUNKLINE_STATE_DIR", &state_directory);
        command
    };
    println!(
        "{} MB\n\n| Operation | Seconds | Peak MiB | Lines printed |\n|---|--:|--:|--:|",
        journal_bytes / 1_000_000
    );
    let _ = fs::remove_dir_all(state_directory.join("audit/index"));
    let hours = options.days * 12;
    let list_hour_arguments = format!(
        "audit list --json --since {}h --until {hours}h --tool server-3/* --outcome ok",
        hours + 1
    );
    for (title, arguments) in [
        ("`list` of one hour, filtered", &*list_hour_arguments),
        ("`tail`", "audit tail --no-follow"),
        ("`head`", "audit head"),
        ("`verify`", "audit verify"),
        ("`stats`, with no index", "audit stats"),
        ("`stats`", "audit stats"),
        ("`list` of one caller, over all", "audit list --json --caller user-7"),
        ("`export` of all, as CSV", "audit export --format csv"),
    ] {
        let (elapsed_seconds, peak_mib, line_count) = measure_command(build_command(arguments))?;
        let throughput = if title == "`verify`" {
            format!(" ({:.0} MB/s)", journal_bytes as f64 / 1e6 / elapsed_seconds)
        } else {
            String::new()
        };
        println!("| {title}{throughput} | {elapsed_seconds:.2} | {peak_mib:.0} | {line_count} |");
    }
    let mut gateway = build_command("serve --listen 127.0.0.1:0").stderr(Stdio::piped()).spawn()?;
    let log = BufReader::new(gateway.stderr.take().ok_or("stderr is not piped")?);
    let address = log.lines().map_while(io::Result::ok).find_map(|line| {
        Some(line.split_once("console is at http://")?.1.trim_end_matches('/').to_owned())
    });
    let result = measure_pages(
        &address.ok_or("the log contains no console address")?,
        &state_directory,
        gateway.id(),
    );
    gateway.kill()?;
    gateway.wait()?;
    result
}

/// Runs `command` and returns its duration in seconds, peak memory in MiB and stdout line count.
fn measure_command(mut command: Command) -> Result<(f64, f64, usize)> {
    let start_time = Instant::now();
    let mut child = command.stdout(Stdio::piped()).spawn()?;
    let mut stdout = child.stdout.take().ok_or("stdout is not piped")?;
    let id = child.id();
    let memory_sampler = thread::spawn(move || {
        std::iter::from_fn(|| read_peak_memory_mib(id))
            .inspect(|_| thread::sleep(Duration::from_millis(1)))
            .last()
    });
    let mut buffer = vec![0; 1 << 16];
    let mut line_count = 0;
    while let count @ 1.. = stdout.read(&mut buffer)? {
        line_count += memchr::memchr_iter(b'\n', &buffer[..count]).count();
    }
    let status = child.wait()?;
    let elapsed_seconds = start_time.elapsed().as_secs_f64();
    status
        .success()
        .then_some((
            elapsed_seconds,
            memory_sampler.join().ok().flatten().unwrap_or(0.0),
            line_count,
        ))
        .ok_or(format!("{command:?} failed with {status}").into())
}

fn read_peak_memory_mib(process_id: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{process_id}/status")).ok()?;
    Some(status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<f64>().ok()? / 1024.0)
}

fn measure_pages(address: &str, state_directory: &Path, process_id: u32) -> Result<()> {
    let time_page = |path: &str, note: &str| -> Result<String> {
        let start_time = Instant::now();
        let mut stream = TcpStream::connect(address)?;
        let mut page = String::new();
        write!(
            stream,
            "GET {path} HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {ADMIN_TOKEN}\r\nConnection: close\r\n\r\n"
        )?;
        stream.read_to_string(&mut page)?;
        println!(
            "| `{path}`{note} | {:.2} | {:.0} | |",
            start_time.elapsed().as_secs_f64(),
            read_peak_memory_mib(process_id).unwrap_or(0.0)
        );
        page.starts_with("HTTP/1.1 200").then_some(page).ok_or(format!("{path} failed").into())
    };
    for path in [
        "/",
        "/?period=24h",
        "/?period=7d",
        "/?period=30d",
        "/calls",
        "/calls?caller=user-7&outcome=denied",
        "/calls?caller=nobody",
        "/servers",
    ] {
        time_page(path, "")?;
    }
    let old_calls_page = time_page("/calls?until=15d", "")?;
    time_page(
        &format!(
            "/calls/{}",
            old_calls_page
                .split(r#"href="/calls/"#)
                .nth(1)
                .and_then(|rest| rest.split('"').next())
                .ok_or("the page contains no link to a call")?
        ),
        "",
    )?;
    time_page("/tools", "")?;
    fs::remove_dir_all(state_directory.join("audit/index"))?;
    time_page("/?period=30d", ", with no index").map(drop)
}

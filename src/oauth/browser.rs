//! Opens a URL in the user's browser.

use std::{
    env,
    path::Path,
    process::{Child, Command, Stdio},
};

/// Starts the first command in `BROWSER` that can be started, or the platform's default opener.
/// A failure is ignored, because the URL is also shown to the user.
pub(super) fn open_browser(url: &str) {
    let commands = env::var_os("BROWSER")
        .filter(|commands| !commands.is_empty())
        .unwrap_or_else(|| get_default_command().into());
    let child = env::split_paths(&commands).find_map(|command| spawn_browser(&command, url));
    if let Some(mut child) = child {
        std::thread::spawn(move || child.wait());
    }
}

/// Returns an empty command if there is no display.
fn get_default_command() -> &'static str {
    let has_display = ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| env::var_os(name).is_some());
    match env::consts::OS {
        "macos" => "open",
        "windows" => "rundll32 url.dll,FileProtocolHandler",
        _ if has_display => "xdg-open",
        _ => "",
    }
}

/// `url` replaces each `%s` in `command`, or else becomes the last argument. No shell is involved.
fn spawn_browser(command: &Path, url: &str) -> Option<Child> {
    let text = command.to_str().filter(|text| !text.trim().is_empty())?;
    let mut arguments =
        if command.is_file() { vec![text] } else { text.split_whitespace().collect() };
    if !text.contains("%s") {
        arguments.push("%s");
    }
    let mut arguments = arguments.into_iter().map(|argument| argument.replace("%s", url));
    Command::new(arguments.next()?)
        .args(arguments)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .ok()
}

//! Selects the advice that a diagnosis gives for each kind of problem.

use http::StatusCode;

use crate::{
    config::{Diagnostic, DiagnosticKind, ExecutableError, TransportConfig},
    net::{ConnectError, SendError},
    process::SpawnError,
    upstream::ErrorCause,
};

/// Returns the help text of `diagnostic`, or else the advice for its kind.
pub fn suggest_config_fix(diagnostic: &Diagnostic) -> &str {
    if let Some(help) = &diagnostic.help {
        return help;
    }
    match diagnostic.kind {
        DiagnosticKind::UnmatchedPattern => {
            "correct the pattern or remove it; `trunkline tools` shows the real names"
        }
        DiagnosticKind::UnknownParameter => {
            "correct the name; `trunkline tools --json` shows each tool's parameters"
        }
        DiagnosticKind::ServerDisabled | DiagnosticKind::Other => {
            "change the configuration as the message says, or report it to the server's maintainers"
        }
    }
}

/// Returns the advice for a server that failed with `cause`, or `None` if there is no specific advice.
pub fn suggest_server_fix(cause: &ErrorCause) -> Option<&'static str> {
    const SIGN_IN: &str = "sign in with the command in the message";
    Some(match cause {
        ErrorCause::LoginRequired { .. } => SIGN_IN,
        ErrorCause::Token(error) if error.is_login_required() => SIGN_IN,
        ErrorCause::Spawn(SpawnError::Executable(ExecutableError::NotInPath { .. })) => {
            "install that program, or set `command` to its absolute path"
        }
        ErrorCause::Spawn(SpawnError::Executable(ExecutableError::NotExecutable { .. })) => {
            "correct its `command`"
        }
        ErrorCause::Spawn(SpawnError::InvalidWorkingDirectory { .. }) => {
            "create that directory, or correct its `cwd`"
        }
        ErrorCause::StartTimeout { .. } | ErrorCause::ListTimeout { .. } => {
            "run the server's command manually to see what it waits for, or raise `start_timeout`"
        }
        ErrorCause::Network(SendError::Connect { cause: ConnectError::Certificate(_), .. }) => {
            "add the server's certificate authority to `ca_file` under [network]"
        }
        ErrorCause::Network(SendError::Connect { .. }) => {
            "check its `url`, that the server is running, and any proxy settings"
        }
        ErrorCause::CredentialsRejected { status: StatusCode::UNAUTHORIZED, .. } => {
            "check the credential in its `headers`"
        }
        ErrorCause::CredentialsRejected { .. }
        | ErrorCause::HttpStatus { .. }
        | ErrorCause::NoEventStream { .. }
        | ErrorCause::LegacySseTransport => "check its `url`, which usually ends in /mcp or /sse",
        _ => return None,
    })
}

/// Returns the advice for a server failure that [`suggest_server_fix`] does not cover.
pub fn suggest_general_fix(transport: &TransportConfig) -> &'static str {
    match transport {
        TransportConfig::Stdio(_) => {
            "run the server's command manually; of your environment variables it gets only those in `env` and `pass_env`"
        }
        TransportConfig::Http(_) => "check its `url` and `headers`",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_connect_error(cause: ConnectError) -> ErrorCause {
        ErrorCause::Network(SendError::Connect { target: "certificate.example".into(), cause })
    }

    #[test]
    fn only_certificate_error_suggests_ca_file() {
        let untrusted = create_connect_error(ConnectError::Certificate("unknown issuer".into()));
        assert!(suggest_server_fix(&untrusted).unwrap().contains("`ca_file`"));
        let timed_out = create_connect_error(ConnectError::Timeout);
        assert!(suggest_server_fix(&timed_out).unwrap().contains("`url`"));
    }

    #[test]
    fn text_from_server_does_not_select_fix() {
        let cause = ErrorCause::MalformedMessage("not found in PATH; run trunkline login".into());
        assert_eq!(suggest_server_fix(&cause), None);
    }

    #[test]
    fn diagnostic_kind_selects_fix_regardless_of_message() {
        let diagnostic = Diagnostic::new("gateway.toml", None, "parameter")
            .with_kind(DiagnosticKind::UnmatchedPattern);
        assert!(suggest_config_fix(&diagnostic).starts_with("correct the pattern"));
    }
}

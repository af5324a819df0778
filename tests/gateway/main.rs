//! Scenario tests that run the real binary between a scripted client and mock servers.

mod admin;
mod audit;
mod audit_export;
mod audit_verify;
mod blocks;
mod calls;
mod catalog;
mod commands;
mod era_detection;
mod explain;
mod extensions;
mod harness;
mod header_params;
mod http_client;
mod http_downstream;
mod http_server;
mod http_upstream;
mod import;
mod input_requests;
mod install;
mod isolation;
mod journal;
mod keys;
mod legacy_transports;
mod limits;
mod lock_file;
mod logging;
mod login;
mod oidc;
#[cfg(target_os = "linux")]
mod overload;
mod per_caller_oauth;
mod policy_bypass;
#[cfg(unix)]
mod processes;
mod profiles;
mod prompts_and_resources;
mod reauthorization;
mod reload;
mod remote_access;
mod rules;
mod scripts;
mod sdk;
mod search;
mod server_setup;
#[cfg(target_os = "linux")]
mod soak;
mod stored_formats;
mod subscriptions;
mod traces;
mod truncation;

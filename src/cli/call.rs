//! `trunkline call`: calls one tool and prints its result.

use super::{
    operations::tool_call,
    support::{
        CliError, ConfigLookup, ExitStatus, GatewayBuilder, PathOptions, ProfileArgs, RuntimeMode,
        input, output, runtime,
    },
};
use crate::{
    protocol::{Object, Reply, Value},
    secret,
};

const MAX_PROGRESS_CHARS: usize = 500;

#[derive(clap::Args)]
pub struct CallArgs {
    /// Exposed name of the tool, as in the first column of `trunkline tools`
    name: String,
    /// Tool arguments as a JSON object; - reads them from stdin
    #[arg(value_name = "JSON", default_value = "{}")]
    arguments: String,
    #[command(flatten)]
    profile: ProfileArgs,
    /// Print the complete result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(paths: &PathOptions, args: &CallArgs) -> Result<(), CliError> {
    let arguments = input::parse_tool_arguments(&args.arguments)?;
    let mut builder = GatewayBuilder::load(paths, ConfigLookup::WorkingDirectoryFirst)?
        .with_profile(&args.profile)?;
    tool_call::configure_for_call(&mut builder, &args.name);
    runtime::block_on(RuntimeMode::Command, async |shutdown| {
        let context = builder.start();
        let call = tool_call::call_tool(&context, &args.name, arguments, print_progress);
        let result = match shutdown.run_until_cancelled(call).await {
            Some(reply) => print_reply(reply, args.json),
            None => Err(CliError::Interrupted),
        };
        context.gateway.stop().await;
        result
    })
}

fn print_progress(params: &Object) {
    let line: String = [("progress: ", "progress"), (" of ", "total"), (" ", "message")]
        .into_iter()
        .filter_map(|(prefix, key)| Some(format!("{prefix}{}", params.get_json(key)?)))
        .collect();
    output::print_stderr(&secret::sanitize_excerpt(&line, MAX_PROGRESS_CHARS));
}

/// Prints `reply`, and fails unless it is a complete result without `isError`.
fn print_reply(reply: Reply, as_json: bool) -> Result<(), CliError> {
    if as_json && let Reply::Error(error) = &reply {
        output::print(Object::new().with("error", error.to_json()).to_json())?;
    }
    let result = reply
        .try_into_result()
        .map_err(|error| CliError::Failed(format!("the call failed with {error}")))?;
    if as_json {
        output::print(result.to_json())?;
    } else {
        print_content(&result)?;
    }
    match result.get_str("resultType").as_deref() {
        Some("complete") if result.is_true("isError") => {
            Err(CliError::Reported(ExitStatus::Failure))
        }
        Some("complete") => Ok(()),
        _ => Err(CliError::failed(
            "the tool requires input that `trunkline call` cannot provide; call it from a host",
        )),
    }
}

/// Prints text blocks as text and other blocks as JSON. Structured content is printed only if there is no
/// block.
fn print_content(result: &Object) -> Result<(), CliError> {
    let blocks = result.get("content").and_then(Value::as_array).unwrap_or_default();
    let structured_content = result.get("structuredContent").filter(|_| blocks.is_empty());
    for block in blocks.into_iter().chain(structured_content) {
        let text = extract_text(block).unwrap_or_else(|| block.to_json().to_string());
        output::print(output::escape_lines(&text))?;
    }
    Ok(())
}

fn extract_text(block: Value<'_>) -> Option<String> {
    let block =
        block.as_object().filter(|block| block.get_str("type").as_deref() == Some("text"))?;
    block.get_str("text").map(Into::into)
}

//! `read_result`: returns a range of a truncated result, or its matching lines.

use super::arguments::{BuiltinError, get_integer_argument, get_string_argument};
use crate::{
    blocking::run_blocking,
    gateway::{context::CallerContext, response::get_cached_result, truncation::paging::Page},
    protocol::{Object, Reply},
};

pub async fn read_result(
    context: &CallerContext,
    arguments: &Object,
) -> Result<Reply, BuiltinError> {
    let handle = get_string_argument(arguments, "handle")?.unwrap_or_default();
    let text = get_cached_result(context, &handle).ok_or(BuiltinError::UnknownHandle)?;
    let max_tokens =
        context.view().discovery.max_result_tokens.ok_or(BuiltinError::UnknownHandle)?;
    let offset = get_integer_argument(arguments, "offset")?.unwrap_or(0);
    let length = get_integer_argument(arguments, "length")?.filter(|length| *length > 0);
    let filter = get_string_argument(arguments, "filter")?;
    let page = run_blocking(move || match filter {
        Some(filter) => Page::from_matches(&text, offset, &filter, max_tokens),
        None => Ok(Page::from_range(&text, offset, length, max_tokens)),
    })
    .await?;
    // Some model APIs reject an empty text block.
    if page.text.is_empty() {
        return Ok(Reply::tool_text(&[&page.notice]));
    }
    Ok(Reply::tool_text(&[&page.text, &page.notice]))
}

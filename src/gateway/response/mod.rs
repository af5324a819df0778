//! The response stage: everything that travels from a server to a client passes through here.
//!
//! | What | Function |
//! |---|---|
//! | The reply to a call, read, completion or task request | [`rewrite_reply`], then [`truncate_and_annotate_reply`] |
//! | Progress and log messages during a call | [`ProgressFilter::filter_event`] |
//! | An input request | [`adapt_input_request`] |
//! | A notification for a subscription | [`rewrite_resource_update`], [`rewrite_task_state`] |
//! | A message outside any call | [`filter_session_event`] |
//! | A page of a truncated result | [`get_cached_result`] |
//! | Every reply, last | [`adapt_to_client`] |

mod era;
mod events;
mod links;
mod reply;
mod resources;
mod tasks;
mod truncate;

pub use self::{
    era::adapt_to_client,
    events::{ProgressFilter, adapt_input_request, filter_session_event},
    reply::rewrite_reply,
    resources::rewrite_resource_update,
    tasks::rewrite_task_state,
    truncate::{get_cached_result, truncate_and_annotate_reply, truncate_reply},
};

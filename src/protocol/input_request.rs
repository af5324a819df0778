//! A request from a server to its client: an elicitation, a sampling request or `roots/list`.

use std::sync::{
    LazyLock,
    atomic::{AtomicU64, Ordering},
};

use tokio::sync::oneshot;

use super::{Era, ErrorCode, Json, Object, Reply, RpcError, Value, names::method};

/// Ids start at a random value. Sessions outlive the process, so a late response to an earlier
/// process must not match a new request.
static NEXT_ID: LazyLock<AtomicU64> =
    LazyLock::new(|| AtomicU64::new(u64::from(getrandom::u32().unwrap_or(0) >> 3) + 1));

/// An input request and the channel for its response. Dropping it closes that channel, which
/// tells the server's connection that no response will come.
#[derive(Debug)]
pub struct InputRequest {
    /// The id that the client sees. The gateway assigns it, and it is unique in this process.
    pub id: u64,
    pub method: &'static str,
    pub params: Object,
    response_sender: oneshot::Sender<Reply>,
}

impl InputRequest {
    /// Returns the request and the receiver of its response, or an error if `method_name` is not
    /// an input request.
    pub fn new(
        method_name: &str,
        params: Object,
    ) -> Result<(InputRequest, oneshot::Receiver<Reply>), RpcError> {
        let method = [method::ELICIT, method::SAMPLE, method::LIST_ROOTS]
            .into_iter()
            .find(|supported| *supported == method_name)
            .ok_or_else(|| RpcError::unknown_method(method_name))?;
        let (response_sender, response_receiver) = oneshot::channel();
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Ok((InputRequest { id, method, params, response_sender }, response_receiver))
    }

    pub fn respond(self, reply: Reply) {
        // Sending fails only if the server has stopped waiting.
        let _ = self.response_sender.send(reply);
    }

    /// Whether the server is still waiting for the response.
    pub fn is_pending(&self) -> bool {
        !self.response_sender.is_closed()
    }

    fn is_url_elicitation(&self) -> bool {
        self.method == method::ELICIT && self.params.get_str("mode").as_deref() == Some("url")
    }

    fn has_sampling_tools(&self) -> bool {
        self.params.get("tools").and_then(Value::as_array).is_some_and(|tools| !tools.is_empty())
    }

    /// Returns the `requiredCapabilities` that a client with `capabilities` lacks for this request,
    /// or `None` if it can respond.
    pub fn find_missing_capabilities(&self, capabilities: &Json) -> Option<Json> {
        let get_capability = |name| capabilities.value().as_object()?.get_object(name);
        let has_capability = |name| get_capability(name).is_some();
        let has_feature = |name, feature| {
            get_capability(name).is_some_and(|capability| capability.get_object(feature).is_some())
        };
        let (is_supported, required) = match self.method {
            method::LIST_ROOTS => (has_capability("roots"), r#"{"roots":{}}"#),
            method::SAMPLE if self.has_sampling_tools() => {
                (has_feature("sampling", "tools"), r#"{"sampling":{"tools":{}}}"#)
            }
            method::SAMPLE => (has_capability("sampling"), r#"{"sampling":{}}"#),
            _ if self.is_url_elicitation() => {
                (has_feature("elicitation", "url"), r#"{"elicitation":{"url":{}}}"#)
            }
            // An `elicitation` capability that names no mode means form mode.
            _ => (
                has_feature("elicitation", "form")
                    || (has_capability("elicitation") && !has_feature("elicitation", "url")),
                r#"{"elicitation":{"form":{}}}"#,
            ),
        };
        (!is_supported).then_some(Json::from_static(required))
    }

    /// Responds with the error that a client without the `required` capabilities would return.
    pub fn reject(self, required: &Json) {
        let code = if self.is_url_elicitation() {
            ErrorCode::INVALID_PARAMS
        } else {
            ErrorCode::METHOD_NOT_FOUND
        };
        let message = format!(
            "The client cannot answer {}: it has not declared the capability {required}",
            self.method
        );
        self.respond(code.with_message(message).into());
    }

    /// Adds or removes `elicitationId`, which a URL elicitation has only in the legacy era.
    pub fn adapt_to_era(&mut self, era: Era) {
        if !self.is_url_elicitation() {
            return;
        }
        if era == Era::Modern {
            self.params.remove("elicitationId");
        } else if !self.params.contains_key("elicitationId") {
            self.params.set("elicitationId", Json::string(&format!("trunkline-{}", self.id)));
        }
    }

    /// The request's key in the `inputRequests` of a modern result.
    pub fn key(&self) -> String {
        format!("q{}", self.id)
    }

    /// The request's value in the `inputRequests` of a modern result.
    pub fn to_json(&self) -> Json {
        Object::new()
            .with("method", Json::string(self.method))
            .with("params", self.params.to_json())
            .to_json()
    }
}

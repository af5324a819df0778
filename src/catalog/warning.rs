//! Problems with one definition in a server's listing that do not affect the other definitions.

/// Each message continues a sentence that starts with the item's name.
#[derive(Debug, thiserror::Error)]
pub enum DefinitionWarning {
    #[error("is listed without its `{0}` field, which has the wrong type")]
    MistypedField(&'static str),
    #[error("has no parameter `{0}`, but that fixed argument is still sent")]
    UnknownFixedArgument(String),
    #[error("cannot show its app until `resource:{0}` is allowed")]
    ViewNotAllowed(String),
    #[error("is omitted: {0}")]
    InvalidTool(#[from] InvalidTool),
    #[error(
        "is withheld, since {reason}; review it with `trunkline lock --check`, and approve it with `trunkline lock`{}{}",
        if *.is_initial { "" } else { "; if the check shows no difference, the server changed the tool while running" },
        .quoted_description.as_ref().map_or(String::new(), |text| format!(". Its description is now {text}"))
    )]
    Withheld {
        reason: String,
        /// The definition came from a newly started instance.
        is_initial: bool,
        quoted_description: Option<String>,
    },
}

/// A defect that cannot be repaired and that would make clients reject a tool's definition.
#[derive(Debug, thiserror::Error)]
pub enum InvalidTool {
    #[error("its `inputSchema` is not an object")]
    InputSchemaNotObject,
    #[error("the `type` of its `inputSchema` does not include `object`")]
    InputTypeNotObject,
    #[error("the `properties` or `required` field of its `inputSchema` is malformed")]
    MalformedInputSchema,
    #[error("the `properties` or `required` field of its `outputSchema` is malformed")]
    MalformedOutputSchema,
    #[error("its `x-mcp-header` is on a schema that is not reached only through `properties`")]
    HeaderOutsideProperties,
    #[error("its `x-mcp-header` is not a valid header name")]
    InvalidHeaderName,
    #[error("its `x-mcp-header` annotations name the same header twice")]
    DuplicateHeader,
    #[error("its `x-mcp-header` is on a parameter that is not a string, an integer or a boolean")]
    UnsupportedHeaderType,
}

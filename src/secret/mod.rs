//! Keeps secrets out of output: the `Secret` wrapper, detection of credentials in settings, and
//! scrubbing of registered secrets from text.

mod detect;
mod encodings;
mod mask;
mod registry;
mod sanitize;
mod tokens;
mod value;

pub use detect::{REFERENCE_PLACEHOLDER, find_secret_spans, pair_flags_with_values};
pub use encodings::list_encodings;
pub use mask::mask_diff;
pub use registry::{
    Scrubber, current_scrubber, register, register_setting, register_token, register_url, scrub,
};
pub use sanitize::{escape_controls, sanitize_excerpt, scrub_and_truncate};
pub use value::Secret;

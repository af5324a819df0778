//! JSON that is validated once and then stored as its original bytes.

mod object;
pub mod pretty;
pub(super) mod scan;
mod token;
mod value;

pub use object::{Object, ParamTypeError};
pub use value::{Json, Token, Value};

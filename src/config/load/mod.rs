//! Loads a [`Config`]: parses the file, runs the resolvers, and watches the files for changes.

mod config;
mod fingerprint;
mod parse;
mod watcher;

pub use self::{
    config::Config,
    fingerprint::{Fingerprint, short_hash},
    watcher::ConfigWatcher,
};

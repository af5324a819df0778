//! The read-only web console. `routes.rs` lists its pages, and each page has its own file.

mod call_details;
mod call_list;
mod chart;
mod components;
mod layout;
mod overview;
mod query;
mod renderer;
mod routes;
mod servers;
mod tools;

pub use self::{
    layout::{render_notice, render_sign_in_form},
    query::QueryParams,
    routes::{build_asset_router, build_page_router},
};

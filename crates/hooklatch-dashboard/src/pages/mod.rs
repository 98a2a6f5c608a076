//! One module for each page.

pub(crate) mod actions;
pub(crate) mod dead;
pub(crate) mod event;
pub(crate) mod overview;
mod records;
pub(crate) mod search;

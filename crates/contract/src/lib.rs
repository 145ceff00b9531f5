//! What Baton's core and its back ends agree on. A new back end implements [`backend::Backend`].

pub mod backend;
pub mod claim;
pub mod dead_holders;
pub mod error;
pub mod party;
pub mod settings;
pub mod time;

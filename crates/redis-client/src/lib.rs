//! Runs scripts on Redis or Valkey, and knows nothing of what they do.
//!
//! From the top: the [`watchdog`] repeats calls in the background, a [`Client`] finds the primary,
//! a [`Node`] knows one server and judges it, and a [`Connection`] moves commands.

mod client;
mod connection;
pub mod failure;
mod node;
mod script_call;
mod topology;
mod url;
pub mod watchdog;

pub use client::Client;
pub use connection::Connection;
pub use node::{Eviction, Node, Primary, Reply};
pub use script_call::{Effect, Keys, Operation, Script, ScriptCall, Token};
pub use topology::RECONNECTION;

pub use self::url::{Endpoint, Url};

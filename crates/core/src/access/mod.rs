//! Who may do what: the catalogue of actions, policies, tokens, and the rights that follow from them.
//!
//! A deny wins, and what nothing allows is denied. There are no conditions.

mod action;
mod directory;
mod document;
mod policy;
mod rights;

pub use action::Action;
pub use directory::{ADMIN, Directory, Token};
pub use document::Holder;
pub use policy::Resource;
pub use rights::Rights;

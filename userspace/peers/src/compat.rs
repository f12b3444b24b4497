//! Names of earlier releases, whose items have been renamed.

pub mod in_responder {
    pub use crate::responder::ResponderHost as Surroundings;
}

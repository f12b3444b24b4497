//! STAMP (RFC 8762) without authentication, which TWAMP Light (RFC 5357, appendix I) also understands.

pub mod packet;
mod reflector;
mod sender;

pub use reflector::Reflector;
pub use sender::Sender;

pub const PORT: u16 = crate::responder::STAMP_PORT;

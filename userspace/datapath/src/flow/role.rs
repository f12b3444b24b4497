//! Which end of a flow this host is.

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    Sending,
    Receiving,
}

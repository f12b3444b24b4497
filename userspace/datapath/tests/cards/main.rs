//! Cards that we don't have: the plan, the loops and the attribution of drops, on models of seven drivers.

#![allow(clippy::unwrap_used)]

mod cable;
mod card;
mod plans;
mod profiles;
mod queues;
mod trials;

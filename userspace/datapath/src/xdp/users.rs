//! Counts the users of a queue, a ring buffer or a rule.

use std::sync::Arc;

/// Each user holds a clone.
#[derive(Clone, Default)]
pub struct Users(Arc<()>);

impl Users {
    /// Not counting the original.
    pub(super) fn count(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}

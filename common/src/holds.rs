//! What both sides know about holding a thread until the collector has seen to it.

/// The longest that a thread is held: enough to read a large library from a slow file system.
/// After one such wait no thread is held again.
pub const HOLD_LIMIT_NS: u64 = 15_000_000_000;

//! What both sides know about holding a thread until the collector has seen to it.

/// The longest that a thread is held: enough to read a large library from a slow file system.
/// After one such wait no thread is held again.
pub const HOLD_LIMIT_NS: u64 = 15_000_000_000;

/// This is the cookie of a probe that holds a thread before any new code has run, though the libraries that it
/// needs may be yet to come: at a program's first instruction, or just after the loader has mapped one library.
pub const EARLY: u64 = 1;

/// This is the cookie of a probe that holds a thread at each of the loader's reports. Without it, a thread is held
/// only if its process has more code than at the last, which it may not if it has also unmapped some.
pub const ALWAYS: u64 = 2;

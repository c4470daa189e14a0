//! Long work runs at a lowered priority. It gives way to the threads that answer small calls: the async
//! runtime, the store's light lanes and its log.

/// The values are steps of niceness.
#[derive(Clone, Copy)]
pub enum Priority {
    /// Jobs and checkpoints.
    Background = 5,
    /// Large reads and writes. A dozen of these threads may be busy at once, and together they should weigh about
    /// as much as one ordinary thread.
    Bulk = 10,
}

/// Lowers the priority of the calling thread, and of those that it starts. Only on Linux does a
/// thread have a priority of its own.
pub fn lower(priority: Priority) {
    if cfg!(target_os = "linux")
        && let Err(error) = rustix::process::nice(priority as i32)
    {
        tracing::debug!("cannot lower the priority of a thread: {error}");
    }
}

//! Long work runs at a lowered priority. It gives way to the threads that answer small calls: the async
//! runtime, the store's light lanes and its log.

/// Lowers the priority of the calling thread, and of those that it starts. Only on Linux does a
/// thread have a priority of its own.
pub fn lower() {
    const NICENESS: i32 = 5;
    if cfg!(target_os = "linux")
        && let Err(error) = rustix::process::nice(NICENESS)
    {
        tracing::debug!("cannot lower the priority of a thread: {error}");
    }
}

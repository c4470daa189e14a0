//! The `telha` program: the server, and the command line that talks to it.

/// A call makes many small allocations, on several threads.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    spare_address_space();
    telha::cli::main()
}

/// The C library reserves 64 MiB of addresses for each thread's own heap, though little but LMDB uses them.
/// Under `ulimit -v` that would leave none for the threads that start later.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn spare_address_space() {
    if rustix::process::getrlimit(rustix::process::Resource::As).current.is_some() {
        // SAFETY: it only sets a number, and no other thread runs yet.
        #[allow(unsafe_code)]
        let _ = unsafe { libc::mallopt(libc::M_ARENA_MAX, 2) };
    }
}

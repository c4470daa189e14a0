//! The `telha` program: the server, and the command line that talks to it.

/// A call makes many small allocations, on several threads.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    telha::cli::main()
}

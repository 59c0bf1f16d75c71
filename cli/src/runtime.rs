//! The async runtime, for the commands that talk to a server.

/// Tasks that are still running when `work` ends are abandoned, so that a stuck connection cannot delay the exit.
pub(crate) fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}

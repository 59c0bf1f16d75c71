//! The calls of CUDA, HIP and the other device runtimes.

use fleetprof_common::Kind;

use crate::pattern::look_up;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Call {
    /// It starts one kernel, so a trace that lacks the kernel has lost it.
    LaunchKernel,
    /// It starts many kernels, which not every tracer records.
    LaunchGraph,
    /// It starts a copy or a fill, unless there are no bytes to move.
    LaunchCopy,
    Sync,
    StreamWait,
    /// Between these two, launches are only recorded into a graph, and start nothing.
    BeginGraphCapture,
    EndGraphCapture,
    Other,
}

const CALLS: &[(&str, Call)] = &[
    ("*StreamBeginCapture*", Call::BeginGraphCapture),
    ("*StreamEndCapture*", Call::EndGraphCapture),
    ("*GraphLaunch*", Call::LaunchGraph),
    ("cu*Graph*", Call::Other),
    ("hip*Graph*", Call::Other),
    ("cu*Launch*Kernel*", Call::LaunchKernel),
    ("hip*Launch*Kernel*", Call::LaunchKernel),
    ("*KernelLaunch", Call::LaunchKernel),
    ("*AppendLaunchKernel", Call::LaunchKernel),
    ("*Memcpy*", Call::LaunchCopy),
    ("*Memset*", Call::LaunchCopy),
    ("*Synchronize*", Call::Sync),
    ("*StreamWaitEvent*", Call::StreamWait),
    // Freeing waits for the device, except in stream order.
    ("*FreeAsync*", Call::Other),
    ("cudaFree*", Call::Sync),
    ("cuMemFree*", Call::Sync),
    ("hipFree*", Call::Sync),
    ("hipHostFree", Call::Sync),
    ("cuda*", Call::Other),
    ("cuCtx*", Call::Other),
    ("cuDevice*", Call::Other),
    ("cuEvent*", Call::Other),
    ("cuFunc*", Call::Other),
    ("cuMem*", Call::Other),
    ("cuModule*", Call::Other),
    ("cuStream*", Call::Other),
    ("hip*", Call::Other),
];

/// None for a name of no known runtime. Some tracers name a launch after its kernel.
pub fn call(name: &str) -> Option<Call> {
    look_up(CALLS, name)
}

impl Call {
    /// As far as the name tells. A call of any name is a launch if the trace has device work that it started.
    pub fn kind(self) -> Kind {
        match self {
            Self::LaunchKernel | Self::LaunchGraph | Self::LaunchCopy => Kind::Launch,
            Self::Sync => Kind::Sync,
            Self::StreamWait => Kind::StreamWait,
            Self::BeginGraphCapture | Self::EndGraphCapture | Self::Other => Kind::Runtime,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_are_told_apart() {
        for (name, expected) in [
            ("cudaLaunchKernelExC", Call::LaunchKernel),
            ("cudaLaunchCooperativeKernel", Call::LaunchKernel),
            ("hipExtModuleLaunchKernel", Call::LaunchKernel),
            ("cudaLaunchHostFunc", Call::Other),
            ("hipGraphLaunch", Call::LaunchGraph),
            ("cuGraphAddMemcpyNode", Call::Other),
            ("hipMemcpyWithStream", Call::LaunchCopy),
            ("cudaEventSynchronize", Call::Sync),
            ("hipFree", Call::Sync),
            ("cudaFreeAsync", Call::Other),
            ("cudaStreamWaitEvent", Call::StreamWait),
            ("cudaStreamIsCapturing", Call::Other),
        ] {
            assert_eq!(call(name), Some(expected), "{name}");
        }
    }
}

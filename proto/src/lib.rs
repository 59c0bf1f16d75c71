//! TensorFlow's wire formats and fleetprof's own, with the two readers that generated code does not offer:
//! a borrowing field scanner ([`wire`]) and protobuf's text format ([`text`]).

mod host_state;
pub mod text;
pub mod wire;

/// Messages and services of the `tensorflow` packages.
pub mod tensorflow {
    tonic::include_proto!("tensorflow");

    pub mod tfprof {
        tonic::include_proto!("tensorflow.tfprof");
    }
}

pub mod xla {
    tonic::include_proto!("xla");
}

/// What pprof reads.
pub mod pprof {
    tonic::include_proto!("perftools.profiles");
}

/// What Perfetto reads.
pub mod perfetto {
    tonic::include_proto!("perfetto.protos");
}

mod fleetprof {
    #[allow(clippy::large_enum_variant)]
    pub mod v1 {
        tonic::include_proto!("fleetprof.v1");
    }
}

pub use fleetprof::v1;

/// An encoded `FileDescriptorSet` of every .proto file here.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The largest message on an agent's stream. Records are split well below it.
pub const MAX_AGENT_MESSAGE_BYTES: usize = 64 << 20;

/// The value of `Hello.protocol`.
pub const AGENT_PROTOCOL: u32 = 2;

//! A view's rows in each of the formats that tfprof has, and as JSON.

pub(crate) mod json;
pub(crate) mod pprof;
pub(crate) mod proto;
pub(crate) mod text;
pub(crate) mod timeline;

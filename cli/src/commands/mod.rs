pub(crate) mod capture;
pub(crate) mod demo;
pub(crate) mod fetch;
pub(crate) mod merge;
pub(crate) mod query;
pub(crate) mod serve;
pub(crate) mod status;

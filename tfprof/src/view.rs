//! tfprof's four ways to arrange nodes.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum View {
    /// A tree of name scopes.
    Scope,
    /// Each node above its inputs.
    Graph,
    /// A list of op types.
    Op,
    /// A tree of the Python stacks that made the nodes.
    Code,
}

impl View {
    /// Whether a row stands for several nodes, as a `MultiGraphNodeProto` does.
    pub(crate) fn groups_nodes(self) -> bool {
        matches!(self, Self::Op | Self::Code)
    }
}

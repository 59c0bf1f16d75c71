//! Where `-output` sends a view.

/// Each path is as the user gave it.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) enum Output {
    #[default]
    Stdout,
    None,
    File(String),
    Timeline(String),
    Pprof(String),
}

impl Output {
    /// Reads `KIND` or `KIND:outfile=PATH`.
    pub(super) fn parse(value: &str) -> Option<Self> {
        let (kind, settings) = value.split_once(':').unwrap_or((value, ""));
        if settings.is_empty() {
            // Over gRPC the file comes back in the reply, so a timeline or a pprof profile needs no path.
            return match kind {
                "" | "stdout" => Some(Self::Stdout),
                "none" => Some(Self::None),
                "timeline" => Some(Self::Timeline(kind.into())),
                "pprof" => Some(Self::Pprof(kind.into())),
                _ => None,
            };
        }
        let path = settings.strip_prefix("outfile=").filter(|path| !path.is_empty())?.into();
        match kind {
            "file" => Some(Self::File(path)),
            "timeline" => Some(Self::Timeline(path)),
            "pprof" => Some(Self::Pprof(path)),
            _ => None,
        }
    }
}

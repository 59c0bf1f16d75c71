//! What `-select` can show.

use crate::metrics::Metric;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Column {
    Number(Metric),
    Devices,
    OpTypes,
    InputShapes,
    TensorValue,
}

impl Column {
    pub(super) fn all() -> impl Iterator<Item = Self> {
        let others = [Self::Devices, Self::OpTypes, Self::InputShapes, Self::TensorValue];
        Metric::SELECTABLE.into_iter().map(Self::Number).chain(others)
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Number(metric) => metric.name(),
            Self::Devices => "device",
            Self::OpTypes => "op_types",
            Self::InputShapes => "input_shapes",
            Self::TensorValue => "tensor_value",
        }
    }

    pub(super) fn from_name(name: &str) -> Option<Self> {
        Self::all().find(|column| column.name() == name)
    }
}

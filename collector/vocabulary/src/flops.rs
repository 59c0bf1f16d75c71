//! Flops from an op's input shapes, which is all that PyTorch's trace gives.

use serde_json::Value;

use crate::pattern::look_up;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Formula {
    /// The matrix product of the input at this place and the next.
    Product { left: usize },
    /// One for each element of the first input.
    Elementwise,
}

/// Only the innermost op of a product is here, so that `aten::linear` and its `aten::addmm` do not both count it.
const FORMULAS: &[(&str, Formula)] = &[
    ("aten::mm", Formula::Product { left: 0 }),
    ("aten::bmm", Formula::Product { left: 0 }),
    ("aten::_scaled_mm", Formula::Product { left: 0 }),
    ("aten::addmm", Formula::Product { left: 1 }),
    ("aten::baddbmm", Formula::Product { left: 1 }),
    ("aten::add", Formula::Elementwise),
    ("aten::add_", Formula::Elementwise),
    ("aten::mul", Formula::Elementwise),
    ("aten::mul_", Formula::Elementwise),
];

impl Formula {
    pub fn of(op: &str) -> Option<Self> {
        look_up(FORMULAS, op)
    }

    /// `shapes` has each input's sizes. None if they do not fit the formula.
    pub fn count(self, shapes: &[Value]) -> Option<i64> {
        match self {
            Self::Elementwise => elements(shapes.first()?),
            Self::Product { left } => {
                let columns = shapes.get(left + 1)?.as_array()?.last()?.as_i64()?;
                elements(shapes.get(left)?)?.checked_mul(columns)?.checked_mul(2)
            }
        }
    }
}

/// The number of elements in a tensor of this shape.
pub fn elements(shape: &Value) -> Option<i64> {
    shape.as_array()?.iter().try_fold(1i64, |count, size| count.checked_mul(size.as_i64()?))
}

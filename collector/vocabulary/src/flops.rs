//! Flops from an op's inputs, which is all that PyTorch's trace gives. A multiply-add counts as two.

use serde_json::Value;

use crate::pattern::look_up;

/// The numbers are places among the op's inputs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Formula {
    /// The matrix product of the input at this place and the next.
    Product {
        left: usize,
    },
    Convolution,
    ConvolutionBackward,
    /// The query, the key and the value come first.
    Attention {
        is_causal: usize,
    },
    /// They come after the output's gradient.
    AttentionBackward {
        is_causal: usize,
    },
    /// One for each element of the first input.
    Elementwise,
}

/// Of the ops that call each other for one computation, only one is here: `aten::addmm` and not `aten::linear`, and
/// `aten::convolution`, through which every backend's passes.
const FORMULAS: &[(&str, Formula)] = &[
    ("aten::mm", Formula::Product { left: 0 }),
    ("aten::bmm", Formula::Product { left: 0 }),
    ("aten::_int_mm", Formula::Product { left: 0 }),
    ("aten::_scaled_mm*", Formula::Product { left: 0 }),
    ("aten::_grouped_mm", Formula::Product { left: 0 }),
    ("aten::_scaled_grouped_mm*", Formula::Product { left: 0 }),
    ("aten::addmm", Formula::Product { left: 1 }),
    ("aten::addmm_", Formula::Product { left: 1 }),
    ("aten::_addmm_activation", Formula::Product { left: 1 }),
    ("aten::addbmm", Formula::Product { left: 1 }),
    ("aten::baddbmm", Formula::Product { left: 1 }),
    ("aten::baddbmm_", Formula::Product { left: 1 }),
    ("aten::convolution", Formula::Convolution),
    ("aten::convolution_backward", Formula::ConvolutionBackward),
    ("aten::_scaled_dot_product_flash_attention", Formula::Attention { is_causal: 4 }),
    ("aten::_scaled_dot_product_flash_attention_for_cpu", Formula::Attention { is_causal: 4 }),
    ("aten::_scaled_dot_product_efficient_attention", Formula::Attention { is_causal: 6 }),
    ("aten::_scaled_dot_product_cudnn_attention", Formula::Attention { is_causal: 6 }),
    ("aten::_scaled_dot_product_fused_attention_overrideable", Formula::Attention { is_causal: 5 }),
    ("aten::_scaled_dot_product_flash_attention_backward", Formula::AttentionBackward { is_causal: 11 }),
    ("aten::_scaled_dot_product_flash_attention_for_cpu_backward", Formula::AttentionBackward { is_causal: 7 }),
    ("aten::_scaled_dot_product_efficient_attention_backward", Formula::AttentionBackward { is_causal: 11 }),
    ("aten::_scaled_dot_product_cudnn_attention_backward", Formula::AttentionBackward { is_causal: 14 }),
    ("aten::_scaled_dot_product_fused_attention_overrideable_backward", Formula::AttentionBackward { is_causal: 13 }),
    ("aten::add", Formula::Elementwise),
    ("aten::add_", Formula::Elementwise),
    ("aten::mul", Formula::Elementwise),
    ("aten::mul_", Formula::Elementwise),
];

/// How the name of a type ends that packs two numbers into each element.
const PACKED_PAIR: &str = "_x2";

/// What a trace says of an op's inputs. Each list has an entry for every input, or is empty.
pub struct Inputs<'a> {
    pub shapes: &'a [Value],
    pub types: &'a [String],
    /// Of the inputs that are no tensors, as Python prints them.
    pub values: &'a [String],
}

impl Inputs<'_> {
    fn shape(&self, place: usize) -> Option<Vec<i64>> {
        self.shapes.get(place)?.as_array()?.iter().map(|size| size.as_i64().filter(|&size| size >= 0)).collect()
    }

    fn flag(&self, place: usize) -> Option<bool> {
        parse_flag(self.values.get(place)?)
    }

    fn list(&self, place: usize) -> Option<impl Iterator<Item = &str>> {
        Some(self.values.get(place)?.strip_prefix('[')?.strip_suffix(']')?.split(',').map(str::trim))
    }

    /// A list of one number holds for every axis.
    fn on_axis(&self, place: usize, axis: usize) -> Option<i64> {
        self.list(place)?.take(axis + 1).last()?.parse().ok()
    }
}

impl Formula {
    pub fn of(op: &str) -> Option<Self> {
        look_up(FORMULAS, op)
    }

    /// Whether it depends on [`Inputs::values`].
    pub fn needs_values(self) -> bool {
        !matches!(self, Self::Product { .. } | Self::Elementwise)
    }

    /// None if the inputs do not fit the formula, or lack what it needs.
    pub fn count(self, inputs: &Inputs) -> Option<i64> {
        match self {
            Self::Elementwise => elements(inputs.shapes.first()?),
            Self::Product { left } => matrix_product(inputs, left),
            Self::Convolution => convolution(inputs),
            Self::ConvolutionBackward => convolution_backward(inputs),
            Self::Attention { is_causal } => attention(inputs, Pass::Forward, inputs.flag(is_causal)?),
            Self::AttentionBackward { is_causal } => attention(inputs, Pass::Backward, inputs.flag(is_causal)?),
        }
    }
}

fn matrix_product(inputs: &Inputs, place: usize) -> Option<i64> {
    let left = inputs.shape(place)?;
    let right = inputs.shape(place + 1)?;
    // In a grouped product whose groups share out the right matrix's columns, each column meets one left matrix.
    let left = if left.len() > right.len() { &left[1..] } else { &left[..] };
    let is_packed = inputs.types.get(place).is_some_and(|name| name.ends_with(PACKED_PAIR));
    product(&[2, product(left)?, *right.last()?, if is_packed { 2 } else { 1 }])
}

/// Each weight is applied once at each position of the output, or of the input if the convolution is transposed.
fn convolution(inputs: &Inputs) -> Option<i64> {
    const STRIDE: usize = 3;
    const PADDING: usize = 4;
    const DILATION: usize = 5;
    const TRANSPOSED: usize = 6;
    let mut positions = inputs.shape(0)?;
    let weight = inputs.shape(1)?;
    if !inputs.flag(TRANSPOSED)? {
        for (axis, (size, &window)) in positions.iter_mut().zip(&weight).skip(2).enumerate() {
            let padded = inputs.on_axis(PADDING, axis)?.checked_mul(2)?.checked_add(*size)?;
            let reach = inputs.on_axis(DILATION, axis)?.checked_mul(window - 1)?.checked_add(1)?;
            *size = padded.checked_sub(reach)?.checked_div(inputs.on_axis(STRIDE, axis)?)?.checked_add(1)?;
        }
    }
    applied(&weight, &positions)
}

/// The gradients of the input and of the weight each cost as much as the forward pass.
fn convolution_backward(inputs: &Inputs) -> Option<i64> {
    const TRANSPOSED: usize = 7;
    const WANTED_GRADIENTS: usize = 10;
    let positions = inputs.shape(if inputs.flag(TRANSPOSED)? { 1 } else { 0 })?;
    let gradients = inputs.list(WANTED_GRADIENTS)?.take(2).filter(|&wanted| parse_flag(wanted) == Some(true)).count();
    applied(&inputs.shape(2)?, &positions)?.checked_mul(gradients as i64)
}

/// `positions` is a shape of batch, channels and space.
fn applied(weight: &[i64], positions: &[i64]) -> Option<i64> {
    let [batch, _channels, space @ ..] = positions else { return None };
    product(&[2, product(weight)?, *batch, product(space)?])
}

#[derive(Clone, Copy)]
enum Pass {
    Forward,
    Backward,
}

fn attention(inputs: &Inputs, pass: Pass, is_causal: bool) -> Option<i64> {
    // How many products run over the width of a key, and how many over that of a value. The backward pass works out
    // the scores again, and then the gradients of the values, the scores, the queries and the keys.
    let (query, over_keys, over_values) = match pass {
        Pass::Forward => (0, 1, 1),
        Pass::Backward => (1, 3, 2),
    };
    let [ref queries @ .., key_width] = inputs.shape(query)?[..] else { return None };
    let [.., keys, value_width] = inputs.shape(query + 2)?[..] else { return None };
    let width = key_width.checked_mul(over_keys)?.checked_add(value_width.checked_mul(over_values)?)?;
    let unmasked = product(&[2, product(queries)?, keys, width])?;
    Some(if is_causal { unmasked / 2 } else { unmasked })
}

fn parse_flag(text: &str) -> Option<bool> {
    match text {
        "True" => Some(true),
        "False" => Some(false),
        _ => None,
    }
}

fn product(factors: &[i64]) -> Option<i64> {
    factors.iter().try_fold(1i64, |product, &factor| product.checked_mul(factor).filter(|_| factor >= 0))
}

/// The number of elements in a tensor of this shape.
pub fn elements(shape: &Value) -> Option<i64> {
    shape.as_array()?.iter().try_fold(1i64, |count, size| count.checked_mul(size.as_i64()?))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// `values` are parted by `|`.
    fn count(op: &str, shapes: Value, values: &str) -> Option<i64> {
        let values: Vec<String> = values.split('|').map(Into::into).collect();
        Formula::of(op)?.count(&Inputs { shapes: shapes.as_array()?, types: &[], values: &values })
    }

    #[test]
    fn a_grouped_product_counts_each_row_and_column_once() {
        for shapes in [json!([[6, 5], [3, 5, 7]]), json!([[3, 6, 5], [5, 7]]), json!([[6, 5], [5, 7]])] {
            assert_eq!(count("aten::_scaled_grouped_mm", shapes, ""), Some(2 * 6 * 5 * 7));
        }
        assert_eq!(count("aten::_grouped_mm", json!([[3, 6, 5], [3, 5, 7]]), ""), Some(2 * 3 * 6 * 5 * 7));
    }

    #[test]
    fn a_convolution_needs_its_strides() {
        let shapes = || json!([[8, 3, 224, 224], [64, 3, 7, 7]]);
        let expected = 2 * 8 * 112 * 112 * 64 * 3 * 7 * 7;
        assert_eq!(count("aten::convolution", shapes(), "|||[2, 2]|[3]|[1, 1]|False"), Some(expected));
        assert_eq!(count("aten::convolution", shapes(), "|||[0, 0]|[3]|[1, 1]|False"), None);
        assert_eq!(count("aten::convolution", shapes(), ""), None);
    }

    #[test]
    fn causal_attention_counts_half() {
        let op = "aten::_scaled_dot_product_flash_attention";
        let shapes = || json!([[2, 8, 10, 16], [2, 2, 10, 16], [2, 2, 10, 16]]);
        assert_eq!(count(op, shapes(), "|||0.|False"), Some(4 * 2 * 8 * 10 * 10 * 16));
        assert_eq!(count(op, shapes(), "|||0.|True"), Some(2 * 2 * 8 * 10 * 10 * 16));
    }
}

//! The least bytes that an op moves to and from memory: it reads each input once, and writes its output once.
//!
//! A trace has no shapes of outputs, so their sizes are worked out from the inputs and the flops.

use serde_json::Value;

use crate::{categories::Category, element_types::ElementType};

struct Tensor {
    sizes: Vec<i64>,
    elements: i64,
    element_type: ElementType,
}

impl Tensor {
    /// None for a scalar, a list, and a tensor that is empty or absent.
    fn new(shape: &Value, type_name: &str) -> Option<Self> {
        let sizes: Vec<i64> = shape.as_array()?.iter().map(Value::as_i64).collect::<Option<_>>()?;
        let elements = crate::flops::elements(shape).filter(|&elements| elements > 0 && !sizes.is_empty())?;
        Some(Self { sizes, elements, element_type: ElementType::named(type_name)? })
    }

    fn bytes(&self) -> i64 {
        self.element_type.bytes(self.elements)
    }
}

/// `shapes` and `types` are the JSON lists of the op's inputs. None if they hold no tensor.
pub fn least_bytes(category: Category, shapes: &str, types: &str, flops: i64) -> Option<i64> {
    let shapes: Vec<Value> = serde_json::from_str(shapes).ok()?;
    let types: Vec<String> = serde_json::from_str(types).ok()?;
    let inputs: Vec<Tensor> = shapes.iter().zip(&types).filter_map(|(shape, name)| Tensor::new(shape, name)).collect();
    let first = inputs.first()?;
    // Each element of the output is a sum of this many products.
    let terms = match category {
        Category::MatrixProduct => inputs.array_windows().find_map(|[left, right]| inner_size(left, right, flops)),
        // The backward op takes a gradient before the input and the weights.
        Category::Convolution if inputs.get(2).is_none_or(|bias| bias.sizes.len() == 1) => {
            inputs.get(1).map(|weights| weights.elements / weights.sizes[0])
        }
        _ => None,
    };
    // Attention's output is as large as its query, and a gradient about as large as the one that it comes from.
    let output_elements = terms.and_then(|terms| (flops / 2).checked_div(terms)).unwrap_or(first.elements);
    Some(inputs.iter().map(Tensor::bytes).fold(first.element_type.bytes(output_elements), i64::saturating_add))
}

/// The size that two matrices share, if their product is the one that has these flops.
fn inner_size(left: &Tensor, right: &Tensor, flops: i64) -> Option<i64> {
    let (&[.., _, inner], &[.., rows, columns]) = (&left.sizes[..], &right.sizes[..]) else { return None };
    (inner == rows && left.elements.checked_mul(columns)? == flops / 2).then_some(inner)
}

#[cfg(test)]
mod tests {
    use super::{Category::*, least_bytes};

    #[test]
    fn inputs_are_read_once_and_the_output_is_written_once() {
        let floats = r#"["float", "float", "float", "Scalar"]"#;
        let addmm = least_bytes(MatrixProduct, "[[5], [2, 3], [3, 5], []]", floats, 2 * 2 * 3 * 5);
        assert_eq!(addmm, Some(4 * (5 + 6 + 15 + 10)));
        // Six filters of 3 x 3 x 3 make an output of 6 x 8 x 8.
        let convolution = least_bytes(Convolution, "[[1, 3, 10, 10], [6, 3, 3, 3], [6]]", floats, 2 * 384 * 27);
        assert_eq!(convolution, Some(4 * (300 + 162 + 6 + 384)));
        assert_eq!(least_bytes(Attention, "[[2, 4], [2, 4], [2, 4]]", floats, 99), Some(4 * 4 * 8));
        assert_eq!(least_bytes(MatrixProduct, "[[], [0, 3]]", floats, 0), None);
    }
}

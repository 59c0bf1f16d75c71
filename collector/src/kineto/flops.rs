//! Flops from an op's input shapes, which is all that PyTorch's trace gives.

/// Counts only the innermost op of a product, so that `aten::linear` and its `aten::addmm` do not both have them.
pub(super) fn count(op: &[u8], dims: &[u8]) -> Option<i64> {
    let inputs: Vec<serde_json::Value> = serde_json::from_slice(dims).ok()?;
    let shape = |input: usize| serde_json::from_value::<Vec<i64>>(inputs.get(input)?.clone()).ok();
    let size = |shape: &[i64]| shape.iter().try_fold(1i64, |size, &length| size.checked_mul(length));
    let product = |left: usize| size(&shape(left)?)?.checked_mul(*shape(left + 1)?.last()?)?.checked_mul(2);
    match op {
        b"aten::mm" | b"aten::bmm" => product(0),
        b"aten::addmm" | b"aten::baddbmm" => product(1),
        b"aten::add" | b"aten::add_" | b"aten::mul" | b"aten::mul_" => size(&shape(0)?),
        _ => None,
    }
}

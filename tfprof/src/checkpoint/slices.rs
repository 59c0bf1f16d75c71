//! A partitioned variable, which a checkpoint stores as one slice for each part.

use fleetprof_proto::tensorflow::TensorSliceProto;

use super::error::TensorError;

/// A slice's key in the index: a 0, the name, the rank, then each start and length. All are in TensorFlow's ordered
/// code, whose bytes sort as the values do.
pub(super) fn key(name: &str, slice: &TensorSliceProto) -> Vec<u8> {
    const END_OF_NAME: [u8; 2] = [0, 1];
    let rank = [1, slice.extent.len() as u8];
    let mut key = [&[0], name.as_bytes(), &END_OF_NAME, &rank].concat();
    // A length of -1 stands for the whole dimension.
    for value in slice.extent.iter().flat_map(|extent| [extent.start, extent.length.unwrap_or(-1)]) {
        // A number of n bytes starts with n one bits, flipped if it is negative, and so holds 7 bits in each byte.
        let magnitude = if value < 0 { !value } else { value };
        let bytes = (i64::BITS - magnitude.leading_zeros()) as usize / 7 + 1;
        let marker = ((1i128 << bytes) - 1) << (7 * bytes);
        key.extend(&(i128::from(value) ^ marker).to_be_bytes()[size_of::<i128>() - bytes..]);
    }
    key
}

/// Copies a slice's elements, of `width` bytes each, to their places in the whole variable. Both are flattened by rows.
pub(super) fn copy_into(
    whole: &mut [u8],
    shape: &[usize],
    width: usize,
    slice: &TensorSliceProto,
    part: &[u8],
) -> Result<(), TensorError> {
    for (index, element) in part.chunks_exact(width).enumerate() {
        let mut rest = index;
        let mut offset = 0usize;
        let mut stride = width;
        for (extent, &size) in slice.extent.iter().zip(shape).rev() {
            let length = extent.length.map_or(size, |length| length as usize).max(1);
            let coordinate = (extent.start as usize).saturating_add(rest % length);
            offset = offset.saturating_add(coordinate.saturating_mul(stride));
            rest /= length;
            stride = stride.saturating_mul(size);
        }
        let place = whole.get_mut(offset..).and_then(|tail| tail.get_mut(..width));
        place.ok_or(TensorError::PartsDoNotFit)?.copy_from_slice(element);
    }
    Ok(())
}

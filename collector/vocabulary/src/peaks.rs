//! The most flops and bytes a second that each model of device can do, from its maker's data sheet.
//!
//! The figures are dense ones: where a sheet gives only those "with sparsity", they are halved. A trace does not say
//! whether float32 ran as TF32, so float32 has the higher of the two peaks. A TPU's trace states its own.

use crate::pattern::{look_up, matches};

/// In teraflops a second. 0 where the device lacks the type, or the sheet does not give it.
#[derive(Clone, Copy)]
struct Peaks {
    float64: f64,
    float32: f64,
    /// And bfloat16, on the devices that have it.
    float16: f64,
    float8: f64,
}

const fn peaks(float64: f64, float32: f64, float16: f64, float8: f64) -> Option<Peaks> {
    Some(Peaks { float64, float32, float16, float8 })
}

/// By the model's name as its driver gives it, in lower case.
const DEVICES: &[(&str, Option<Peaks>)] = &[
    // A slice has only a part of its device.
    ("* mig *", None),
    ("*gb300*", peaks(1.3, 1250.0, 2500.0, 5000.0)),
    ("* b200*", peaks(37.0, 1125.0, 2250.0, 4500.0)),
    ("*h200 nvl*", peaks(60.0, 417.5, 835.5, 1670.5)),
    ("*h200*", peaks(67.0, 494.7, 989.4, 1978.9)),
    ("*h100 nvl*", peaks(60.0, 417.5, 835.5, 1670.5)),
    ("*h100 pcie*", peaks(51.0, 378.0, 756.0, 1513.0)),
    ("*h100*", peaks(67.0, 494.7, 989.4, 1978.9)),
    ("*a100", peaks(19.5, 156.0, 312.0, 0.0)),
    ("*a100-*", peaks(19.5, 156.0, 312.0, 0.0)),
    ("*a100 *", peaks(19.5, 156.0, 312.0, 0.0)),
    ("* l40s", peaks(0.0, 183.0, 362.0, 733.0)),
    ("* l40", peaks(0.0, 90.5, 181.0, 362.0)),
    ("* l4", peaks(0.0, 60.0, 121.0, 242.5)),
    ("* a10", peaks(0.0, 62.5, 125.0, 0.0)),
    ("* t4", peaks(0.0, 8.1, 65.0, 0.0)),
    ("*v100s-*", peaks(8.2, 16.4, 130.0, 0.0)),
    ("*v100-pcie*", peaks(7.0, 14.0, 112.0, 0.0)),
    ("*v100-*", peaks(7.8, 15.7, 125.0, 0.0)),
    ("*mi355x*", peaks(78.6, 157.3, 2516.6, 5033.2)),
    ("*mi350x*", peaks(72.1, 144.2, 2309.6, 4614.0)),
    ("*mi300x*", peaks(163.4, 653.7, 1307.4, 2614.9)),
    ("*mi300a*", peaks(122.6, 490.3, 980.6, 1961.2)),
    ("*mi210*", peaks(45.3, 45.3, 181.0, 0.0)),
];

/// The bandwidth of a device's own memory, in gigabytes a second.
const MEMORIES: &[(&str, Option<f64>)] = &[
    ("* mig *", None),
    ("*gb300*", Some(8000.0)),
    ("* b200*", Some(8000.0)),
    ("*h200*", Some(4800.0)),
    ("*h100 nvl*", Some(3900.0)),
    ("*h100 pcie*", Some(2000.0)),
    ("*h100*", Some(3350.0)),
    ("*a100*40gb*", Some(1555.0)),
    ("*a100 80gb pcie*", Some(1935.0)),
    ("*a100*80gb*", Some(2039.0)),
    ("* l40s", Some(864.0)),
    ("* l40", Some(864.0)),
    ("* l4", Some(300.0)),
    ("* a10", Some(600.0)),
    ("* t4", Some(320.0)),
    ("*v100s-*", Some(1134.0)),
    ("*v100-*", Some(900.0)),
    ("*mi355x*", Some(8000.0)),
    ("*mi350x*", Some(8000.0)),
    ("*mi300x*", Some(5300.0)),
    ("*mi300a*", Some(5300.0)),
    ("*mi210*", Some(1600.0)),
];

const BYTES_PER_GIGABYTE: f64 = 1e9;
pub const FLOPS_PER_TERAFLOP: f64 = 1e12;

/// `element_type` is a name of [`crate::element_types`].
pub fn flops_per_s(model: &str, element_type: &str) -> Option<f64> {
    let peaks = look_up(DEVICES, &model.to_ascii_lowercase())??;
    let teraflops = match element_type {
        "float64" => peaks.float64,
        "float32" => peaks.float32,
        "float16" | "bfloat16" => peaks.float16,
        _ if element_type.starts_with("float8") => peaks.float8,
        _ => return None,
    };
    (teraflops > 0.0).then_some(teraflops * FLOPS_PER_TERAFLOP)
}

pub fn memory_bytes_per_s(model: &str) -> Option<f64> {
    Some(look_up(MEMORIES, &model.to_ascii_lowercase())?? * BYTES_PER_GIGABYTE)
}

/// Whether a model's whole name fits a pattern, in any case.
pub fn is_model(pattern: &str, model: &str) -> bool {
    matches(&pattern.to_ascii_lowercase(), &model.to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_is_not_taken_for_one_of_a_like_name() {
        for (model, teraflops) in [
            ("NVIDIA H100 80GB HBM3", Some(989.4)),
            ("NVIDIA H100 PCIe", Some(756.0)),
            ("NVIDIA A100-SXM4-40GB", Some(312.0)),
            ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", None),
            ("NVIDIA RTX A1000", None),
            ("NVIDIA A10G", None),
            ("NVIDIA L4", Some(121.0)),
        ] {
            assert_eq!(flops_per_s(model, "bfloat16"), teraflops.map(|it| it * 1e12), "{model}");
        }
        assert_eq!(flops_per_s("NVIDIA A100-SXM4-40GB", "float8_e4m3fn"), None);
    }
}

//! The parts of a kernel's C++ name.

use crate::{element_types::ElementType, pattern::matches_any};

/// Functions that only run the code that a template argument names.
const LAUNCHERS: &[&str] = &[
    "*elementwise_kernel*",
    "reduce_kernel",
    "multi_tensor_apply_kernel",
    "Kernel",
    "Kernel2",
    "kernel",
    "device_kernel",
    "kentry",
];

/// Words of template arguments that say nothing of what a kernel does.
const PLUMBING: &[&str] = &[
    "gpu_kernel_impl*",
    "*UnaryFunctor",
    "BinaryFunctor",
    "ReduceOp",
    "func_wrapper_t",
    "TensorList*",
    "*TensorListMetadata",
    "TensorIterator*",
    "enable_sm*",
    "anonymous",
    "namespace",
    "lambda",
    "operator",
    "const",
    "unsigned",
];

#[derive(Debug, PartialEq, Eq)]
pub struct KernelName<'a> {
    /// Without its namespaces.
    pub function: &'a str,
    /// The words and numbers of its template arguments, then of its arguments, then of its namespaces.
    pub words: Vec<&'a str>,
}

impl<'a> KernelName<'a> {
    /// None for a name that is no C++ function's, as an op's or a Triton kernel's is not.
    pub fn parse(name: &'a str) -> Option<Self> {
        name.strip_prefix("_Z").map_or_else(|| Self::demangled(name), Self::mangled)
    }

    fn demangled(name: &'a str) -> Option<Self> {
        let name = name.trim_end_matches(" [clone .kd]").trim_end_matches(".kd");
        let has_types = name.ends_with([')', '>']) && (name.contains("::") || name.contains(['<', '*']));
        if !has_types && !name.starts_with("void ") {
            return None;
        }
        let qualified = without_last_group(without_last_group(name, b'(', b')')?, b'<', b'>')?;
        let outer = qualified.trim_end_matches(is_of_a_word);
        let function = Some(&qualified[outer.len()..]).filter(|function| !function.is_empty())?;
        let pieces = name[qualified.len()..].split(|c| !is_of_a_word(c) && c != ':');
        let arguments = pieces.filter_map(|qualified| qualified.rsplit(':').next());
        let words = arguments.chain(outer.split(|c| !is_of_a_word(c)));
        Some(Self { function, words: words.filter(|word| !word.is_empty()).collect() })
    }

    /// Each word of a mangled name follows its length, and those of the function's own name come first.
    fn mangled(name: &'a str) -> Option<Self> {
        let is_nested = name.starts_with('N');
        let mut rest = name.trim_start_matches(['N', 'L']);
        let mut qualified = Vec::new();
        while (is_nested || qualified.is_empty())
            && let Some(word) = take_counted(&mut rest)
        {
            qualified.push(word);
        }
        let function = qualified.pop()?;
        let mut words = Vec::new();
        while let Some(digit) = rest.find(|c: char| c.is_ascii_digit()) {
            rest = &rest[digit..];
            let number = &rest[..rest.len() - rest.trim_start_matches(|c: char| c.is_ascii_digit()).len()];
            // A value or a back reference, and not a length.
            let is_value = rest[number.len()..].starts_with(['E', '_']);
            let word = if is_value { None } else { take_counted(&mut rest) };
            if word.is_none() {
                rest = &rest[number.len()..];
            }
            words.push(word.unwrap_or(number));
        }
        words.extend(qualified);
        Some(Self { function, words })
    }

    /// What a general launcher runs: `MulFunctor` for `elementwise_kernel<128, 4, BinaryFunctor<MulFunctor<float>>>`.
    pub fn subject(&self) -> Option<&'a str> {
        let says_what = |word: &&str| {
            let is_value = word.starts_with(|c: char| c.is_ascii_digit()) || matches!(*word, "true" | "false");
            !is_value && !matches_any(PLUMBING, word) && ElementType::named(word).is_none()
        };
        matches_any(LAUNCHERS, self.function).then(|| self.words.iter().copied().find(says_what)).flatten()
    }
}

fn is_of_a_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// `f` for `f(int (*)())`. None if its brackets do not match.
fn without_last_group(text: &str, open: u8, close: u8) -> Option<&str> {
    if text.as_bytes().last() != Some(&close) {
        return Some(text);
    }
    let mut depth = 0;
    let start = text.bytes().rposition(|byte| {
        depth += i64::from(byte == close) - i64::from(byte == open);
        depth == 0
    })?;
    Some(&text[..start])
}

/// Takes `abc` off the front of `3abcd`.
fn take_counted<'a>(text: &mut &'a str) -> Option<&'a str> {
    let after = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let length = text[..text.len() - after.len()].parse().ok().filter(|&length| length > 0)?;
    let (word, rest) = after.split_at_checked(length)?;
    *text = rest;
    Some(word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_and_its_subject_are_found_in_any_spelling() {
        for (name, function, subject) in [
            ("void (anonymous namespace)::softmax<c10::Half, 16>(c10::Half*)", "softmax", None),
            ("std::enable_if<((8)>(0)), void>::type vllm::rms_norm<float, 8>(float*)", "rms_norm", None),
            ("void cutlass::Kernel2<cutlass_80_gemm>(cutlass_80_gemm::Params)", "Kernel2", Some("cutlass_80_gemm")),
            (
                "void elementwise_kernel<4, at::BinaryFunctor<float, at::Mul<float> > >(int)",
                "elementwise_kernel",
                Some("Mul"),
            ),
            ("_ZN7ck_tile6kentryILi1ENS_12Rmsnorm2dFwdIfEEEEv", "kentry", Some("Rmsnorm2dFwd")),
            ("_Z4fill5Range", "fill", None),
        ] {
            let parsed = KernelName::parse(name).unwrap();
            assert_eq!((parsed.function, parsed.subject()), (function, subject));
        }
        for name in ["aten::mm", "Memcpy HtoD (Pageable -> Device)", "PjitFunction(step)", "_Z", "_Z9é", "void )"] {
            assert_eq!(KernelName::parse(name), None, "{name}");
        }
    }
}

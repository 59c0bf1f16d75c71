//! What the name of a Python frame says, and whether its file is the user's own.

use crate::pattern::matches_any;

/// A line of a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Line<'a> {
    pub file: &'a str,
    pub number: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Frame<'a> {
    /// A module's forward pass, from the hook: `forward: h.1.mlp at model.py(12)`.
    Forward { path: &'a str, line: Option<Line<'a>> },
    /// An op of that module's backward pass: `backward: h.1.mlp at model.py(12)`.
    Backward { path: &'a str, line: Option<Line<'a>> },
    /// A module's forward pass, from PyTorch's tracer, which gives a class and a number: `nn.Module: Linear_0`.
    Instance(&'a str),
    /// Where the hook found the training thread in the user's code: `sample: train.py(30): main`. Where it does not
    /// time modules, it gives the one on the stack: `sample in h.1: model.py(30): forward`.
    Sample { line: Line<'a>, module: Option<&'a str> },
    /// A call that PyTorch's tracer saw, with the first line of the function: `train.py(21): main`.
    Call(Line<'a>),
}

const FORWARD: &str = "forward: ";
const BACKWARD: &str = "backward: ";
const INSTANCE: &str = "nn.Module: ";
const SAMPLE: &str = "sample: ";
const SAMPLE_IN_MODULE: &str = "sample in ";

/// Where installed and generated code lies.
const LIBRARY_FILES: &[&str] =
    &["<*", "*site-packages/*", "*dist-packages/*", "*/lib/python3*", "*/lib64/python3*", "*torchinductor_*"];
/// PyTorch's tracer cuts a file's path down to its package, so there only the name tells a library.
const LIBRARY_PACKAGES: &str = "torch torchvision torchaudio torchdata torchmetrics torchrec functorch triton apex \
    transformer_engine flash_attn xformers deepspeed accelerate transformers diffusers datasets peft timm lightning \
    lightning_fabric lightning_utilities pytorch_lightning einops numpy pandas scipy sympy PIL tqdm wandb tensorboard \
    tensorflow keras jax jaxlib flax optax fleetprof typing_extensions \
    _collections_abc _weakrefset abc asyncio collections concurrent contextlib copy copyreg ctypes dataclasses enum \
    functools genericpath gzip hmac importlib inspect json linecache logging multiprocessing os pathlib pickle \
    posixpath queue random re runpy selectors shutil signal socket subprocess tempfile threading tokenize traceback \
    typing uuid warnings weakref zipfile";

impl<'a> Line<'a> {
    /// Reads `file.py(12)`.
    fn parse(text: &'a str) -> Option<Self> {
        let (file, number) = text.strip_suffix(')')?.rsplit_once('(')?;
        Some(Self { file, number: number.parse().ok()? })
    }

    /// Reads `file.py(12): function`.
    fn of_call(text: &'a str) -> Option<Self> {
        Self::parse(text.rsplit_once(": ")?.0)
    }
}

impl std::fmt::Display for Line<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}:{}", self.file, self.number)
    }
}

impl<'a> Frame<'a> {
    /// None for a native function, and for XLA's frames, which give too little of a path to tell whose file it is.
    pub fn parse(name: &'a str) -> Option<Self> {
        let module = |text: &'a str| match text.split_once(" at ").map(|(path, line)| (path, Line::parse(line))) {
            Some((path, Some(line))) => (path, Some(line)),
            _ => (text, None),
        };
        if let Some((path, line)) = name.strip_prefix(FORWARD).map(module) {
            Some(Self::Forward { path, line })
        } else if let Some((path, line)) = name.strip_prefix(BACKWARD).map(module) {
            Some(Self::Backward { path, line })
        } else if let Some(instance) = name.strip_prefix(INSTANCE) {
            Some(Self::Instance(instance))
        } else if let Some(call) = name.strip_prefix(SAMPLE) {
            Some(Self::Sample { line: Line::of_call(call)?, module: None })
        } else if let Some((path, call)) = name.strip_prefix(SAMPLE_IN_MODULE).and_then(|text| text.split_once(": ")) {
            Some(Self::Sample { line: Line::of_call(call)?, module: Some(path) })
        } else {
            Line::of_call(name).map(Self::Call)
        }
    }

    pub fn is_module(self) -> bool {
        matches!(self, Self::Forward { .. } | Self::Backward { .. } | Self::Instance(_))
    }
}

/// The name of the frame around a module's backward ops.
pub fn backward_name(path: &str, line: Option<Line>) -> String {
    match line {
        Some(Line { file, number }) => format!("{BACKWARD}{path} at {file}({number})"),
        None => format!("{BACKWARD}{path}"),
    }
}

pub fn is_users_file(file: &str) -> bool {
    let package = file.split(['/', '.']).next().unwrap_or_default();
    !matches_any(LIBRARY_FILES, file) && !LIBRARY_PACKAGES.split(' ').any(|library| library == package)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gives_its_module_and_its_line() {
        let line = Line { file: "/at home (2)/a.py", number: 12 };
        let forward = Frame::Forward { path: "h.1", line: Some(line) };
        assert_eq!(Frame::parse("forward: h.1 at /at home (2)/a.py(12)"), Some(forward));
        assert_eq!(Frame::parse("forward: look at me"), Some(Frame::Forward { path: "look at me", line: None }));
        let backward = Frame::Backward { path: "h.1", line: Some(line) };
        assert_eq!(Frame::parse(&backward_name("h.1", Some(line))), Some(backward));
        let sample = |module| Some(Frame::Sample { line, module });
        assert_eq!(Frame::parse("sample: /at home (2)/a.py(12): <lambda>"), sample(None));
        assert_eq!(Frame::parse("sample in h.1: /at home (2)/a.py(12): forward"), sample(Some("h.1")));
        assert_eq!(Frame::parse("/at home (2)/a.py(12): main"), Some(Frame::Call(line)));
        assert_eq!(Frame::parse("<built-in function sleep>"), None);
    }

    #[test]
    fn installed_code_is_not_the_users() {
        for file in ["train.py", "/home/me/torch/train.py", "models/torch_net.py", "./train.py"] {
            assert!(is_users_file(file), "{file}");
        }
        for file in ["torch/nn/modules/module.py", "threading.py", "/v/site-packages/x/y.py", "<string>"] {
            assert!(!is_users_file(file), "{file}");
        }
    }
}

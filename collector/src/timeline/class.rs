//! What all events of one name and kind share. A reader decides it once, at the first such event.

use std::ops::{Index, IndexMut};

use fleetprof_common::{CollectiveKind, Counts, Kind, StringId};
use fleetprof_vocabulary::{Meaning, StepSign, runtime};

#[derive(Debug, Clone, Default)]
pub(crate) struct Class {
    pub(crate) name: String,
    /// The type of its node in tfprof's views.
    pub(crate) op: String,
    pub(crate) kind: Kind,
    pub(crate) counts: Counts,
    /// The next two hold for events that do not give their own.
    pub(crate) collective: CollectiveKind,
    pub(crate) label: StringId,
    pub(crate) step_sign: Option<StepSign>,
    pub(crate) runtime_call: Option<runtime::Call>,
    /// Part of the CPU's hand-off of a collective, which may say more of it than its kernel does.
    pub(crate) is_hand_off: bool,
    pub(crate) is_module_call: bool,
    /// Work on a GPU's stream does not nest: what overlaps there runs side by side.
    pub(crate) never_nests: bool,
    /// Not a span but an allocation, of `Details::payload_bytes`, by the op around it.
    pub(crate) is_allocation: bool,
}

impl Class {
    pub(crate) fn new(name: &str, meaning: Meaning, counts: Counts) -> Self {
        Self::of_op(name, name, meaning, counts)
    }

    pub(crate) fn of_op(name: &str, op: &str, meaning: Meaning, counts: Counts) -> Self {
        let named = |text: &str| if text.is_empty() { "(unnamed)" } else { text }.to_owned();
        let Meaning { kind, collective } = meaning;
        Self { name: named(name), op: named(op), kind, collective, counts, ..Self::default() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ClassId(pub(super) u32);

impl<T> Index<ClassId> for Vec<T> {
    type Output = T;

    #[inline]
    fn index(&self, id: ClassId) -> &T {
        &self[id.0 as usize]
    }
}

impl<T> IndexMut<ClassId> for Vec<T> {
    #[inline]
    fn index_mut(&mut self, id: ClassId) -> &mut T {
        &mut self[id.0 as usize]
    }
}

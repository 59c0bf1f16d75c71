//! The wire forms of lanes, devices and groups.

use fleetprof_proto::v1::{DeviceDefinition, GroupDefinition, LaneDefinition};

use crate::{Device, DeviceId, DeviceKind, Group, GroupId, Lane, LaneId, LaneKind, StringId};

impl Lane {
    pub fn into_definition(self, id: LaneId) -> LaneDefinition {
        LaneDefinition {
            id: id.0,
            kind: self.kind as u32,
            device: self.device.map(|device| device.0),
            number: self.number,
            name: self.name,
            placement: self.placement.0,
            task: self.task,
        }
    }
}

impl From<LaneDefinition> for Lane {
    fn from(sent: LaneDefinition) -> Self {
        Self {
            kind: LaneKind::from_number(sent.kind.into()),
            device: sent.device.map(DeviceId),
            number: sent.number,
            name: sent.name,
            placement: StringId(sent.placement),
            task: sent.task,
        }
    }
}

impl Device {
    pub fn into_definition(self, id: DeviceId) -> DeviceDefinition {
        DeviceDefinition {
            id: id.0,
            kind: self.kind as u32,
            index: self.index,
            model: self.model,
            uuid: self.uuid,
            memory_bytes: self.memory_bytes,
            multiprocessors: self.multiprocessors,
            compute_capability: self.compute_capability,
            peak_flops_per_s: self.peak_flops_per_s,
            peak_bytes_per_s: self.peak_bytes_per_s,
        }
    }
}

impl From<DeviceDefinition> for Device {
    fn from(sent: DeviceDefinition) -> Self {
        Self {
            kind: DeviceKind::from_number(sent.kind.into()),
            index: sent.index,
            model: sent.model,
            uuid: sent.uuid,
            memory_bytes: sent.memory_bytes,
            multiprocessors: sent.multiprocessors,
            compute_capability: sent.compute_capability,
            peak_flops_per_s: sent.peak_flops_per_s,
            peak_bytes_per_s: sent.peak_bytes_per_s,
        }
    }
}

impl Group {
    pub fn into_definition(self, id: GroupId) -> GroupDefinition {
        GroupDefinition {
            id: id.0,
            name: self.name,
            description: self.description,
            members: self.members,
            size: self.size,
        }
    }
}

impl From<GroupDefinition> for Group {
    fn from(sent: GroupDefinition) -> Self {
        Self { name: sent.name, description: sent.description, members: sent.members, size: sent.size }
    }
}

"""Calls the aggregator through grpcio's generated code: grpc_client.py STUBS ADDRESS RPC JSON.

A process of its own, because TensorFlow registers messages of the same names.
"""

import sys

import grpc
from google.protobuf import json_format

sys.path.insert(0, sys.argv[1])
import fleetprof_profiler_pb2 as messages
import fleetprof_profiler_pb2_grpc as services

service = next(it for it in messages.DESCRIPTOR.services_by_name.values() if sys.argv[3] in it.methods_by_name)
request = getattr(messages, service.methods_by_name[sys.argv[3]].input_type.name)()
stub = getattr(services, f"{service.name}Stub")(grpc.insecure_channel(sys.argv[2]))
reply = getattr(stub, sys.argv[3])(json_format.Parse(sys.argv[4], request), timeout=100)
print(json_format.MessageToJson(reply, preserving_proto_field_name=True))

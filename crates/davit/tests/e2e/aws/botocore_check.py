"""Judges davit's calls to AWS, and the stand-in's answers, by botocore's models. It contacts nothing.

Reads a JSON list of exchanges. Prints the faults, and the endpoint of EC2 and Auto Scaling in every region.
"""

import itertools
import json
import sys
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

import botocore.session
from botocore.endpoint_provider import EndpointProvider
from botocore.exceptions import EndpointResolutionError
from botocore.model import Shape
from botocore.serialize import create_serializer
from botocore.validate import ParamValidator

SESSION = botocore.session.Session()
MODELS = {name: SESSION.get_service_model(name) for name in ("autoscaling", "ec2", "sqs")}


def rebuild(form: dict[str, str], prefix: str, shape: Shape, is_ec2: bool) -> Any:
    """The value that would be sent as the fields under `prefix`, or None if there are none."""
    if prefix and not any(key == prefix or key.startswith(prefix + ".") for key in form):
        return None
    if shape.type_name == "structure":
        values = {}
        for name, member in shape.members.items():
            wire = member.serialization.get("name", name)
            wire = member.serialization.get("queryName", wire[0].upper() + wire[1:]) if is_ec2 else wire
            values[name] = rebuild(form, f"{prefix}.{wire}".lstrip("."), member, is_ec2)
        return {name: value for name, value in values.items() if value is not None}
    if shape.type_name == "list":
        stem = prefix if is_ec2 else prefix + ".member"
        items = (rebuild(form, f"{stem}.{index}", shape.member, is_ec2) for index in itertools.count(1))
        return list(itertools.takewhile(lambda item: item is not None, items))
    return form[prefix] if shape.type_name == "string" else json.loads(form[prefix])


def unknown_elements(element: ElementTree.Element, shape: Shape) -> Iterator[str]:
    for child in element:
        tag = child.tag.rpartition("}")[2]
        if shape.type_name == "list":
            members = {shape.member.serialization.get("name", "member"): shape.member}
        else:
            members = {member.serialization.get("name", name): member for name, member in shape.members.items()}
        if tag in members:
            yield from unknown_elements(child, members[tag])
        else:
            yield f"{shape.name} has no {tag}"


def faults(exchange: dict[str, Any]) -> Iterator[str]:
    if form := exchange.get("form"):
        model = next(model for model in MODELS.values() if model.api_version == form["Version"])
        operation = model.operation_model(form["Action"])
        parameters = rebuild(form, "", operation.input_shape, model.protocol == "ec2")
        sent = create_serializer(model.protocol, include_validation=False).serialize_to_request(parameters, operation)
        if {key: str(value) for key, value in sent["body"].items()} != form:
            yield f"botocore would send {sent['body']}, and not {form}"
        if exchange["answer"] and operation.output_shape:
            root = ElementTree.fromstring(exchange["answer"])
            for body in root if "resultWrapper" in operation.output_shape.serialization else [root]:
                yield from unknown_elements(body, operation.output_shape)
    else:
        operation, parameters = MODELS["sqs"].operation_model(exchange["operation"]), exchange["input"]
    report = ParamValidator().validate(parameters, operation.input_shape)
    if report.has_errors():
        yield f"{operation.name}: {report.generate_report()}"


def endpoints() -> Iterator[tuple[str, str, bool, bool, str]]:
    loader = SESSION.get_component("data_loader")
    partitions = loader.load_data("partitions")
    regions = [region for partition in partitions["partitions"] for region in partition["regions"]]
    for service in "autoscaling", "ec2":
        provider = EndpointProvider(loader.load_service_model(service, "endpoint-rule-set-1"), partitions)
        for region, fips, dual in itertools.product(regions, (False, True), (False, True)):
            try:
                found = provider.resolve_endpoint(Region=region, UseFIPS=fips, UseDualStack=dual)
            except EndpointResolutionError:
                continue
            if not region.endswith("-global"):
                yield service, region, fips, dual, found.url


with open(sys.argv[1], encoding="utf-8") as file:
    json.dump({"faults": [it for each in json.load(file) for it in faults(each)], "endpoints": list(endpoints())}, sys.stdout)

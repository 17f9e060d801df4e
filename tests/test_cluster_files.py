"""The files in cluster/ are safe as they stand.

With KUBERAY_CRDS naming KubeRay's ray-operator/config/crd/bases, they meet its schemas too.
"""

import os
import re
import shlex
import subprocess
from pathlib import Path

import jsonschema
import pytest
import yaml

from protositex_cli.job_command import parse_command

ROOT = Path(__file__).parent.parent
CLUSTER = ROOT / "cluster"
MANIFESTS = ["raycluster.yaml", "rayjob.yaml"]


def manifest(name):
    return yaml.safe_load((CLUSTER / name).read_text())


@pytest.mark.parametrize("name", MANIFESTS)
def test_a_manifest_is_closed_and_unprivileged(name):
    spec = manifest(name)["spec"]
    cluster = spec.get("rayClusterSpec", spec)
    head, (workers,) = cluster["headGroupSpec"], cluster["workerGroupSpecs"]
    assert cluster["authOptions"] == {"mode": "token"}
    assert f"\nray=={cluster['rayVersion']}\n" in (ROOT / "constraints.txt").read_text()
    assert head["serviceType"] == "ClusterIP" and not head.get("enableIngress")
    assert cluster["enableInTreeAutoscaling"] and workers["minReplicas"] < workers["maxReplicas"]
    assert not cluster["autoscalerOptions"]["securityContext"]["allowPrivilegeEscalation"]
    templates = [head["template"], workers["template"]]
    templates += [spec["submitterPodTemplate"]] if "rayClusterSpec" in spec else []
    for pod in (template["spec"] for template in templates):
        assert pod["securityContext"]["runAsNonRoot"] and pod["securityContext"]["runAsUser"]
        assert not {"hostNetwork", "hostPID", "hostIPC", "volumes"} & pod.keys()
        for container in pod["containers"]:
            assert container["securityContext"] == {
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
            }
            assert "ports" not in container
            assert {one["name"] for one in container.get("env", [])} <= {"PROTOSITEX_AUTOSCALING"}

    (setting,) = head["template"]["spec"]["containers"][0]["env"]
    limits = workers["template"]["spec"]["containers"][0]["resources"]["limits"]
    room = f"nodes={workers['maxReplicas']},cpus={limits['cpu']},gpus={limits['nvidia.com/gpu']}"
    assert setting["value"] == room


def test_the_ray_jobs_entrypoint_is_a_command():
    program, *words = shlex.split(manifest("rayjob.yaml")["spec"]["entrypoint"])
    assert (program, parse_command(words).name) == ("protositex", "train")


def test_the_image_has_no_root_and_asks_for_a_token():
    dockerfile = (CLUSTER / "Dockerfile").read_text()
    assert re.findall(r"^USER (.*)", dockerfile, re.MULTILINE) == ["1000:1000"]
    assert "RAY_AUTH_MODE=token" in dockerfile and "RAY_AUTH_TOKEN" not in dockerfile


def closed(schema):
    """Kubernetes drops a field that it does not know, where this refuses it."""
    if isinstance(schema, list):
        return [closed(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    is_object = schema.get("type") == "object" and "properties" in schema
    extra = {"additionalProperties": False} if is_object else {}
    return extra | {key: closed(part) for key, part in schema.items()}


@pytest.mark.skipif("KUBERAY_CRDS" not in os.environ, reason="needs KubeRay's schemas")
@pytest.mark.parametrize("name", MANIFESTS)
def test_a_manifest_meets_kuberays_schema(name):
    content = manifest(name)
    file = Path(os.environ["KUBERAY_CRDS"]) / f"ray.io_{content['kind'].lower()}s.yaml"
    versions = yaml.load(file.read_text(), yaml.CSafeLoader)["spec"]["versions"]
    (version,) = [one for one in versions if content["apiVersion"] == f"ray.io/{one['name']}"]
    validator = jsonschema.Draft4Validator(closed(version["schema"]["openAPIV3Schema"]))
    validator.validate(content)
    assert not validator.is_valid(content | {"spec": content["spec"] | {"misspelt": 1}})


@pytest.fixture
def start_node(tmp_path):
    """Runs the script as on a host with this user and these addresses, up to its call of Ray."""

    def run(*arguments, user=1000, addresses="10.0.0.1", **env):
        answers = {"id": user, "hostname": addresses, "ray": '$RAY_AUTH_MODE "$@"'}
        for program, answer in answers.items():
            (tmp_path / program).write_text(f"#!/bin/sh\necho {answer}\n")
            (tmp_path / program).chmod(0o755)
        env |= {"HOME": str(tmp_path), "PATH": f"{tmp_path}:{os.environ['PATH']}"}
        command = [CLUSTER / "start-node.sh", *arguments]
        return subprocess.run(command, env=env, capture_output=True, text=True)

    return run


def test_hosts_start_with_one_private_token(start_node, tmp_path):
    assert "copy the head's token" in start_node("10.0.0.2", "10.0.0.1").stderr
    head = start_node("10.0.0.1").stdout
    assert head.startswith("token start") and "--dashboard-host=127.0.0.1" in head
    file = tmp_path / ".ray" / "auth_token"
    token = file.read_text()
    assert len(token) == 64 and file.stat().st_mode & 0o077 == 0
    assert "--address=10.0.0.1:6379" in start_node("10.0.0.2", "10.0.0.1").stdout
    assert start_node("10.0.0.1").returncode == 0 and file.read_text() == token


def test_a_host_is_not_opened_to_the_internet_or_run_as_root(start_node):
    public = "10.0.0.1 203.0.113.7"
    assert "as root" in start_node("10.0.0.1", user=0).stderr
    assert "not an address on a private" in start_node("203.0.113.7").stderr
    assert "not an address on a private" in start_node("10.example.com").stderr
    assert "public address 203.0.113.7" in start_node("10.0.0.1", addresses=public).stderr
    assert start_node("10.0.0.1", addresses=public, FIREWALLED="yes").returncode == 0

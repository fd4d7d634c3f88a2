"""A container's limits are found in the process's own control group, and in its parents."""

import math

import pytest

from convkit._ext._cgroups import cpu_quota, memory_limit

V2 = "35 24 0:30 {root} {mounts}/unified rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate"
V1 = (
    "36 24 0:31 {root} {mounts}/cpuset rw - cgroup cgroup rw,cpuset\n"
    "37 24 0:32 {root} {mounts}/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    "38 24 0:33 {root} {mounts}/memory rw - cgroup cgroup rw,memory"
)
V1_GROUPS = "5:cpuset:/other\n4:cpu,cpuacct:{0}\n3:memory:{0}\n1:name=systemd:/other\n0::/other"


@pytest.fixture
def process(tmp_path):
    def make(mounts, groups, files, root="/"):
        folder = tmp_path / "my cgroups"
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(f"{text}\n")
        listed = mounts.format(root=root, mounts=str(folder).replace(" ", r"\040"))
        (tmp_path / "mountinfo").write_text(f"24 1 8:1 / / rw - ext4 /dev/vda rw\n{listed}\n")
        (tmp_path / "cgroup").write_text(f"{groups}\n")
        return tmp_path

    return make


@pytest.mark.parametrize(
    ("quotas", "cores"),
    [
        ({}, 0),
        ({"": None}, 0),
        ({"": 150000}, 2),
        ({"a/b:c": 300000}, 3),
        ({"a": 200000, "a/b:c": None}, 2),
        ({"": 800000, "a": 50000, "a/b:c": 400000}, 1),
        ({"other": 100000, "a/b:c/child": 100000}, 0),
    ],
)
def test_the_tightest_quota_above_the_process_counts(process, quotas, cores):
    files = {}
    for group, quota in quotas.items():
        files[f"unified/{group}/cpu.max"] = f"{quota or 'max'} 100000"
        files[f"cpu,cpuacct/{group}/cpu.cfs_quota_us"] = quota or -1
        files[f"cpu,cpuacct/{group}/cpu.cfs_period_us"] = 100000
    assert cpu_quota(process(V2, "0::/a/b:c", files)) == cores
    assert cpu_quota(process(V1, V1_GROUPS.format("/a/b:c"), files)) == cores


@pytest.mark.parametrize("group", ["/docker/1f", "/docker/1f/job", "/elsewhere"])
def test_a_container_may_mount_only_its_own_group(process, group):
    files = {"unified/cpu.max": "400000 100000", "unified/job/cpu.max": "200000 100000"}
    cores = cpu_quota(process(V2, f"0::{group}", files, root="/docker/1f"))
    assert cores == (2 if group.endswith("job") else 4)


def test_another_group_that_is_mounted_does_not_count(process):
    other = "36 24 0:30 /other {mounts}/other rw - cgroup2 cgroup2 rw"
    files = {"unified/me/cpu.max": "400000 100000", "other/cpu.max": "100000 100000"}
    assert cpu_quota(process(f"{V2}\n{other}", "0::/me", files)) == 4


def test_memory_is_limited_alike(process):
    files = {
        "unified/a/memory.max": 2**30,
        "unified/a/b/memory.max": "max",
        "memory/memory.limit_in_bytes": 2**63 - 4096,
        "memory/a/b/memory.limit_in_bytes": 2**29,
    }
    assert memory_limit(process(V2, "0::/a/b", files)) == 2**30
    assert memory_limit(process(V1, V1_GROUPS.format("/a/b"), files)) == 2**29


def test_a_system_without_control_groups_has_no_limits(tmp_path):
    assert (cpu_quota(tmp_path), memory_limit(tmp_path)) == (0, math.inf)

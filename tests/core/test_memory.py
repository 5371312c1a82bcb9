import pytest

from spectraplex.core import memory

FILE_NAMES = {
    1: ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    2: ("memory.max", "memory.current", ""),
}


@pytest.fixture(params=[1, 2])
def create_cgroup(request, tmp_path, monkeypatch):
    """A function that adds a group to a mock hierarchy, in which the process is in /job/step."""
    version = request.param
    membership = "5:cpu:/other\n4:memory:/job/step\n0::/\n" if version == 1 else "0::/job/step\n"
    (tmp_path / "membership").write_text(membership)
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    limit_file, usage_file, prefix = FILE_NAMES[version]

    def create_group(name, limit, anonymous, page_cache=0):
        directory = tmp_path / ("memory" if version == 1 else "") / name
        directory.mkdir(parents=True, exist_ok=True)
        (directory / limit_file).write_text(f"{limit or (2**63 if version == 1 else 'max')}\n")
        (directory / usage_file).write_text(f"{anonymous + 2 * page_cache}\n")
        statistics = f"{prefix}active_file {page_cache}\n{prefix}inactive_file {page_cache}\n"
        (directory / "memory.stat").write_text(statistics)

    return create_group


def test_page_cache_is_available(create_cgroup):
    create_cgroup("job/step", limit=1000, anonymous=100, page_cache=450)
    assert memory.get_available_memory() == 900


def test_tightest_ancestor_applies_with_its_other_processes(create_cgroup):
    create_cgroup("job/step", limit=None, anonymous=100)
    create_cgroup("job", limit=1000, anonymous=700)
    create_cgroup("", limit=5000, anonymous=800)
    assert memory.get_available_memory() == 300


def test_container_that_mounts_only_its_own_group(create_cgroup):
    create_cgroup("", limit=10**8, anonymous=10**7)
    memory.check_memory(8e7, "the fit", "use fewer rows")
    with pytest.raises(ValueError, match=r"0\.1 GB of memory, and 0\.09 GB is available; use"):
        memory.check_memory(1e8, "the fit", "use fewer rows")

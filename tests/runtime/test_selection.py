"""Which devices a `--device` means."""

import pytest

from knn.errors import DeviceError
from knn.runtime.devices import Selection


@pytest.mark.parametrize(
    ("spec", "numbers", "together"),
    [
        ("all", [0, 1, 2], True),
        ("2,0", [2, 0], True),
        ("beta, 1,alpha", [1, 0], True),
        ("0:0,2", [0, 2], True),
        ("0:2,0:1", [2, 1], True),
        ("rev 1, fast", [2], False),
        (None, [0, 1, 2], False),
    ],
)
def test_specs(trio, spec, numbers, together):
    devices = Selection(spec)
    assert (devices.working, devices.together) == ([trio[i] for i in numbers], together)


@pytest.mark.parametrize(("address", "numbers"), [("0", [0, 1, 2]), ("0:1", [1]), (":beta", [1])])
def test_pyopencls_variable_names_a_platform_and_a_device(trio, monkeypatch, address, numbers):
    monkeypatch.setenv("PYOPENCL_CTX", address)
    assert Selection().working == [trio[i] for i in numbers]
    assert Selection("2").working == [trio[2]]


@pytest.mark.parametrize("spec", ["0,7", "0,", "alpha,delta"])
def test_every_member_of_a_list_must_exist(trio, spec):
    with pytest.raises(DeviceError, match="no device matches"):
        _ = Selection(spec).working

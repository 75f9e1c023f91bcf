"""A child is forked while another thread holds one of the locks that it needs."""

import pytest

from tests.support.faults import python

# The thread stops for good when it first calls the function `name` of a file that ends in `file`.
FORK = """
import os, signal, sys, threading, numpy as np, knn
points, groups, has_stopped = np.eye(40), np.arange(40) % 2, threading.Event()
def search():
    if file == "lexer.py":  # as on a first run, whatever the cache holds
        from codegen.check import Check
        Check(1).render()
    index = knn.Index(points, groups=groups, device="native")
    return index.search(points[7], 1, groups=groups[7:8])[1].item()
def stop(frame, event, value):
    if frame.f_code.co_name == name and frame.f_code.co_filename.endswith(file):
        has_stopped.set()
        threading.Event().wait()
def first_search():
    sys.setprofile(stop)
    search()
threading.Thread(target=first_search, daemon=True).start()
assert has_stopped.wait(100)
if not os.fork():
    signal.alarm(60)
    os._exit(search())
print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
os._exit(0)
"""


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("snapshot.py", "<module>"),
        ("ranged.py", "<module>"),
        ("segment.py", "_directory"),
        ("lexer.py", "parse"),
    ],
    ids=["importing knn.Index", "importing during a search", "in a cached property", "in Mako"],
)
def test_the_child_finds_its_neighbour(file, name):
    assert python(f"file, name = {file!r}, {name!r}\n{FORK}") == "7\n"


def test_a_module_that_forks_as_it_is_imported_stays_imported(tmp_path):
    (tmp_path / "forking.py").write_text("import os\nis_child = not os.fork()\n")
    code = f"""
import os, sys, knn
sys.path.append({str(tmp_path)!r})
import forking
print("forking" in sys.modules) if forking.is_child else os.wait()
"""
    assert python(code) == "True\n"
